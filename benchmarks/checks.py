"""What the checks that end a run cost, and how each command grows with the images. Each function yields rows."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import timm
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision import datasets, transforms

import attnscope
from attnscope import memorisation, reliance
from attnscope.data import synthetic
from attnscope.workflows import image_audit
from benchmarks.timing import DEVICE, command, seconds

SAMPLE = Path(__file__).parents[1] / "samples/ckpt.pt"
SIDE, TRAINED_IMAGES = 64, 6000
OVERFITTING = attnscope.Diagnosis("overfitting", "")
CHECKS = {
    "audit": (image_audit, "of_sources"),
    "shortcuts": (reliance, "measure"),
    "memorisation": (memorisation, "measure"),
}


def _defects(work, count):
    """That many training images, and a quarter as many held-out ones."""
    if not (folder := work / f"parts/{count}/images").exists():
        for split, share, seed in (("train", 4, 1), ("val", 16, 2)):
            synthetic.write(folder / split, folder.with_name("masks") / split, count // share, 96, seed)
    return folder


def _tensors(folder):
    steps = [transforms.Resize(SIDE), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    return TensorDataset(*default_collate(list(datasets.ImageFolder(folder, transforms.Compose(steps)))))


def _seconds_an_image(model, images):
    """Train `model` by a plain loop on ready tensors, far enough for it to be above chance."""
    optimiser, epochs = torch.optim.AdamW(model.train().parameters(), 1e-3), TRAINED_IMAGES // len(images)

    def epoch():
        for x, y in DataLoader(images, 32, shuffle=True):
            torch.nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE)).backward()
            optimiser.step()
            optimiser.zero_grad()

    return min(seconds(epoch) for _ in range(epochs)) / len(images)


def _seconds_by_check(model, train, val, work):
    """Memorisation is measured too, as it is after a run that overfits."""
    times = {}

    def timed(name, check):
        def run(*arguments):
            found = []
            times[name] = seconds(lambda: found.append(check(*arguments)))
            return found[0]

        return run

    with ExitStack() as undo:
        undo.enter_context(mock.patch("attnscope.workflows.closing.verdict", by_scores=lambda _: OVERFITTING))
        for name, (module, function) in CHECKS.items():
            undo.enter_context(mock.patch.object(module, function, timed(name, getattr(module, function))))
        recorder = undo.enter_context(attnscope.Recorder(model, tempfile.mkdtemp(dir=work), train, val, quiet=True))
        recorder.record(1)
    assert attnscope.open_run(recorder.path).reliance().score, "The search for shortcuts was skipped."
    return times


def closing(work):
    data = {count: [_tensors(_defects(work, count) / x) for x in ("train", "val")] for count in (2000, 400)}
    for name, settings in (("vit_mini", {"img_size": SIDE}), ("resnet18", {})):
        torch.manual_seed(0)
        model = timm.create_model(name, num_classes=4, **settings).to(DEVICE)
        each = _seconds_an_image(model, data[2000][0])
        for count, splits in data.items():
            times, training = _seconds_by_check(model, *splits, work), 30 * count * each
            parts = ", ".join(f"{check} {time / training:.1%}" for check, time in times.items())
            result = f"{sum(times.values()) / training:.1%} ({sum(times.values()):.1f} s: {parts})"
            yield f"all checks, {name} on {count:,} images", "15% of 30 epochs", result


def growth(work):
    checkpoints = work / "checkpoints"
    checkpoints.mkdir(exist_ok=True)
    for epoch in (1, 2, 3):
        shutil.copy(SAMPLE, checkpoints / f"epoch_{epoch}.pt")
    found = {}
    for count in (800, 8000):
        images, out = _defects(work, count), Path(tempfile.mkdtemp(dir=work))
        lines = {
            "`audit`": ["audit", images],
            "`capture` with its checks": ["capture", SAMPLE, images, "--out", out / "one"],
            "`capture` of three checkpoints": ["capture", checkpoints, images, "--out", out / "three"],
            "`train`, 2 epochs": ["train", images, "--model", "resnet-mini", "--epochs", 2, "--out", out / "train"],
            "`improve --minutes 1`": ["improve", out / "train", "--minutes", 1, "--no-pretrained"],
        }
        for name, line in lines.items():
            found.setdefault(name, []).append(command(*line))
    for name, (few, many) in found.items():
        result = f"{many[0] / few[0]:.1f}× ({many[0]:.0f} s); {many[1] / few[1]:.2f}× ({many[1]:.0f} MB)"
        yield f"{name}, 10,000 images against 1,000", "at most 12× the time; flat memory", result
