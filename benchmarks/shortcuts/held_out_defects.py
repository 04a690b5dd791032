"""The earlier test's drawn products, whose defects decide their class and are the subject."""

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.shortcuts.cues import SIDE, drawing

PER_CLASS = 240


def _photographed(image, random):
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) * random.uniform(0.85, 1.1)
    return Image.fromarray(np.clip(pixels + random.normal(0, 4, pixels.shape), 0, 255).astype(np.uint8))


def _products(draw, *states):
    random = np.random.default_rng(7)
    return [[_photographed(draw(state, random), random) for _ in range(PER_CLASS)] for state in states]


def _towards(angle):
    return np.array([np.cos(angle), np.sin(angle)])


def _tablet(state, random):
    belt, centre, radius = (45, 55, 60), random.uniform(56, 72, 2), random.uniform(42, 47)
    pen = drawing(image := Image.new("RGB", (SIDE, SIDE), belt))
    pen.circle(centre.tolist(), radius, (228, 222, 208), (185, 180, 168), 4)
    score = (radius - 8) * _towards(random.uniform(0, np.pi))
    pen.line([*(centre - score), *(centre + score)], (175, 170, 158), 3)
    if state == "chipped":
        place, size = centre + (radius - 2) * _towards(random.uniform(0, 2 * np.pi)), random.uniform(11, 19)
        corners = [place + size * random.uniform(0.7, 1.2) * _towards(angle) for angle in np.arange(7) * 2 * np.pi / 7]
        pen.polygon(np.ravel(corners).tolist(), belt)
    return image


def tablets(root):
    return _products(_tablet, "chipped", "whole")


def _cloth(state, random):
    down, right = np.mgrid[:SIDE, :SIDE] + random.uniform(0, 8, (2, 1, 1))
    threads = random.normal(0, 0.035, (SIDE, 1)) + random.normal(0, 0.035, SIDE)
    shade = 1 + threads + 0.16 * np.sin(2 * np.pi * (down + right) / 8)
    pen = drawing(image := Image.fromarray((shade[..., None] * [80, 105, 150]).astype(np.uint8)))
    x, y = random.uniform(20, SIDE - 20, 2)
    if state == "slub":
        length, width = random.uniform(12, 28), random.uniform(2, 4)
        pen.ellipse((x - length, y - width, x + length, y + width), (190, 200, 220, int(random.integers(150, 240))))
    elif state == "hole":
        for right, down in random.normal(0, 3, (5, 2)):
            pen.circle((x + right, y + down), random.uniform(2.5, 5), (20, 22, 30))
    return image


def cloth(root):
    return _products(_cloth, "slub", "hole", "sound")


def _board(state, random):
    pen = drawing(image := Image.new("RGB", (SIDE, SIDE), (20, 95, 55)))
    left, top = random.integers((10, 18), (20, 28)).tolist()
    pen.rectangle((left - 4, top + 24, left + 102, top + 58), (28, 28, 30))
    for x in range(left, left + 100, 18):
        for y in (top, top + 62):
            pen.rounded_rectangle((x, y, x + 8, y + 20), 3, (int(random.integers(175, 225)),) * 3)
    if state == "bridged":
        x, y = left + 13 + 18 * random.integers(5), top + 62 * random.integers(2) + random.uniform(6, 14)
        height = random.uniform(4, 8)
        pen.ellipse((x - 9, y - height, x + 9, y + height), (int(random.integers(175, 235)),) * 3)
    return image


def solder(root):
    return _products(_board, "bridged", "sound")
