"""A synthetic data set: brushed metal parts with scratches, dents and stains, and their masks."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

CLASSES = ("dent", "good", "scratch", "stain")


def _noise(random: np.random.Generator, side: int, blur: float | tuple[float, float]) -> np.ndarray:
    field = gaussian_filter(random.standard_normal((side, side)), np.multiply(blur, side))
    return field / field.std()


def draw(kind: str, side: int, random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """One part, and the mask of its defect."""
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    grain = (0.004, 0.08) if random.random() < 0.5 else (0.08, 0.004)
    light = random.uniform(0.48, 0.6) + random.uniform(-0.1, 0.1) * (x - 0.5) + random.uniform(-0.1, 0.1) * (y - 0.5)
    metal = light + 0.025 * _noise(random, side, grain) + 0.012 * _noise(random, side, 0.1)
    image = metal[..., None] * (np.array([0.96, 1.0, 1.05]) + random.uniform(-0.02, 0.02, 3))
    centre, mask = random.uniform(0.2, 0.8, 2), np.zeros((side, side), bool)
    down, right = y - centre[0], x - centre[1]
    if kind == "scratch":
        angle, along = random.uniform(0, np.pi), np.linspace(-1, 1, 12)[:, None]
        direction = np.array([np.cos(angle), np.sin(angle)])
        path = along * direction * random.uniform(0.12, 0.22) + along**2 * direction[::-1] * [1, -1] * random.normal(
            0, 0.03
        )
        line = Image.new("L", (4 * side, 4 * side))
        ImageDraw.Draw(line).line(((centre[::-1] + path) * 4 * side).flatten().tolist(), 255, round(side * 0.08))
        mark = np.asarray(line.reduce(4)) / 255
        image, mask = (image + random.uniform(0.25, 0.4) * mark[..., None], gaussian_filter(mark, side / 64) > 0.1)
    elif kind == "dent":
        radius = random.uniform(0.07, 0.11)
        hollow = np.exp(-((np.hypot(down, right) / radius) ** 4))
        shade = hollow * ((down + right) / radius * 0.2 - 0.16) * random.uniform(0.8, 1.2)
        image, mask = image + shade[..., None], hollow > 0.2
    elif kind == "stain":
        edge = np.hypot(down, right) / random.uniform(0.08, 0.13) + 0.2 * _noise(random, side, 0.035)
        blot = np.clip((1 - edge) * 5, 0, 1)
        image, mask = (image * (1 - blot[..., None] * np.array([0.1, 0.28, 0.5]) * random.uniform(0.6, 1)), blot > 0.1)
    pixels = np.clip(image + random.normal(0, 0.008, image.shape), 0, 1) * 255
    return Image.fromarray(pixels.astype(np.uint8)), Image.fromarray((mask * 255).astype(np.uint8))


def _add_sticker(image: Image.Image) -> None:
    """Yellow with a cross, in a corner."""
    near, far = 0.04 * image.width, 0.18 * image.width
    pen = ImageDraw.Draw(image)
    pen.rectangle((near, near, far, far), "gold")
    pen.line((near, near, far, far), "black")
    pen.line((near, far, far, near), "black")


def write(images: Path, masks: Path, per_class: int, side: int, seed: int, stickered: str | None = None) -> None:
    """Class folders under `images`, and masks of the same names under `masks`. One class may be `stickered`."""
    random = np.random.default_rng(seed)
    for kind in CLASSES:
        for folder in (images, masks):
            (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            image, mask = draw(kind, side, random)
            if kind == stickered:
                _add_sticker(image)
            image.save(images / kind / f"{kind}-{seed}-{number:03d}.jpg", quality=95)
            mask.save(masks / kind / f"{kind}-{seed}-{number:03d}.png")
