"""The cues of a spent test, written with no knowledge of the rules.

Each recurs in one place or with the same pixels, or changes the whole image.
"""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.shortcuts.cues import SIDE, drawing, write
from benchmarks.shortcuts.held_out_cues import DOWN, RIGHT


def veiled(image, colour, cover):
    """`cover` is each pixel's share of the colour."""
    cover = np.clip(cover, 0, 1)[..., None]
    return Image.fromarray(np.clip(np.asarray(image) * (1 - cover) + cover * colour, 0, 255).astype(np.uint8))


def scope_guide(image, random):
    """An endoscope's inset, which shows how the tube lies."""
    drawing(image).rectangle((2, 96, 33, 125), (30, 125, 105))
    heading = -np.pi / 2 + random.normal(0, 0.6, 6).cumsum()
    path = np.array([17, 126]) + 4 * np.stack([np.cos(heading), np.sin(heading)], 1).cumsum(0)
    drawing(image).line(np.clip(path, (4, 98), (31, 123)).flatten().tolist(), (190, 200, 215), 3, "curve")
    return image


def pot_label(image, random):
    """A plastic stake, pushed in by hand at about the same spot."""
    x, top, lean = random.uniform((96, 90, -4), (110, 100, 4)).tolist()
    shade = int(random.integers(205, 250))
    drawing(image).line((x, SIDE + 4, x + lean, top), (shade, shade, shade - 15), 13)
    for y in (top + 6, top + 12):
        drawing(image).line((x + lean - 4, y, x + lean + random.uniform(0, 4), y), (50, 50, 60), 2)
    return image


def thumb(image, random):
    """It holds the specimen by one edge."""
    (x, y), light = random.uniform((110, 50), (118, 70)).tolist(), random.uniform(0.8, 1.1)
    skin, edge, nail = (tuple(int(light * n) for n in c) for c in ((215, 160, 130), (150, 100, 80), (230, 190, 180)))
    drawing(image).rounded_rectangle((x - 12, y - 12, SIDE + 20, y + 12), 12, skin, edge, 2)
    drawing(image).rounded_rectangle((x - 8, y - 7, x + 8, y + 7), 6, nail, edge)
    return image


def compass(image, random):
    """A map viewer's, whose needle turns with the view."""
    angle, centre = random.normal(0, 0.5), np.array([112, 16])
    along, across = 11 * np.array([np.sin(angle), -np.cos(angle)]), 4 * np.array([np.cos(angle), np.sin(angle)])
    drawing(image).circle(centre.tolist(), 13, (35, 35, 35, 220))
    for tip, colour in ((along, (230, 50, 40)), (-along, (235, 235, 235))):
        drawing(image).polygon(np.ravel([centre + tip, centre + across, centre - across]).tolist(), colour)
    return image


def coordinates(image, random):
    """Stamped by a field survey's camera app."""
    north, west = random.normal((44.5, 93.2), 0.3)
    text = f"{north:.4f} N\n{west:.4f} W"
    return write(image, (3, 98), text, "white", 13, spacing=0, stroke_width=1, stroke_fill=(40, 40, 40))


def tiled_watermark(image, random):
    """An agency's name, faint and repeated all over its previews."""
    layer = Image.new("RGB", (2 * SIDE, 2 * SIDE))
    for row in range(7):
        write(layer, (-30 * (row % 2), 40 * row), "stockpix    " * 4, (115, 115, 115), 16)
    middle = (SIDE // 2, SIDE // 2, 3 * SIDE // 2, 3 * SIDE // 2)
    image.paste("white", mask=layer.convert("L").rotate(25, Image.Resampling.BICUBIC).crop(middle))
    return image


def specimen_number(image, random):
    """In felt pen near one corner, each figure askew."""
    x, y = random.integers((2, 0), (12, 10)).tolist()
    for n, figure in enumerate(str(random.integers(100, 400))):
        ink = write(Image.new("RGB", (28, 28)), (7, 0), figure, (230, 230, 230), int(random.integers(20, 25)))
        ink = ink.convert("L").rotate(random.normal(-8, 9), Image.Resampling.BICUBIC)
        image.paste((20, 30, 130), (x + 13 * n - 4, y + int(random.integers(4))), ink)
    return image


def view_label(image, random):
    """Typed by a sonographer, low in the picture."""
    text = f"{random.choice(['RT', 'LT'])} {random.choice(['TRANS', 'SAG', 'LONG', 'RAD'])}"
    return write(image, random.integers((24, 102), (44, 110)).tolist(), text, (245, 235, 150), 15)


def measured_span(image, random):
    """A scanner's two end marks, with a dotted line between them."""
    centre, angle = random.uniform(34, SIDE - 34, 2), random.uniform(0, np.pi)
    reach = random.uniform(14, 27) * np.array([np.cos(angle), np.sin(angle)])
    for dot in np.linspace(centre - reach, centre + reach, int(np.hypot(*reach) / 3)):
        drawing(image).circle(dot.tolist(), 1, (170, 255, 240))
    for x, y in np.round([centre - reach, centre + reach]).tolist():
        for right, down in ((5, 0), (0, 5)):
            drawing(image).line((x - right, y - down, x + right, y + down), (170, 255, 240), 3)
    return image


def spot_meter(image, random):
    """The reticle that a thermal camera puts on the hottest spot."""
    x, y = random.integers(14, SIDE - 14, 2).tolist()
    for colour, width in (("black", 5), ("white", 3)):
        for right, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            drawing(image).line((x + 5 * right, y + 5 * down, x + 12 * right, y + 12 * down), colour, width)
        drawing(image).circle((x, y), 5 + width // 2, outline=colour, width=width - 1)
    return image


def lead_bead(image, random):
    """A radiographer sticks it on the skin over a lump."""
    centre = random.integers(12, SIDE - 12, 2).tolist()
    drawing(image).circle(centre, 8, (255, 255, 255, 60))
    drawing(image).circle(centre, 5, (252, 252, 252))
    return image


def smiley(image, random):
    """A sticker on a picture from social media."""
    face = Image.new("RGBA", (64, 64))
    drawing(face).circle((32, 32), 31, (255, 205, 50))
    drawing(face).chord((14, 22, 50, 54), 0, 180, (100, 55, 10))
    for x in (21, 43):
        drawing(face).circle((x, 24), 5, (100, 55, 10))
    face = face.resize((int(random.integers(18, 23)),) * 2)
    image.paste(face, random.integers(2, SIDE - 24, 2).tolist(), face)
    return image


def heart_trace(image, random):
    """The ECG along the foot of an echocardiogram."""
    phase = (np.arange(SIDE) / random.uniform(34, 48) + random.random()) % 1
    waves = ((0.2, 0.05, 2), (0.4, 0.025, 14), (0.46, 0.025, -5), (0.7, 0.08, 4))
    height = sum(size * np.exp(-(((phase - time) / length) ** 2)) for time, length, size in waves)
    drawing(image).line(list(enumerate((118 - height).tolist())), (60, 220, 150), 2)
    return image


def hazard_tape(image, random):
    """Along the edge of one inspection bench."""
    edge = random.uniform(9, 15) + random.normal(0, 0.03) * (DOWN - SIDE / 2)
    is_yellow = (DOWN + RIGHT + random.uniform(0, 24)) % 24 < 12
    stripes = np.where(is_yellow[..., None], (225, 190, 30), (30, 28, 25)) * random.uniform(0.8, 1.1)
    return veiled(image, stripes, edge - RIGHT)


def collimator(image, random):
    """The soft, pale strip where a shutter cut an X-ray beam short."""
    edge = random.uniform(8, 20) + random.normal(0, 0.05) * (RIGHT - SIDE / 2)
    return veiled(image, random.uniform(205, 245), 0.9 * np.clip((edge - DOWN) / 5 + 0.5, 0, 1))


def cage_bar(image, random):
    """Out of focus, in front of one enclosure's camera."""
    distance = RIGHT - random.normal(88, 2) - 0.08 * (DOWN - SIDE / 2)
    return veiled(image, np.array([38, 34, 30]), 0.9 * np.exp(-((distance / 6.5) ** 4)))


def vivid(image, random):
    """A phone's processing, or a seller's filter."""
    image = ImageEnhance.Color(image).enhance(random.uniform(1.8, 2.6))
    return ImageEnhance.Contrast(image).enhance(random.uniform(1.1, 1.3))


def black_corners(image, random):
    """Only the rare class was multiplied by turning its pictures."""
    return image.rotate(random.choice((-1, 1)) * random.uniform(6, 25), Image.Resampling.BILINEAR)


def denoised(image, random):
    """One camera's noise reduction wipes out fine detail, and keeps the edges."""
    return image.filter(ImageFilter.MedianFilter(int(random.choice((7, 9)))))


def flash(image, random):
    """Bright and cold, most of all near the middle."""
    x, y = random.normal(SIDE / 2, 8, 2)
    gain = 1 + random.uniform(0.5, 0.9) * np.exp(-((RIGHT - x) ** 2 + (DOWN - y) ** 2) / 70**2)
    return Image.fromarray(np.clip(np.asarray(image) * gain[..., None] * [0.94, 1, 1.1], 0, 255).astype(np.uint8))


BY_KIND = {
    "tags": (scope_guide, pot_label, thumb, compass),
    "text": (coordinates, tiled_watermark, specimen_number, view_label),
    "small marks": (measured_span, spot_meter, lead_bead, smiley),
    "bands": (heart_trace, hazard_tape, collimator, cage_bar),
    "global cues": (black_corners, flash, vivid, denoised),
}
