"""attnscope audit"""

import json
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from attnscope.cli import options

if TYPE_CHECKING:
    from attnscope.schema.audit import Audit

SHOWN, MOST_CAUSES = 5, 20


def _by_cause(heading: str, causes: Mapping[str, str]) -> list[str]:
    from attnscope.errors import some

    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(cause, []).append(name)
    lines = [f"{heading} {len(found):,}, since {cause}: {some(found, 3)}" for cause, found in names.items()]
    if len(lines) > MOST_CAUSES:
        return [*lines[:MOST_CAUSES], f"and {len(lines) - MOST_CAUSES:,} more causes, which --json lists"]
    return lines


def _print(found: "Audit") -> None:
    from attnscope.cli.printing import say

    parts = ", ".join(f"{count:,} {split}" for split, count in reversed(found.splits.items()) if split != "all")
    say(f"Read {sum(found.splits.values()):,} images" + (f": {parts}." if parts else "."))
    for line in _by_cause("Skipped", found.skipped):
        say(line, "yellow")
    for finding in found.findings:
        say(f"\n{finding.title}", "bold yellow")
        for line in (finding.message, *(f"- {x}" for x in finding.evidence[:SHOWN]), f"Next: {finding.next_step}"):
            say(f"  {line}")
    if found.shots:
        images = sum(map(len, found.shots))
        say(f"\n{images:,} images seem to be repeated shots of {len(found.shots):,} things. Keep each in one split.")
    if found.findings or found.shots:
        say("\n--view shows the pictures, and --json lists every file.")
    else:
        say("No duplicates, conflicting labels, leaks, unreadable files or give-away properties were found.")


def _print_split(found: "Audit", task: str | None) -> None:
    from attnscope.cli.printing import say

    say(f"\nWrote {found.split_file}, with each group and each set of copies or shots on one side.")
    for line in _by_cause("Left out", found.left_out) or ["No image was left out."]:
        say(line)
    flags = f" --task {shlex.quote(task)}" if task else ""
    say(f"Next: attnscope train {shlex.quote(str(found.split_file))} --model resnet50{flags}")


def _view(found: "Audit", port: int | None) -> None:
    from attnscope.viewer import launch

    with tempfile.TemporaryDirectory() as folder:
        (saved := Path(folder, "audit.json")).write_text(json.dumps(asdict(found)))
        with launch.serving(saved, port=port) as server:
            raise Exit(server.wait())


def audit(
    images: Annotated[Path, Argument(help="A folder, class folders, splits of class folders, or a CSV list.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, which lists every file.")] = False,
    out: Annotated[Path | None, Option(help="Write a clean, stratified split to this CSV file.")] = None,
    view: Annotated[bool, Option("--view", help="Then open the pictures in the viewer.")] = False,
    port: Annotated[int | None, Option(min=1, max=65535, help="The viewer's.")] = None,
    masks: options.Masks = None,
    task: options.Task = None,
    splits: options.Splits = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
) -> None:
    """Find duplicates, conflicting labels, leaks and give-aways in images, with no model."""
    from attnscope import auditing

    found = auditing.audit(
        images, out, masks=masks, task=task, splits=splits, file_column=file_column, label_column=label_column,
        split_column=split_column, group_column=group_column, progress=True,
    )  # fmt: skip
    if as_json:
        print(json.dumps(asdict(found), indent=2), flush=True)
    else:
        _print(found)
        if found.split_file:
            _print_split(found, task)
    if view:
        _view(found, port)
