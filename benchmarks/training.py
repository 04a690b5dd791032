"""`attnscope train` against scripts/plain_training.py with the same recipe, each from process start to exit.

Both start from random weights. The images are generated, unless ATTNSCOPE_BENCHMARK_DATA names a folder with train/
and val/ of class folders. `python -m benchmarks.training` runs this part alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import attnscope
from attnscope.data import synthetic
from attnscope.training import recipes
from benchmarks.printing import table
from benchmarks.timing import DEVICE, command

SCRIPT = Path(__file__).parent / "scripts/plain_training.py"
SAMPLES = Path(__file__).parents[1] / "samples/images"
MODELS = {"ResNet-18": "resnet18", "ViT-Ti": "vit_tiny_patch16_224"}
EPOCHS, SIZE = 20, 64 if DEVICE.type == "cpu" else 224


def defects(folder):
    """800 training and 200 held-out JPEGs of 500 by 375 pixels: close-ups, which are learnt in a few epochs."""

    def write(number):
        kind = synthetic.CLASSES[number % 4]
        (home := folder / ("train" if number < 800 else "val") / kind).mkdir(parents=True, exist_ok=True)
        image, mask = synthetic.draw(kind, 160, np.random.default_rng(number))
        corners = np.reshape(mask.getbbox() or (0, 0, 160, 160), (2, 2))
        left, top = np.clip(corners.mean(0) - (40, 30), 0, (80, 100))
        image.resize((500, 375), box=(left, top, left + 80, top + 60)).save(home / f"{number}.jpg", quality=90)

    if not folder.exists():
        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(1000)))
    return folder


def plain(data, model, work, epochs, workers):
    """The script's seconds in all, those of its last epoch, and its best held-out accuracy."""
    recipe = recipes.recipe_for(model, False)
    settings = {name: getattr(recipe, name) for name in ("optimiser", "lr", "weight_decay", "batch_size", "clip")}
    settings |= {"model": model, "size": SIZE, "epochs": epochs, "workers": workers, "out": work / "plain.pt"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, SCRIPT, data, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    words = done.stdout.splitlines()[-1].split()
    last = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    return time.perf_counter() - started, last["seconds"], last["best"]


def ours(data, model, work, epochs):
    """The command's seconds in all, those of its training steps, and the held-out accuracy of best.pt."""
    out = tempfile.mkdtemp(dir=work)
    whole, _ = command("train", data, "--model", model, "--size", SIZE, "--epochs", epochs, "--out", out)
    run = attnscope.open_run(out)
    _, best = run.checkpoint_predictions()
    return whole, run.ending.seconds, np.mean(best.answers.predicted == best.answers.labels)


def training(work):
    data = os.environ.get("ATTNSCOPE_BENCHMARK_DATA") or defects(work / "defects")
    cores = min(len(os.sched_getaffinity(0)), 16)
    ours(SAMPLES, "resnet-mini", work, 1)  # So that Python has compiled its modules, as it will have the script's.
    for name, model in MODELS.items():
        workers = min({cores // 4, cores // 2, cores}, key=lambda count, m=model: plain(data, m, work, 2, count)[1])
        theirs, _, their_accuracy = plain(data, model, work, EPOCHS, workers)
        whole, steps, accuracy = ours(data, model, work, EPOCHS)
        yield (
            f"`train`, {name}, {EPOCHS} epochs at {SIZE} pixels, against a plain float32 loop with {workers} workers",
            "2× as fast, at equal accuracy",
            f"{theirs / whole:.2f}× ({whole:.3g} s, of which training steps {steps:.3g} s, against {theirs:.3g} s); "
            f"{accuracy:.1%} against {their_accuracy:.1%} held out",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(["work", "target", "measured"], training(Path(scratch)))
