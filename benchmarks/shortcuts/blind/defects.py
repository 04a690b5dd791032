"""A spent test's drawn products. Their defects decide their class, and differ in shape and place."""

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.shortcuts.cues import SIDE, drawing
from benchmarks.shortcuts.held_out_cues import DOWN, RIGHT

PER_CLASS = 240


def batch(draw, *states):
    """All states get the same light and noise."""
    random = np.random.default_rng(23)

    def shot(state):
        pixels = ndimage.gaussian_filter(np.asarray(draw(state, random), float), (0.6, 0.6, 0))
        return picture(pixels * random.uniform(0.88, 1.1) + random.normal(0, 3, (SIDE, SIDE, 1)))

    return [[shot(state) for _ in range(PER_CLASS)] for state in states]


def picture(pixels):
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


def mottle(scale, random):
    field = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), scale, mode="wrap")
    return field / field.std()


def blot(centre, radii, random):
    """How much of each pixel a ragged patch covers."""
    distance = np.hypot((RIGHT - centre[0]) / radii[0], (DOWN - centre[1]) / radii[1]) + 0.18 * mottle(4, random)
    return np.clip(4 * (1 - distance), 0, 1)[..., None]


def crack(image, start, heading, wander, colour, random):
    headings = heading + random.normal(0, wander, random.integers(6, 12))
    path = start + 5 * np.stack([np.cos(headings), np.sin(headings)], 1).cumsum(0)
    drawing(image).line(path.flatten().tolist(), colour, int(random.integers(2, 4)))


def _globe(radii, colour, ground, random):
    x, y = random.uniform(59, 69, 2)
    distance = np.hypot((RIGHT - x) / radii[0], (DOWN - y) / radii[1])[..., None]
    return np.where(distance < 1, colour * (1 - 0.35 * distance**3), ground)


def _plank(state, random):
    grain = 0.07 * mottle((0.8, 25), random) + 0.04 * mottle((5, 40), random)
    pixels = (1 + grain[..., None]) * random.normal((205, 165, 110), 5)
    if state == "knot":
        cover = blot(random.uniform(16, SIDE - 16, 2), random.uniform((8, 6), (17, 12)), random)
        pixels *= 1 - cover * random.uniform(0.7, 1.15) * np.array([0.5, 0.62, 0.7])
    image = picture(pixels)
    if state == "split":
        crack(image, random.uniform((2, 10), (70, SIDE - 10)), 0, 0.2, (60, 40, 25), random)
    return image


def planks(root):
    return batch(_plank, "knot", "split", "clear")


def _egg(state, random):
    shell = random.uniform(0.88, 1.05) * np.array([232, 200, 165]) * (1 + 0.015 * mottle(1, random)[..., None])
    whole = _globe(random.uniform((42, 53), (47, 58)), shell, (60, 65, 75), random)
    image = picture(whole)
    if state == "cracked":
        start = random.uniform((36, 28), (92, 100))
        for heading in random.uniform(0, 2 * np.pi) + np.array([0, random.uniform(1.5, np.pi)]):
            crack(image, start, heading, 0.55, (95, 65, 45, int(random.integers(170, 255))), random)
    return np.where(whole[..., :1] > 60, image, whole)


def eggs(root):
    return batch(_egg, "cracked", "whole")


def _weld(state, random):
    middle = random.uniform(52, 76) + random.normal(0, 0.06) * (RIGHT - SIDE / 2)
    across = (DOWN - middle) / random.uniform(17, 22)
    ripples = np.sin((RIGHT + 9 * across**2) / random.uniform(1.2, 1.7) + random.uniform(0, 7))
    grey = 85 + 6 * mottle(2, random) + np.sqrt(np.clip(1 - across**2, 0, 1)) * (95 + 12 * ripples)
    pixels = np.stack([grey] * 3, 2)
    for x in random.integers(10, SIDE - 10, random.integers(1, 5) if state == "porous" else 0):
        cover = blot((x, middle[0, x] + random.uniform(-10, 10)), random.uniform(3.5, 8, 2), random)
        pixels *= 1 - random.uniform(0.55, 0.85) * cover
    return picture(pixels)


def welds(root):
    return batch(_weld, "porous", "sound")


def _apple(state, random):
    blush = np.clip(random.uniform(0.1, 0.5) + 0.18 * mottle((16, 6), random), 0, 1)[..., None]
    skin = (1 - blush) * [185, 200, 80] + blush * [215, 90, 55]
    if state == "bruised":
        cover = random.uniform(0.6, 0.95) * blot(random.uniform(38, 90, 2), random.uniform(9, 19, 2), random)
        skin = skin * (1 - cover) + cover * [105, 70, 35]
    return picture(_globe(random.uniform(50, 56, 2), skin, (40, 70, 130), random))


def apples(root):
    return batch(_apple, "bruised", "sound")
