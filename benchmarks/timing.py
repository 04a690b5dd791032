"""Timing things side by side, and what they are timed on."""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from sklearn.datasets import load_sample_images

from attnscope.models import small_models  # noqa: F401

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
SCALE = 1 if DEVICE.type == "cpu" else 16
"""How many times more images, and larger batches, the device is given."""
ROUNDS = int(os.environ.get("ROUNDS", 3))
"""How often whole commands take turns."""
WEIGHTS = {
    "ResNet-18": "resnet18.a1_in1k",
    "ResNet-50": "resnet50.a1_in1k",
    "ViT-S": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "ViT-B": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
}


def is_trained(name):
    """With the hub switched off, a model whose weights are not in its cache is timed with random ones."""
    if name not in WEIGHTS:
        return False
    return not os.environ.get("HF_HUB_OFFLINE") or bool(
        try_to_load_from_cache(f"timm/{WEIGHTS[name]}", "model.safetensors")
    )


def model(name, **settings):
    settings |= {"zero_init_last": False} if name == "ResNet-50" else {}  # Zeros run faster than real values.
    torch.manual_seed(0)
    return timm.create_model(WEIGHTS.get(name, name), pretrained=is_trained(name), **settings).eval().to(DEVICE)


def crops(count, size, then=lambda number, image: image):
    """Different parts of the two photos that come with scikit-learn."""
    photos, random = [Image.fromarray(x) for x in load_sample_images().images], np.random.default_rng(0)
    boxes = [(random.integers(200), random.integers(90), random.integers(250, 440)) for _ in range(count)]

    def crop(number):
        left, top, width = boxes[number]
        return then(number, photos[number % 2].resize(size, box=(left, top, left + width, top + 0.75 * width)))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(crop, range(count)))


@cache
def tensors(count, side=224):
    return torch.tensor(np.array(crops(count, (side, side)))).permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def jpegs(folder, count, size=(500, 375)):
    if not (folder := Path(folder)).exists():
        for name in "ab":
            (folder / name).mkdir(parents=True)
        crops(count, size, lambda number, image: image.save(folder / "ab"[number % 2] / f"{number}.jpg", quality=90))
    return folder


def seconds(work):
    started = time.perf_counter()
    work()
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def race(contenders, rounds=3 if DEVICE.type == "cpu" else 5):
    """Each one's median time over rounds in which they take turns. Warm them up first."""
    times = [{name: seconds(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(row[name] for row in times) for name in contenders}


def at_best_batch(step, images, sizes=(SCALE, 4 * SCALE, 8 * SCALE, 16 * SCALE)):
    """`step` over all the images, at the batch size at which it is fastest."""

    def over(part, size):
        return [step(batch.to(DEVICE)) for batch in part.split(size)]

    sizes = [size for size in sizes if size <= len(images)] or [len(images)]
    for size in sizes:
        over(images[:size], size)
    best = min(sizes, key=lambda size: seconds(lambda: over(images[: max(sizes)], size)))
    return lambda: over(images, best)


def placements(images):
    """The images in the host's memory and, for a GPU, in its own, each with words for the table."""
    yield "", images
    if DEVICE.type != "cpu":
        yield ", images already on the GPU", images.to(DEVICE)


def exact():
    """Without TensorFloat-32, a GPU's default for convolutions, so that maps can be checked equal."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def forward(network, images):
    return at_best_batch(torch.inference_mode()(network), images)


# A new process starts with its parent's peak memory on record, so a small one in between does the measuring.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"""


def command(*arguments):
    """Seconds and peak megabytes of an attnscope command."""
    started = time.perf_counter()
    line = [sys.executable, "-c", MEASURE, sys.executable, "-m", "attnscope", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started, float(done.stdout)
