"""The trials of `improve`, as rows for the terminal and the viewer."""

from attnscope.reporting.summaries import Rows
from attnscope.schema.improvement import Improvement, TrialState

STATES = {TrialState.SKIPPED: "needs more --minutes"}


def rows(record: Improvement) -> Rows:
    """The best first, after the run itself."""
    columns = ["Trial", "Model", "Epochs", "Seconds", f"On the {record.choosing_images:,} that choose", ""]
    return columns, [["the run", "", "", "", f"{record.to_beat:.1%}", ""]] + [
        [
            trial.name,
            f"{trial.config.model} at {trial.config.size}",
            f"{trial.epoch} of {trial.config.epochs}",
            f"{trial.seconds:,.0f}",
            "" if trial.score is None else f"{trial.score:.1%}",
            "winner" if trial.name == record.winner else trial.note or STATES.get(trial.state, trial.state),
        ]
        for trial in record.ranked()
    ]
