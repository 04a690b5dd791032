"""The other ways in which people call attnscope. Each function yields rows of work, target and result."""

import shutil
import statistics
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.data import TensorDataset

import attnscope
from attnscope.data import similarity, synthetic
from attnscope.workflows import closing
from benchmarks import timing
from benchmarks.timing import DEVICE, SCALE, command, race, seconds

SAMPLE = Path(__file__).parents[1] / "samples/ckpt.pt"


def _many(work, count):
    shutil.rmtree(out := work / f"runs/{count}-images", ignore_errors=True)
    return command("capture", SAMPLE, timing.jpegs(work / f"small-{count}", count, (128, 128)), "--out", out)


def scale(work):
    for count in (2000, 20_000):
        timing.jpegs(work / f"small-{count}", count, (128, 128))
    few, many = _many(work, 2000), _many(work, 20_000)
    result = f"{many[0] / few[0]:.1f}× ({many[0]:.0f} s); {many[1] / few[1]:.2f}× ({many[1]:.0f} MB)"
    yield "20,000 images against 2,000, sample model", "at most 10.5× the time; 1.1× the memory", result
    signatures = np.random.default_rng(0).integers(256, size=(20_000, 32, 32), dtype=np.uint8)
    yield "neighbour search, 20,000 images", "", f"{seconds(lambda: similarity.neighbours(signatures)):.1f} s"


def _long(work):
    if not (work / "runs/500-steps").exists():
        model, images = (
            timing.model("vit_mini", num_classes=4),
            TensorDataset(timing.tensors(32, 64), torch.arange(32) % 4),
        )
        with attnscope.Recorder(model, work / "runs/500-steps", images, images, quiet=True) as recorder:
            for step in range(500):
                recorder.record(step)
    return "500-steps"


def _large(work):
    if not (work / "runs/20000-images").exists():
        _many(work, 20_000)
    return "20000-images"


def _labelled(work):
    """With classes that the model knows and some copies, so that every page has something to show."""
    if not (out := work / "runs/20000-labelled-images").exists():
        synthetic.write(images := work / "labelled/images", work / "labelled/masks", 4950, 96, 0)
        for file in sorted(images.glob("dent/*"))[:200]:
            shutil.copy(file, images / "good" / f"copy-{file.name}")
        command("capture", SAMPLE, images, "--out", out)
    return out.name


def start_up(work):
    def median(*arguments):
        return statistics.median(command(*arguments)[0] for _ in range(5))

    yield "`attnscope --help`", "0.3 s", f"{median('--help'):.2f} s"
    for name in (_large(work), _long(work)):
        label = name.replace("-", " ")
        yield f"`attnscope diagnose`, {label}", "2 s", f"{median('diagnose', work / 'runs' / name):.2f} s"
        others = (f"{command(kind, work / 'runs' / name)[0]:.1f} s" for kind in ("report", "export"))
        yield f"`report` and `export`, {label}", "", " and ".join(others)


def viewer(work):
    from benchmarks import browser  # No other part needs Playwright.

    names = (_labelled(work), _long(work))
    for (name, other), how in product((names, names[::-1]), (browser.COMMAND, browser.SCRIPT)):
        overview = ("Architecture", ".mark-line.role-mark", 11 if name == "500-steps" else 0)
        was_searched = attnscope.open_run(work / "runs" / name).reliance().cues
        clicks = {  # what is clicked, and the text and how many of which elements show that it has worked
            "Errors": ("text='Errors'", "The worst mistakes", ".mark-symbol.role-mark path", 1),
            "a count": (".as-table td a", "Find by name", "figure img", 8),
            "an image": ("figure a", "Every layer and head", "figure img", 16),
            "What it relies on": (
                "text='What it relies on'",
                ("The figures" if was_searched else "not sought"),
                "p",
                1,
            ),
            "Data": ("text='Data'", "Download as CSV", ".as-boxes figure img", 6),
            "Heads": ("text='Heads'", "By layer", ".mark-symbol.role-mark:has(path + path)", 1),
            "a head": (".as-grid td a", "The map is that of", "figure img", 18),
            "Next": ("text='Next'", "19 to ", "figure img", 14),
            "Stability": ("text='Stability'", "Neighbour stability", "figure img", 24),
            "Compare": ("text='Compare'", "Verdict at the end", "table", 1),
            "Overview": ("text='Overview'", *overview),
        }
        with browser.served(work / "runs", how) as port, browser.chromium() as chromium:
            page = chromium.new_page(viewport={"width": 1440, "height": 900})
            opening = partial(page.goto, f"http://127.0.0.1:{port}/?run={name}&with={other}")
            first = browser.seconds_until(page, opening, *overview)
            acts = [(partial(page.locator(x).first.dispatch_event, "click"), *shown) for x, *shown in clicks.values()]
            rounds = [[browser.seconds_until(page, *act) for act in acts] for _ in range(5)]
        times = np.median(rounds, 0)
        slowest = f"{times.max():.2f} s ({list(clicks)[times.argmax()]}); first visit {max(rounds[0]):.2f} s"
        label = f"viewer, {name.replace('-', ' ')}, by {how[1]}: first page from a new server; a click"
        yield label, "3 s; 0.5 s", f"{first:.1f} s; median {np.median(times):.2f} s, slowest {slowest}"


def _closing(model, data, work):
    """Seconds for scoring 2,000 training images, and 500 held-out ones twice, scaled up from `data`."""
    recording = attnscope.Recorder(model, tempfile.mkdtemp(dir=work), data, data, probes=4, quiet=True)
    recording.record(1)
    with mock.patch.object(closing, "run_checks"):  # They do not grow with the images, and are timed apart.
        return seconds(recording.close) * 3000 / (2 * len(data))


def recorder(work):
    yield from _recorder(work, ("ViT-B", 224, 1), ("ResNet-50", 224, 2))


def small_recorder(work):
    yield from _recorder(work, ("vit_mini", 64, 30))


def _recorder(work, *cases):
    for name, side, batches in cases:
        batches = min(batches * SCALE, 62)
        model, images = timing.model(name, num_classes=10).train(), timing.tensors(96, side)
        data, optimiser = TensorDataset(images, torch.arange(96) % 10), torch.optim.AdamW(model.parameters(), 1e-5)

        def steps(model=model, data=data, optimiser=optimiser, batches=batches):
            for _ in range(batches):
                x, y = (tensor[:32].to(DEVICE) for tensor in data.tensors)
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimiser.step()
                optimiser.zero_grad()

        with attnscope.Recorder(model, tempfile.mkdtemp(dir=work), data, data, quiet=True) as recording:
            numbers = iter(range(9))
            contenders = {"train": steps, "record": lambda r=recording, n=numbers: r.record(next(n))}
            race(contenders, 1)
            times = race(contenders, 1 if side == 224 and DEVICE.type == "cpu" else 5)
        size = sum(file.stat().st_size for file in (recording.path / "steps/00000000").iterdir())
        size = 50 * size + sum(file.stat().st_size for file in (recording.path / "images").iterdir())
        epoch = times["train"] * 2000 / (32 * batches)
        whole = (31 * times["record"] + _closing(model, data, work)) / (30 * epoch)
        result = f"{times['record'] / epoch:.1%} ({times['record']:.2f} s); {whole:.1%}; {size / 1e9:.2f} GB"
        label = "share of an epoch of 2,000 images; of 30 epochs, with the closing scores; 50 epochs on disk"
        yield f"Recorder on {name}: {label}", "5%; 5%; 1 GB", result


def other_models(work):
    for label, name, settings, count in (
        ("one image, ViT-S", "ViT-S", {}, 1),
        ("one image, ResNet-50", "ResNet-50", {}, 1),
        ("Swin-T", "swin_tiny_patch4_window7_224", {}, 64 * SCALE),
        ("ConvNeXt-T", "convnext_tiny", {}, 64 * SCALE),
        ("ViT-S/14 at 518 pixels", "vit_small_patch14_dinov2", {"num_classes": 10}, 4 * SCALE),
    ):
        model = timing.model(name, **settings)
        images = timing.tensors(count, model.pretrained_cfg["input_size"][1])
        first = seconds(lambda m=model, x=images: attnscope.capture(m, x[:1]))
        contenders = {"ours": lambda m=model, x=images: attnscope.capture(m, x), "bare": timing.forward(model, images)}
        race(contenders, 1)
        times = race(contenders, 9 if count == 1 else 3)
        yield (
            f"{label}, against a bare forward pass",
            "",
            f"{times['ours'] / times['bare']:.2f}× the time; first call {first:.1f} s",
        )
    folder, model = timing.jpegs(work / "large", 24, (4000, 3000)), timing.model("ViT-S")
    attnscope.capture(model, timing.tensors(2))
    yield "12-megapixel JPEGs, ViT-S", "", f"{24 / seconds(lambda: attnscope.capture(model, folder)):.1f} images/s"


def precision(work):
    for name in ("ViT-S", "ResNet-50") if DEVICE.type == "cpu" else ("ViT-S", "ResNet-50", "ResNet-18"):
        model, images = timing.model(name), timing.tensors(48 * SCALE)
        with timing.exact():
            exact = attnscope.capture(model, images)
        (expected,) = exact.maps.values()
        for kind in ("bfloat16", "float16") if DEVICE.type == "cpu" else ("float32", "bfloat16", "float16"):
            part = images[: 2 if (kind, DEVICE.type) == ("float16", "cpu") else None]  # emulated, and very slow
            low = partial(attnscope.capture, model, part, precision=kind, target=exact.arrays["targets"][: len(part)])
            (heat,) = low().maps.values()
            times = race({"low": low, "full": partial(attnscope.capture, model, part)})
            result = f"{times['full'] / times['low']:.2f}× as fast"
            if timing.is_trained(name):
                error = np.abs(heat - expected[: len(part)]).max((1, 2)) / expected[: len(part)].max((1, 2))
                result += f"; map error {np.median(error):.2%} of its peak, worst {error.max():.2%}"
            yield f"{name} in {kind}, against float32", "", result
