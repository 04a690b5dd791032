"""Folders of real images with known copies among them."""

import gzip
import io
import json
from itertools import islice, product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from attnscope.data import synthetic
from benchmarks.shortcuts import held_out_problems

COPIED_SHARE = 0.1
PHOTOS = (
    "astronaut", "brick", "camera", "cell", "chelsea", "coffee", "coins", "grass", "gravel", "hubble_deep_field", "ihc",
    "moon", "motorcycle_left", "retina", "rocket",
)  # fmt: skip


def _cropped(image, random, least, most):
    width, height = (
        round(side * share) for side, share in zip(image.size, [random.uniform(least, most)] * 2, strict=True)
    )
    left, top = int(random.integers(image.width - width + 1)), int(random.integers(image.height - height + 1))
    return image.crop((left, top, left + width, top + height))


def _reencoded(image, random):
    image.save(buffer := io.BytesIO(), "JPEG", quality=int(random.integers(40, 90)))
    return Image.open(buffer)


def _resized(image, random):
    share = random.uniform(0.5, 0.9) if min(image.size) >= 64 else random.uniform(1.2, 2)
    return image.resize((round(image.width * share), round(image.height * share)), Image.Resampling.BICUBIC)


def _flipped(image, random):
    return image.transpose(Image.Transpose(int(random.integers(2))))


EDITS = {
    "exact": lambda image, random: image,
    "re-encoded": _reencoded,
    "resized": _resized,
    "brightness": lambda image, random: ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.3)),
    "flipped": _flipped,
    "quarter turns": lambda image, random: image.transpose(Image.Transpose(int(random.integers(2, 5)))),
    "rotated 2-15°": lambda image, random: image.rotate(
        random.uniform(2, 15) * random.choice([-1, 1]), Image.Resampling.BILINEAR
    ),
    "cropped to 85-95%": lambda image, random: _cropped(image, random, 0.85, 0.95),
    "cropped to 70-85%": lambda image, random: _cropped(image, random, 0.7, 0.85),
    "all at once": lambda image, random: _reencoded(_flipped(_cropped(image, random, 0.8, 0.95), random), random),
}


def fashion(data, part, count):
    with gzip.open(data / f"fashion/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
    return [Image.fromarray(image) for image in images[:count]]


def _files(folder, count=None):
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
    return [files[n] for n in np.sort(np.random.default_rng(0).permutation(len(files))[:count])]


def _synthetic(seed):
    random = np.random.default_rng(seed)
    return [synthetic.draw(kind, 64, random)[0] for kind in synthetic.CLASSES * 200]


def _digits(data, count):
    rows = np.loadtxt(data / "mnist_5k.csv.gz", np.uint8, delimiter=",")
    return [Image.fromarray(row[:-1].reshape(28, 28)) for row in np.random.default_rng(0).permutation(rows)[:count]]


def _crops(files, side=128):
    """Squares of large pictures that do not overlap."""
    for file in files:
        with Image.open(file) as photo:
            for left, top in product(*(range(0, length - side + 1, side) for length in photo.size)):
                yield photo.crop((left, top, left + side, top + side))


def _wallpapers(data):
    names = ("Path", "OneStandsOut", "FallenLeaf", "EveningGlow")
    return [data / "held_out/wallpapers" / name / "contents/images/2560x1600.jpg" for name in names]


def _animals(data):
    for file in sorted((data / "held_out/stamps/animals").rglob("*.png")):
        with Image.open(file) as cut_out:
            yield Image.alpha_composite(Image.new("RGBA", cut_out.size, "white"), cut_out.convert("RGBA")).convert(
                "RGB"
            )


def _slices(data):
    """Of one head, 3 mm apart along each axis."""
    head = held_out_problems.volume(data / "held_out/mricron/ch2.nii.gz")
    return [Image.fromarray(x) for axis in range(3) for x in np.moveaxis(head, axis, 0)[20:-20:3]]


def _frames(data):
    """Every fifth, of a fixed camera's view of people who walk by."""
    return map(Image.fromarray, held_out_problems.video_frames(data)[::5])


TUNING = {
    "cifar10-train": lambda data: _files(data / "cifar10/train", 2000),
    "cifar10-val": lambda data: _files(data / "cifar10/val"),
    "fashion-train": lambda data: fashion(data, "train", 2000),
    "fashion-test": lambda data: fashion(data, "t10k", 2000),
    "beans": lambda data: _files(data / "beans"),
    "imagenet-sample": lambda data: _files(data / "imagenet_sample"),
    "synthetic": lambda data: _synthetic(0),
    "elpv-first-half": lambda data: _files(data / "elpv")[:1312],
    "elpv-second-half": lambda data: _files(data / "elpv")[1312:],
    "magnetic-tile": lambda data: _files(data / "magnetic_tile/images"),
    "orl-faces": lambda data: map(Image.open, sorted((data / "ORL_faces").rglob("*.pgm"))),
    "mnist": lambda data: _digits(data, 2000),
    "photo-crops": lambda data: _crops(next((data / "skimage").glob(f"{name}.*")) for name in PHOTOS),
}
"""The sets that the rules were chosen on."""
SCORING = {
    "satellite-tiles": lambda data: islice(_crops([data / "held_out/basemap/bmng.jpg"], 96), 0, None, 2),
    "wallpaper-crops": lambda data: _crops(_wallpapers(data), 192),
    "cut-out-animals": _animals,
    "mri-slices": _slices,
    "video-frames": _frames,
}
"""They set no rule, and are planted with a seed of their own. The shortcut study says how to fetch DATA/held_out."""
TIMING = {f"fashion-{count}": lambda data, n=count: fashion(data, "train", n * 10 // 11 + 1) for count in (2000, 20000)}


def planted(name, data, work, edits=EDITS):
    """The folder of a set, made if need be, and for each copy's name its original's name and its edit."""
    folder, truth_file = Path(work) / name, Path(work) / f"{name}.json"
    if not truth_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        random, files = np.random.default_rng(int(name in SCORING)), []
        for number, image in enumerate((TUNING | SCORING | TIMING)[name](Path(data))):
            if isinstance(image, Path):
                files.append(folder / f"{number:05d}-{image.parent.name}-{image.name}")
                files[-1].write_bytes(image.read_bytes())
            else:
                files.append(folder / f"{number:05d}.png")
                image.save(files[-1])
        truth, count = {}, max(int(COPIED_SHARE * len(files)), 100)
        for number, row in enumerate(random.permutation(len(files))[:count]):
            edit, original = list(edits)[number % len(edits)], files[row]
            copy = folder / f"copy-{number:05d}{original.suffix}"
            if edit == "exact":
                copy.write_bytes(original.read_bytes())
            else:
                with Image.open(original) as image:
                    edits[edit](image, random).save(copy, quality=90)
            truth[copy.name] = original.name, edit
        truth_file.write_text(json.dumps(truth))
    return folder, json.loads(truth_file.read_text())
