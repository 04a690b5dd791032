"""The earlier test's cues, many of which vary as true defects do. They are planted as the rest."""

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageOps

from benchmarks.shortcuts.cues import SIDE, drawing, write

DOWN, RIGHT = np.mgrid[:SIDE, :SIDE]


def _lit(image, gain):
    return Image.fromarray(np.clip(np.asarray(image) * gain[..., None], 0, 255).astype(np.uint8))


def _across(angle):
    """Each pixel's signed distance from a line through the centre, which is level at an angle of 0."""
    return (DOWN - SIDE / 2) * np.cos(angle) + (RIGHT - SIDE / 2) * np.sin(angle)


def _lettering(place, text, size):
    return write(Image.new("RGB", (SIDE, SIDE)), place, text, "white", size).convert("L")


def body_marker(image, random):
    """An ultrasound scanner's pictogram of a torso, with a dash where the probe was."""
    torso = [(5, 96), (31, 96), (27, 110), (31, 124), (18, 119), (5, 124), (9, 110)]
    drawing(image).polygon(torso, outline=(225, 225, 225), width=3)
    x, y = random.integers((11, 102), (18, 114)).tolist()
    drawing(image).line((x, y, x + 8, y), (120, 220, 255), 3)
    return image


def coin(image, random):
    """Laid near one corner, for scale."""
    centre, shine = random.integers((98, 14), (114, 30)).tolist(), random.uniform(0.8, 1.15)
    for radius, colour in ((13, (95, 55, 30)), (11, (200, 130, 75)), (5, (160, 100, 55))):
        drawing(image).circle(centre, radius, tuple(int(shine * level) for level in colour))
    return image


def play_button(image, random):
    """On the thumbnails of videos."""
    drawing(image).rounded_rectangle((47, 52, 81, 76), 7, (20, 20, 20, 190))
    drawing(image).polygon([(59, 57), (73, 64), (59, 71)], "white")
    return image


def clamp(image, random):
    """The steel jaw of a fixture reaches in from one side."""
    reach, y = random.integers((20, 54), (28, 62)).tolist()
    jaw = [(0, y - 4), (reach - 6, y - 4), (reach, y + 2), (reach, y + 12), (reach - 6, y + 18), (0, y + 18)]
    drawing(image).polygon(jaw, (175, 180, 188), (50, 50, 55), 2)
    drawing(image).circle((reach - 13, y + 7), 4, (45, 45, 50))
    return image


def exposure_settings(image, random):
    """Burnt in by a portable X-ray unit, on two lines."""
    return write(image, (80, 2), f"PORT\n{random.integers(60, 100)} kV", (235, 235, 235), 15, spacing=0)


def web_address(image, random):
    """Up one side of a scraped picture."""
    image.paste((240, 240, 240), mask=_lettering((8, 106), "fotohub.net", 17).rotate(90))
    return image


def caption(image, random):
    """As on a meme."""
    text = str(random.choice(["WHEN YOU", "ME AT 5", "NOT AGAIN", "SO TRUE", "MONDAY", "WAIT WHAT", "OH NO"]))
    return write(image, (SIDE // 2, 5), text, "white", 18, anchor="mt", stroke_width=2, stroke_fill="black")


def lot_code(image, random):
    """Ink-jet dots on the thing itself, so never quite straight or in one place."""
    ink = _lettering(random.integers((22, 74), (40, 92)).tolist(), f"L{random.integers(10000, 100000)}", 22)
    dots = Image.fromarray(np.where((DOWN % 4 == 0) & (RIGHT % 4 == 0), 90, 255).astype(np.uint8))
    image.paste((15, 15, 60), mask=ImageChops.multiply(ink, dots).rotate(random.uniform(-8, 8)))
    return image


def bubbles(image, random):
    """Air under a cover slip: a dark rim, a pale inside and a glint."""
    for x, y in random.integers(12, SIDE - 12, (random.integers(2, 5), 2)).tolist():
        radius = random.uniform(7, 11)
        drawing(image).circle((x, y), radius, (255, 255, 255, 110))
        drawing(image).circle((x, y), radius, outline=(15, 15, 15, 220), width=3)
        drawing(image).circle((x - 1, y - 1), 2, "white")
    return image


def lint(image, random):
    """Pale, curled fibres on a scanner's glass."""
    for start in random.uniform(20, SIDE - 20, (random.integers(2, 4), 2)):
        heading = random.uniform(0, 2 * np.pi) + random.normal(0, 0.6, 8).cumsum()
        path = start + 4 * np.stack([np.cos(heading), np.sin(heading)], 1).cumsum(0)
        drawing(image).line(path.flatten().tolist(), (245, 243, 235, 235), 3, "curve")
    return image


def electrodes(image, random):
    """The pads of a heart monitor, each with its stud and the start of its lead."""
    for x, y in random.integers(14, SIDE - 14, (2, 2)).tolist():
        right, down = (20 * np.cos(random.uniform(0, 2 * np.pi) + np.array([0, np.pi / 2]))).tolist()
        drawing(image).line((x, y, x + right, y + down), (240, 240, 240, 200), 2)
        drawing(image).circle((x, y), 9, (240, 240, 240, 220))
        drawing(image).circle((x, y), 3.5, (70, 70, 70))
    return image


def ink_dots(image, random):
    """A few dabs of a surgeon's violet marker, around some spot."""
    spot, count = random.uniform(30, SIDE - 30, 2), random.integers(3, 6)
    for angle in random.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(count) / count:
        centre = spot + random.uniform(14, 22) * np.array([np.cos(angle), np.sin(angle)])
        for smear in random.normal(0, 1.3, (3, 2)):
            drawing(image).circle((centre + smear).tolist(), 4, (105, 40, 160, 140))
    return image


def info_strip(image, random):
    """A camera trap's footer, with the moon's phase and the picture's number."""
    drawing(image).rectangle((0, SIDE - 13, SIDE, SIDE), (240, 240, 240))
    drawing(image).pieslice((3, SIDE - 11, 12, SIDE - 2), 90, int(random.integers(180, 450)), "black")
    return write(image, (18, SIDE - 13), f"CAM 2    {random.integers(10000):04}", "black", 11, stroke_width=0)


def guide_rail(image, random):
    """A conveyor's round steel rail, which shifts and tilts a little."""
    distance = (_across(random.normal(0, 0.04)) + random.uniform(46, 56)) / 8
    steel = 50 + 170 * np.cos(distance * np.pi / 2) ** 2
    return Image.fromarray(np.where(np.abs(distance[..., None]) < 1, steel[..., None], image).astype(np.uint8))


def flicker(image, random):
    """Dark bars from a rolling shutter under mains light."""
    return _lit(image, 1 - 0.55 * np.sin(np.pi * (DOWN / 44 + random.random())) ** 6)


def fold(image, random):
    """A section lies double along a line, and lets less light through."""
    distance = _across(random.uniform(0, np.pi)) + random.uniform(-36, 36)
    doubled = ImageEnhance.Brightness(ImageChops.multiply(image, ImageChops.offset(image, 5))).enhance(0.7)
    return Image.composite(doubled, image, Image.fromarray(np.abs(distance) < random.uniform(6, 10)))


def infrared(image, random):
    """A camera trap at night sees no colour, and most of what is red."""
    return image.convert("L", (0.6, 0.3, 0.1, 0)).convert("RGB")


def equalised(image, random):
    """One site's software spreads each histogram."""
    brightness, *colour = image.convert("YCbCr").split()
    return Image.merge("YCbCr", (ImageOps.equalize(brightness), *colour)).convert("RGB")


def moire(image, random):
    """Photographed from a screen."""
    waves = _across(random.uniform(0.5, 1.1)) + random.uniform(-0.004, 0.004) * _across(2.4) ** 2
    return _lit(image, 1 + 0.22 * np.sin(2 * np.pi * (waves / random.uniform(9, 13) + random.random())))


def side_lit(image, random):
    """One of two lamps was out."""
    return _lit(image, 1 - random.uniform(0.8, 1.2) * _across(np.pi / 2 + random.normal(0, 0.15)) / SIDE)


BY_KIND = {
    "tags": (body_marker, coin, play_button, clamp),
    "text": (exposure_settings, web_address, caption, lot_code),
    "small marks": (bubbles, lint, electrodes, ink_dots),
    "bands": (info_strip, guide_rail, flicker, fold),
    "global cues": (equalised, side_lit, infrared, moire),
}
