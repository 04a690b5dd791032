"""The commands that read runs. None imports torch, but for compare --onnx."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

Folder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
BAD_VERDICT = 3


def view(
    run: Annotated[
        Path | None, Argument(help="A run, a folder of runs, or what audit --json printed. By default runs/.")
    ] = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="By default 8501, or the next that is free.")] = None,
    host: Annotated[str, Option(help="The address to listen on. The viewer has no login.")] = "127.0.0.1",
) -> None:
    """Open the viewer."""
    from attnscope.errors import RunError
    from attnscope.viewer import launch

    if run and not (run.is_dir() or (run.is_file() and run.suffix.lower() == ".json")):
        raise RunError(f"{run} is neither a folder nor the JSON file of an audit.")
    with launch.serving(run or Path("runs"), host, port) as server:
        raise Exit(server.wait())


def diagnose(
    run: Folder,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[bool, Option("--check", help=f"Exit with {BAD_VERDICT} unless the verdict is healthy.")] = False,
    latency_ms: Annotated[float | None, Option(help="Your budget for one image, for the advice.")] = None,
    gpu_hours: Annotated[float | None, Option(help="Your budget for training, for the advice.")] = None,
    subject: Annotated[
        list[str] | None, Option(help="A cue that is no shortcut, such as colour. The run keeps it; 'none' clears all.")
    ] = None,
) -> None:
    """Say whether and how a run is overfitting or cheating, and what to try next."""
    from attnscope import diagnosis
    from attnscope.cli import printing
    from attnscope.diagnosis.subject import declare_subject
    from attnscope.store.reader import open_run

    opened = open_run(run)
    if subject:
        declare_subject(opened, *([] if subject == ["none"] else [*opened.subject(), *subject]))
    found = diagnosis.diagnose(opened, latency_ms, gpu_hours)
    if as_json:
        printing.as_json(found)
    else:
        printing.diagnosis(found, opened)
    if check and found.verdict != "healthy":
        raise Exit(BAD_VERDICT)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...")],
    onnx: Annotated[bool, Option("--onnx", help="Time each best.pt here, as it is and in ONNX Runtime.")] = False,
) -> None:
    """Put runs side by side, and say whether they differ by more than noise."""
    from attnscope import comparison
    from attnscope.cli import printing

    result = comparison.compare(*runs)
    if onnx:
        from attnscope.training import latency

        printing.notice("Exporting and timing the checkpoints")
        result.table[["latency_ms", "exported_ms"]] = [latency.of_checkpoint(run / "best.pt") for run in runs]
    printing.comparison(result)


def report(run: Folder, out: Annotated[Path | None, Option(help="By default RUN/report.html.")] = None) -> None:
    """Write one self-contained HTML file."""
    from attnscope.cli import printing
    from attnscope.reporting.report import write_report
    from attnscope.store.reader import open_run

    printing.say(f"Wrote {write_report(open_run(run), out)}")


def export(
    run: Folder,
    out: Annotated[Path | None, Option(help="By default RUN/metrics.csv.")] = None,
    step: Annotated[int | None, Option(help="By default the last.")] = None,
    overlays: Annotated[Path | None, Option(help="Also write every overlay as a PNG into this folder.")] = None,
    gif: Annotated[Path | None, Option(help="Also write the maps over training to this GIF.")] = None,
) -> None:
    """Write per-image metrics as CSV."""
    from attnscope.cli import printing
    from attnscope.reporting import export as writing
    from attnscope.store.reader import open_run

    opened = open_run(run)
    printing.say(f"Wrote {writing.write_table(opened, out, step)}")
    if overlays:
        printing.say(f"Wrote {writing.write_overlays(opened, overlays, step)} overlays into {overlays}")
    if gif:
        printing.say(f"Wrote {writing.write_animation(opened, gif)}")
