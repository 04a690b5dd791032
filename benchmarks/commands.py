"""Whole commands, from the start of the process, beside what a user would run instead. Each function yields rows."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torchvision import datasets, transforms

import attnscope
from attnscope.data import synthetic
from benchmarks import timing
from benchmarks.timing import DEVICE, ROUNDS

ROOT = Path(__file__).parents[1]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STATED = shlex.split(
    "--arch torchvision/resnet50 --size 224 --resize squash --crop 1 --interpolation bilinear --no-gray --no-bgr "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


class Captured(NamedTuple):
    printed: float
    """Seconds until the maps, metrics and contact sheet are written and named."""
    ended: float
    run: Path


def _python(*arguments):
    return timing.seconds(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True))


def _capture(work, *arguments, cache=None):
    """Unless a `cache` is given, nothing has been worked out before."""
    out = Path(tempfile.mkdtemp(dir=work))
    line = [sys.executable, "-m", "attnscope", "capture", *map(str, arguments), "--out", out / "run"]
    environment = os.environ | {"ATTNSCOPE_CACHE": str(cache or out / "cache")}
    with (out / "notices").open("w") as notices:
        started = time.perf_counter()
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=notices, text=True, env=environment) as process:
            printed = [time.perf_counter() - started for text in process.stdout if text.startswith("Contact sheet")]
    assert process.returncode == 0, (out / "notices").read_text()
    return Captured(printed[0], time.perf_counter() - started, out / "run")


def _checkpoint(work):
    """ImageNet's ResNet-50, saved as a bare state dict."""
    if not (path := work / "resnet50.pth").exists():
        model = timing.model("ResNet-50").cpu()
        if not timing.is_trained("ResNet-50"):
            torch.optim.swa_utils.update_bn([timing.tensors(32)], model)
        torch.save(model.state_dict(), path)
    return path


def _unlabelled(work, count):
    if not (folder := work / f"unlabelled-{count}").exists():
        folder.mkdir()
        timing.crops(count, (500, 375), lambda number, image: image.save(folder / f"{number:05}.jpg", quality=90))
    return folder


def _fine_tuned(work):
    """130 synthetic defects in class folders, and that ResNet-50 with a head that was fitted to them."""
    path, folder = work / "defects.pth", work / "defects-130"
    if not path.exists():
        shutil.rmtree(folder, ignore_errors=True)
        random = np.random.default_rng(0)
        for number in range(130):
            name = synthetic.CLASSES[number % len(synthetic.CLASSES)]
            (folder / name).mkdir(parents=True, exist_ok=True)
            synthetic.draw(name, 256, random)[0].convert("RGB").resize((500, 375)).save(folder / name / f"{number}.jpg")
        steps = [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        images, labels = torch.utils.data.default_collate(list(datasets.ImageFolder(folder, transforms.Compose(steps))))
        model = timing.model("ResNet-50", num_classes=0)
        model.load_state_dict(torch.load(_checkpoint(work)), strict=False)
        with torch.no_grad():
            features = torch.cat([model(batch.to(DEVICE)) for batch in images.split(8)]).cpu()
        head = torch.nn.Linear(features.shape[1], len(synthetic.CLASSES))
        optimiser = torch.optim.AdamW(head.parameters(), 1e-3)
        for _ in range(300):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(head(features), labels).backward()
            optimiser.step()
        torch.save(model.cpu().state_dict() | head.state_dict(prefix="fc."), path)
    return path, folder


def _beside_captum(work, checkpoint, folder, ways, rounds):
    """Each way's ratio to the script, by the medians of rounds in which they take turns."""
    scripted, found = [], {name: [] for name in ways}
    for _ in range(rounds):
        scripted.append(_python(ROOT / "benchmarks/scripts/captum_capture.py", checkpoint, folder, work / "captum"))
        cache = tempfile.mkdtemp(dir=work)
        for name, flags in ways.items():
            found[name].append(_capture(work, checkpoint, folder, *flags, cache=cache))
    if DEVICE.type == "cpu":  # On a GPU, TensorFloat-32 rounds differently at each batch size.
        ours, theirs = attnscope.open_run(found["stated"][0].run).load(), np.load(work / "captum/maps.npy")
        order = np.argsort(ours.texts("files"))
        np.testing.assert_allclose(np.asarray(ours.maps["gradcam"])[order], theirs, atol=1e-3 * theirs.max())
    script = statistics.median(scripted)
    for name, runs in found.items():
        printed, ended = (statistics.median(times) for times in list(zip(*runs, strict=True))[:2])
        yield name, f"{printed / script:.2f}× ({printed:.1f} s against {script:.1f} s; ends at {ended:.1f} s)"


def small_folder(work):
    ways = {"bare": [], "worked out before": [], "stated": STATED}
    cases = {
        "ImageNet's head, no labels": (_checkpoint(work), _unlabelled(work, 130)),
        "a new head, class folders": _fine_tuned(work),
    }
    for case, (checkpoint, folder) in cases.items():
        for way, result in _beside_captum(work, checkpoint, folder, ways, ROUNDS):
            target = f"at most {2 if way == 'bare' else 1.25}× its time"
            yield f"`capture`, ResNet-50 on 130 JPEGs, against a Captum script: {case}; {way}", target, result


def large_folder(work):
    checkpoint, folder = _checkpoint(work), _unlabelled(work, 2000)
    for way, result in _beside_captum(work, checkpoint, folder, {"stated": STATED}, 1):
        yield f"`capture`, ResNet-50 on 2,000 JPEGs, against a Captum script: {way}", "faster", result


def first_capture(work):
    sample = ROOT / "samples/ckpt.pt", ROOT / "samples/images"
    rounds = [(_python("-c", "import torch"), *_capture(work, *sample)[:2]) for _ in range(5)]
    bare, printed, ended = np.median(rounds, 0)
    result = f"{printed / bare:.2f}× ({printed:.1f} s against {bare:.1f} s; ends at {ended:.1f} s)"
    yield "the README's first capture, against importing torch", "at most 2.5× its time", result


def from_files(work):
    """Beyond what any script pays to import torch and start the device."""
    folder, model = _unlabelled(work, 2000), timing.model("ViT-S")
    images = timing.tensors(min(250 * timing.SCALE, 2000))
    torch.save(model.state_dict(), work / "vit.pt")
    flags = ["--arch", timing.WEIGHTS["ViT-S"], "--size", 224, "--mean", 0.5, "--std", 0.5, "--method", "rollout"]
    attnscope.capture(model, images[: 16 * timing.SCALE])
    ready = timing.seconds(lambda: attnscope.capture(model, images)) * 2000 / len(images)
    start = _python("-c", f"import torch; torch.ones(8, 8, device='{DEVICE}').matrix_power(2).sum().item()")
    whole = _capture(work, work / "vit.pt", folder, *flags).printed
    result = f"{(whole - start) / ready:.2f}× ({whole:.1f} s less {start:.1f} s, against {ready:.2f} s)"
    yield "`capture`, ViT-S on 2,000 JPEGs, against ready tensors", "at most 3× the time", result
