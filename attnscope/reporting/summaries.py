"""A run's figures in words, as rows for the terminal, the report and the viewer."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from attnscope.drawing.series import SPLIT_NAMES
from attnscope.errors import some
from attnscope.intervals import mean_interval, metric_interval
from attnscope.metrics.table import explain, headline, title
from attnscope.reporting import regions
from attnscope.schema.capture import Capture
from attnscope.schema.manifest import short_name
from attnscope.schema.predictions import Predictions
from attnscope.schema.preprocess import SETTINGS
from attnscope.schema.run_info import Choice, RunInfo, SettingSource
from attnscope.store.reader import Run

FOLDERS = re.compile(r"""(?<![^\s'"])[^\s'"]*[/\\](?:[^/\\]*[/\\])*""")
"""All of a path in a sentence but the file's name."""
type Rows = tuple[list[str], list[list[str]]]
"""Column names, and cells."""
FEWEST_OF_A_CLASS = 5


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


def _class_order(info: RunInfo, most: int = 12) -> str:
    by_output = sorted((output, name) for name, output in info.class_order.items())
    if info.task_name == "binary" and len(by_output) == 2:
        return f"{by_output[1][1]} where the logit is positive, or else {by_output[0][1]}"
    return some([f"{output} = {name}" for output, name in by_output], most)


def _sureness(choice: Choice | None) -> str:
    if choice is None:
        return ""
    if choice.source == SettingSource.EVIDENCE and choice.rival:
        return f"{choice.reason}, but {choice.rival} fits about as well"
    is_untested = choice.source in (SettingSource.PUBLISHED, SettingSource.DEFAULT)
    return f"{choice.reason} (not tested)" if is_untested else choice.reason


def settings(info: RunInfo) -> list[list[str]]:
    """How the model and the images were read, each choice with its source."""
    read, said = info.preprocess, info.choices
    facts = {
        "architecture": info.model,
        "weights": "",
        "task": info.task_name if info.outputs else "",
        "classes": _class_order(info),
        "size": "×".join(map(str, read.size)),
        "resize": "squash both sides" if read.squash else "the shorter side, then crop",
        "crop": f"keep {read.crop:.4g} of each side" if read.crop != 1 else "none",
        "interpolation": read.interpolation,
        "channels": read.channels_in_words,
        "normalisation": f"mean {np.round(read.mean, 3).tolist()}, std {np.round(read.std, 3).tolist()}",
        "levels": read.levels_in_words,
        "orientation": "" if read.upright else "as stored, whatever EXIF says",
        "transparency": "on white" if read.on_white and not info.train_config else "",
        "fast path": info.fast_path_dropped and f"not used, since {info.fast_path_dropped}",
    }
    shown = {name: value for name, value in facts.items() if value or (name == "weights" and name in said)}
    if not info.reads_files:  # The user's own code prepared the images.
        shown = {name: value for name, value in shown.items() if name not in SETTINGS or name == "size"}
        said = {name: choice for name, choice in said.items() if name not in SETTINGS}
    return [[name.capitalize(), ": ".join(filter(None, (x, _sureness(said.get(name)))))] for name, x in shown.items()]


def _shown(capture: Capture) -> list[str]:
    """The probes' accuracy is not the split's, so it is left out."""
    return [name for name in headline(capture) if not (capture.is_sample and name in ("correct", "error"))]


def metrics(captures: Mapping[str, Capture], predictions: Mapping[str, Predictions]) -> Rows:
    first = next(iter(captures.values()))
    columns = ["", *(f"{'mean' if split == 'all' else SPLIT_NAMES[split]} (95% interval)" for split in captures), ""]
    rows, has_probes = [], any(capture.is_sample for capture in captures.values())
    if any(found.counted.any() for found in predictions.values()):
        key, scored = first.info.task.score_key, [predictions[split] for split in captures]
        rows.append([title(key), *(f"{found.score():.2f}" for found in scored), explain(key)])
        if has_probes:
            rows.append(["Images scored", *(found.extent() for found in scored), f"At step {first.step}."])
    if has_probes:
        rows.append(["Images with maps", *(f"{len(x):,}" for x in captures.values()), "The rows below are of these."])
    for name in _shown(first):
        means = [metric_interval(name, x.metrics.get(name, np.zeros(0))) for x in captures.values()]
        is_of_some = name.endswith("view_stability") and means[0].images < len(first)
        extent = f" On {means[0].images} images." if is_of_some else ""
        cells = (f"{mean:.2f}" if name in x.metrics else "" for mean, x in zip(means, captures.values(), strict=True))
        rows.append([title(name), *cells, explain(name) + extent])
    return columns, rows


def by_class(capture: Capture, most: int = 20) -> Rows | None:
    targets = np.array(capture.class_names)
    if capture.labels.dtype.kind != "i" or not 1 < len(classes := np.unique(targets).tolist()) <= most:
        return None

    def has_enough(name: str) -> bool:
        """View stability is measured on some images only, of which a class may have too few for an interval."""
        is_measured = np.isfinite(capture.metrics[name])
        return all((own := is_measured[targets == c]).sum() >= min(FEWEST_OF_A_CLASS, len(own)) for c in classes)

    names = [name for name in _shown(capture) if name.endswith(("correct", "scatter", "stability"))]
    names = [name for name in names if not name.endswith("view_stability") or has_enough(name)][:4]
    rows = [[c, *(f"{metric_interval(n, capture.metrics[n][targets == c]):.2f}" for n in names)] for c in classes]
    return (["Class", *map(title, names)], rows) if names else None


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


def tables(captures: Mapping[str, Capture], predictions: Mapping[str, Predictions]) -> list[Rows]:
    first = next(iter(captures.values()))
    return list(filter(None, (metrics(captures, predictions), by_class(first), ranking(first), regions.table(first))))


def remarks(captures: Mapping[str, Capture], with_folders: bool = True, most: int | None = 5) -> list[str]:
    """What could not be given, and which files could not be used. A page for others has no `with_folders`."""
    first = next(iter(captures.values()))
    lines = [*regions.remarks(first), *first.notes]
    unmatched = int((~first.info.task.is_labelled(first.labels)).sum())
    if any(first.target_names) and first.logits is not None and unmatched:
        lines.append(
            f"{unmatched:,} images have no target that the model has an output for, and are left out of the score."
        )
    skipped = first.info.skipped | {k: v for c in captures.values() for k, v in c.skipped.items()}
    if not with_folders:
        skipped = {short_name(name): FOLDERS.sub("", cause) for name, cause in skipped.items()}
    return lines + skipped_lines(skipped, most)


def skipped_lines(skipped: Mapping[str, str], most: int | None = 5) -> list[str]:
    """A line for each file that is not used, or for the first `most` of each cause and then a count."""
    by_cause = defaultdict(list)
    for name, cause in skipped.items():
        by_cause[cause].append(name)
    lines = []
    for cause, names in by_cause.items():
        lines += [f"Skipped {name}: {cause}" for name in names[:most]]
        if most is not None and len(names) > most:
            lines.append(f"and {len(names) - most:,} more for that cause, which attnscope report lists")
    return lines
