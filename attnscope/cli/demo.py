"""attnscope demo"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from attnscope.cli import importing
from attnscope.errors import RunError

MODEL, SIDE, PER_CLASS = "hybrid-mini", 64, {"train": 100, "val": 50}
DATA = {"with-stickers": "dent", "clean": None}
"""Each run's name, and the class that has an inspector's sticker in its photos."""
STORY = """\
One small transformer is trained twice to find defects in metal parts. For the run with-stickers, the dented parts were
photographed after an inspector had put a sticker on them. attnscope is not told so."""


def demo(
    out: Annotated[Path | None, Option(help="Where its images and runs go. By default under runs/.")] = None,
    epochs: int = 20,
    viewer: Annotated[bool, Option(help="Follow the training in the viewer, and keep that open.")] = True,
    port: Annotated[int | None, Option(min=1, max=65535)] = None,
) -> None:
    """Train two models on generated defects, offline. Both have good curves, and one of them cheats."""
    from attnscope.cli import printing
    from attnscope.data import synthetic
    from attnscope.store.folder import default_place
    from attnscope.viewer import launch

    out = out or default_place("demo")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise RunError(f"{out} is not empty. Choose another folder.")
    printing.say(STORY)
    printing.notice(f"Drawing the parts into {out / 'data'}")
    for name, stickered in DATA.items():
        for seed, (split, count) in enumerate(PER_CLASS.items(), 1):
            folder = out / "data" / name
            synthetic.write(folder / "images" / split, folder / "masks" / split, count, SIDE, seed, stickered)
    with ExitStack() as undo:
        server = undo.enter_context(launch.serving(out, port=port)) if viewer else None
        with importing.without_collection():
            from attnscope.diagnosis import diagnose
            from attnscope.training.loop import train
            from attnscope.workflows.capture import capture

        rows, diagnoses = [], {}
        for name in DATA:
            printing.notice(f"\nTraining {name}")
            run = train(out / "data" / name, MODEL, out / name, epochs, augment="none", progress=True)
            diagnoses[name], curves = diagnose(run), run.curves()
            unmarked = capture(run.path / "last.pt", out / "data/clean/images/val")
            dents = unmarked.metrics["correct"][unmarked.labels == unmarked.classes.index("dent")].mean()
            scores = (f"{curves[key][-1]:.0%}" for key in ("train/accuracy", "val/accuracy"))
            rows.append([name, *scores, f"{curves['val/loss'][-1]:.2f}", diagnoses[name].verdict, f"{dents:.0%}"])
        printing.demo(rows)
        for name, found in diagnoses.items():
            printing.say(f"{name}: {found.summary}\n")
        if server:
            printing.notice("The viewer stays open: see its page 'What it relies on'. Ctrl-C ends it.")
            server.wait()
        printing.suggest("view", out)
