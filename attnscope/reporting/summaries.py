"""A run's figures in words, as rows for the terminal, the report and the viewer."""

import re
from collections.abc import Mapping

import numpy as np

from attnscope.drawing.series import SPLIT_NAMES
from attnscope.intervals import mean_interval
from attnscope.metrics.table import explain, headline, title
from attnscope.schema.capture import Capture
from attnscope.schema.manifest import short_name
from attnscope.schema.run_info import RunInfo
from attnscope.store.reader import Run

FOLDERS = re.compile(r"""(?<![^\s'"])[^\s'"]*[/\\](?:[^/\\]*[/\\])*""")
"""All of a path in a sentence but the file's name."""
Rows = tuple[list[str], list[list[str]]]
"""Column names, and cells."""


def extent(run: Run) -> str:
    """The model, and how many images and steps."""
    counts = ", ".join(
        f"{n:,} {SPLIT_NAMES[split]}".removesuffix(" all")
        for split, n in run.info.splits.items()
        if split in SPLIT_NAMES
    )
    steps = len(run.steps)
    return f"{run.info.model} on {counts} images" + (f"; {steps} steps" if steps > 1 else "")


def description(run: Run) -> str:
    return f"{extent(run)}; {run.state}"


def settings(info: RunInfo) -> list[list[str]]:
    """How the model was read, each choice with its source."""
    read = info.preprocess
    facts = {
        "architecture": info.model,
        "weights": "",
        "size": "×".join(map(str, read.size)),
        "normalisation": f"mean {np.round(read.mean, 3).tolist()}, std {np.round(read.std, 3).tolist()}",
        "fast path": info.fast_path_dropped and f"not used, since {info.fast_path_dropped}",
    }
    reasons = {name: choice.reason for name, choice in info.choices.items()}
    texts = {name: ": ".join(filter(None, (value, reasons.get(name)))) for name, value in facts.items()}
    return [[name.capitalize(), text] for name, text in texts.items() if text]


def metrics(captures: Mapping[str, Capture]) -> Rows:
    columns = ["", *(f"{'mean' if split == 'all' else SPLIT_NAMES[split]} (95% interval)" for split in captures), ""]
    return columns, [
        [
            title(name),
            *(f"{mean_interval(c.metrics.get(name, np.zeros(0))):.2f}" for c in captures.values()),
            explain(name),
        ]
        for name in headline(next(iter(captures.values())))
    ]


def by_class(capture: Capture, most: int = 20) -> Rows | None:
    targets = np.array(capture.target_names)
    if not 1 < len(classes := np.unique(targets).tolist()) <= most:
        return None
    names = [name for name in headline(capture) if name.endswith(("correct", "scatter", "stability"))][:4]
    rows = [[c, *(f"{mean_interval(capture.metrics[n][targets == c]):.2f}" for n in names)] for c in classes]
    return ["Class", *map(title, names)], rows


def ranking(capture: Capture) -> Rows | None:
    if "random.deletion" not in capture.metrics:
        return None
    scores = {
        method: [np.asarray(capture.metrics[f"{method}.{kind}"]) for kind in ("insertion", "deletion")]
        for method in (*capture.maps, "random")
    }
    gains = {method: mean_interval(up - down) for method, (up, down) in scores.items()}
    ranked = sorted(scores, key=lambda method: -np.nan_to_num(gains[method].mean, nan=-9))
    rows = [[m, *(f"{mean_interval(x):.3f}" for x in scores[m]), f"{gains[m]:.3f}"] for m in ranked]
    return ["Most faithful first", "Insertion (higher)", "Deletion (lower)", "Difference"], rows


def tables(captures: Mapping[str, Capture]) -> list[Rows]:
    first = next(iter(captures.values()))
    return list(filter(None, (metrics(captures), by_class(first), ranking(first))))


def remarks(captures: Mapping[str, Capture], with_folders: bool = True) -> list[str]:
    """What could not be given, and which files could not be used. A page for others has no `with_folders`."""
    first = next(iter(captures.values()))
    lines = list(first.notes)
    unmatched = int((~first.info.task.is_labelled(first.labels)).sum())
    if any(first.target_names) and first.logits is not None and unmatched:
        lines.append(f"{unmatched:,} images have no class that the model knows, and are left out of accuracy.")
    skipped = first.info.skipped | {k: v for c in captures.values() for k, v in c.skipped.items()}
    if with_folders:
        return lines + [f"Skipped {name}: {cause}" for name, cause in skipped.items()]
    return lines + [f"Skipped {short_name(name)}: {FOLDERS.sub('', cause)}" for name, cause in skipped.items()]
