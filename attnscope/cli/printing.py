"""What the commands print. Names from files are never read as markup or as terminal codes."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from attnscope.metrics.intervals import mean_interval
from attnscope.metrics.table import explain, headline, title
from attnscope.progress import console as notices
from attnscope.records import Capture, Diagnosis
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


def damage(run: Run) -> None:
    for message in run.damaged.values():
        notice(f"Passed over: {message}")


def _ranking(capture: Capture) -> None:
    scores = {
        method: [np.asarray(capture.metrics[f"{method}.{kind}"]) for kind in ("insertion", "deletion")]
        for method in (*capture.maps, "random")
    }
    gains = {method: mean_interval(up - down) for method, (up, down) in scores.items()}
    ranked = sorted(scores, key=lambda method: -np.nan_to_num(gains[method].mean, nan=-9))
    rows = ([m, *(f"{mean_interval(x):.3f}" for x in scores[m]), f"{gains[m]:.3f}"] for m in ranked)
    _table(["Most faithful first", "Insertion (higher)", "Deletion (lower)", "Difference"], rows)


def captured(run: Run, sheet: Path | None) -> None:
    captures = {split: run.load(split=split) for split in run.splits}
    first, info = next(iter(captures.values())), run.info
    settings, sources = info["preprocess"], info["choices"]
    facts = {
        "architecture": info["model"],
        "weights": "",
        "size": "×".join(map(str, settings["size"])),
        "normalisation": f"mean {np.round(settings['mean'], 3).tolist()}, std {np.round(settings['std'], 3).tolist()}",
    }
    for name, value in facts.items():
        if text := ": ".join(filter(None, (value, sources.get(name)))):
            say(f"{name.capitalize():14}{text}")
    counts = " and ".join(f"{len(c):,}" + ("" if s == "all" else f" {s}") for s, c in captures.items())
    say(f"{'Captured':14}{counts} images on {info['device']}; {len(first.layers)} attention layers")
    rows = []
    for name in headline(first):
        cells = [f"{mean_interval(c.metrics.get(name, np.zeros(0))):.2f}" for c in captures.values()]
        rows.append([title(name), *cells, explain(name)])
    _table(["", *(f"{'mean' if s == 'all' else s} (95% interval)" for s in captures), ""], rows)
    if 1 < len(classes := sorted(set(first.groups))) <= MOST_ROWS:
        names = [n for n in headline(first) if n.endswith(("correct", "scatter", "stability"))][:4]
        groups = np.array(first.groups)
        by_class = ([c, *(f"{mean_interval(first.metrics[n][groups == c]):.2f}" for n in names)] for c in classes)
        _table(["Class", *map(title, names)], by_class)
    if "random.deletion" in first.metrics:
        _ranking(first)
    notes = list(first.notes)
    if any(first.groups) and first.logits is not None and (unmatched := int((first.labels < 0).sum())):
        notes.append(f"{unmatched:,} images have no class that the model knows, and are left out of accuracy.")
    skipped = [f"Skipped {name}: {cause}" for c in captures.values() for name, cause in c.skipped.items()]
    more = [f"and {len(skipped) - MOST_ROWS:,} more, listed in the report"] if len(skipped) > MOST_ROWS else []
    for line in notes + skipped[:MOST_ROWS] + more:
        say(line, "yellow")
    say(f"Run: {run.path}" + (f"\nContact sheet: {sheet}" if sheet else ""))
    suggest("diagnose" if len(captures) > 1 else "view", run.path)


def diagnosis(found: Diagnosis) -> None:
    say(f"\nVerdict: {found.verdict}", "bold")
    console.print(found.summary)
    if found.best_step is not None:
        say(f"Best step: {found.best_step} (lowest held-out loss)")
    if found.forecast:
        say(found.forecast.sentence())
    if found.heads:
        tallies = ((name, Counter(heads)) for name, heads in found.heads.items())
        _table(["Layer", "Heads"], ([name, ", ".join(f"{n} {kind}" for kind, n in t.most_common())] for name, t in tallies))
    for finding in found.findings:
        say(f"\n{finding.title} ({finding.value:.3g}; threshold {finding.threshold:.3g})", "bold yellow")
        for line in (finding.message, *(f"- {item}" for item in finding.evidence[:5]), f"Next: {finding.next_step}"):
            console.print(Padding(plain(line), (0, 2), expand=False))
    for line in found.advice:
        console.print(f"\n{line}")


def as_json(found: Diagnosis) -> None:
    finite = json.loads(json.dumps(asdict(found), default=float), parse_constant=lambda name: None)
    print(json.dumps(finite, indent=2))


def comparison(result: "Comparison") -> None:
    cells = result.readable()
    _table(["", *cells.columns], ([str(name), *row] for name, row in cells.iterrows()))
    for remark in result.remarks:
        console.print(plain(remark))
