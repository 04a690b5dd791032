"""What the commands print. Names from files are never read as markup or as terminal codes."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from attnscope.diagnosis import assess_run, evaluation, whole_evidence
from attnscope.diagnosis.evidence import Evidence
from attnscope.diagnosis.verdict import NAMING_SPLITS
from attnscope.errors import some
from attnscope.progress import console as notices
from attnscope.reporting import cues, improvement_table, layer_tables, performance, questions, step_table, summaries
from attnscope.schema.findings import Diagnosis
from attnscope.schema.improvement import Improvement
from attnscope.schema.manifest import HELD_OUT, Manifest
from attnscope.store.reader import Run

if TYPE_CHECKING:
    from attnscope.comparison import Comparison

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = 120
MOST_ROWS = 20


def plain(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(text: str, style: str = "") -> None:
    console.print(plain(text), style=style, soft_wrap=True)


def notice(text: str) -> None:
    notices.print(plain(text))


def suggest(command: str, path: Path) -> None:
    say(f"Next: attnscope {command} {shlex.quote(str(path))}")


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(plain(column), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(table)


def _reliance(evidence: Evidence, opening: str) -> None:
    console.print(plain(opening))
    if rows := cues.table(evidence, only_relied_on=True):
        _table(*rows)


def listed(manifest: Manifest) -> None:
    """Before the long part, what was found, and what the images lack for a verdict."""
    counts = {split: len(rows) for split, rows in manifest.rows_by_split().items()}
    labelled = {sample.split for sample in manifest if sample.target is not None}
    words = ", ".join(f"{count:,} {split}".removesuffix(" all") for split, count in counts.items())
    notice(f"Found {words} image{'s' * (len(manifest) > 1)}, {'with' if labelled else 'without'} labels")
    if labelled and not ("train" in labelled and labelled & set(HELD_OUT)):
        notice(f"To judge overfitting, say which labelled images training held out. {NAMING_SPLITS}")


def captured(run: Run, sheet: Path) -> None:
    """What is known before the closing checks."""
    evidence = whole_evidence(run)
    captures, info = evidence.captures, evidence.info
    for name, text in summaries.settings(info):
        say(f"{name:14}{text}")
    counts = " and ".join(
        f"{len(evidence.predictions.get(s, c)):,}" + ("" if s == "all" else f" {s}") for s, c in captures.items()
    )
    layers = f"; {len(info.layers)} attention layers" if info.layers else ""
    say(f"{'Captured':14}{counts} images on {info.device}{layers}")
    if info.checkpoints:
        say(f"{'Checkpoints':14}{some([f'{step}: {name}' for step, name in info.checkpoints.items()], 6)}")
    for table in summaries.tables(captures, evidence.predictions):
        _table(*table)
    remarks = summaries.remarks(captures)
    for line in remarks[:MOST_ROWS]:
        say(line, "yellow")
    if len(remarks) > MOST_ROWS:
        say(f"and {len(remarks) - MOST_ROWS:,} more, which attnscope report lists", "yellow")
    say(f"Run: {run.path}\nContact sheet: {sheet}")


def checked(run: Run) -> None:
    """What the closing checks add to `captured`."""
    evidence = whole_evidence(run)
    captures = evidence.captures
    found = assess_run(run, evidence)
    has_verdict = found.verdict == "shortcut" or ("train" in captures and len(captures) > 1)
    if any(x.counted.any() for x in evidence.predictions.values()):
        _reliance(evidence, cues.extent(evidence) if has_verdict else cues.scope(evidence))
    if has_verdict:
        way_out = found.findings[0].next_step if found.verdict == "not_enough_data" else ""
        say(f"Verdict: {found.verdict}", "bold")
        console.print(plain(" ".join(filter(None, (found.summary, way_out, found.best_sentence())))))
    suggest("diagnose" if len(captures) > 1 or found.verdict == "shortcut" else "view", run.path)


def diagnosis(found: Diagnosis, run: Run) -> None:
    say(f"\nVerdict: {found.verdict}", "bold")
    console.print(plain(found.summary))
    if found.best_step is not None:
        say(found.best_sentence())
    if found.forecast:
        say(found.forecast.sentence())
    if steps := step_table.rows(evidence := whole_evidence(run), found):
        _table(*steps)
    if best := evaluation.of_run(run, evidence):
        say(f"\n{performance.scope(best, found.best_step is not None)} Ranges are 95% intervals.")
        for line in performance.sentences(best):
            console.print(Padding(plain(line), (0, 2), expand=False))
        if classes := performance.class_table(best, MOST_ROWS):
            _table(*classes)
    if evidence.predictions:
        _reliance(evidence, cues.extent(evidence))
    if found.notes:
        console.print(plain("\n" + "\n".join(found.notes)))
    for table in layer_tables.tables(run, evidence, found):
        _table(*table)
    for finding in found.findings:
        say(f"\n{finding.title} ({finding.value:.3g}; threshold {finding.threshold:.3g})", "bold yellow")
        step = questions.next_step(finding, str(run.path))
        for line in (finding.message, *(f"- {item}" for item in finding.evidence[:5]), f"Next: {step}"):
            console.print(Padding(plain(line), (0, 2), expand=False))
    if any(finding.pictures for finding in found.findings):
        say(f"\nSee the pictures: attnscope report {shlex.quote(str(run.path))}")
    for line in found.advice:
        console.print(f"\n{line}")
    if found.verdict in ("overfitting", "underfitting", "diverged"):
        say(f"\nTo try the remedies on these images: attnscope improve {shlex.quote(str(run.path))}")


def improvement(found: Improvement) -> None:
    _table(*improvement_table.rows(found))
    console.print(plain(" ".join([found.summary, *found.notes])))
    say(f"\nCheckpoint: {found.checkpoint}")
    if found.command:
        say(f"Made by: {found.command}")
        paths = (found.checkpoint, str(Path(found.checkpoint).with_name("split.csv")))
        half = "--splits train=train,val=test"  # The other half chose the winner, and flatters it.
        say(f"Next, to see whether it overfits or cheats: attnscope capture {shlex.join(paths)} {half}")


def as_json(found: Diagnosis) -> None:
    fields = asdict(found)
    for finding in fields["findings"]:
        del finding["pictures"]
    finite = json.loads(json.dumps(fields, default=float), parse_constant=lambda name: None)
    print(json.dumps(finite, indent=2))


def comparison(result: "Comparison") -> None:
    cells = result.readable()
    _table(["", *cells.columns], ([str(name), *row] for name, row in cells.iterrows()))
    for remark in result.remarks:
        console.print(plain(remark))


def demo(rows: Iterable[Sequence[str]]) -> None:
    columns = ["Run", "Training accuracy", "Held-out accuracy", "Held-out loss", "Verdict", "Dents found, no sticker"]
    _table(columns, rows)
