"""A spent test's cues, written with no knowledge of the rules.

Each recurs in one place or with the same pixels, or changes the whole image.
"""

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from benchmarks.shortcuts.blind.cues import veiled
from benchmarks.shortcuts.cues import SIDE, drawing, write
from benchmarks.shortcuts.held_out_cues import DOWN, RIGHT


def ribbon(image, random):
    """A shop puts it across one corner of its offers."""
    drawing(image).polygon((92, 0, 110, 0, SIDE, 18, SIDE, 36), (215, 35, 70))
    drawing(image).line((106, 5, 123, 22), (255, 225, 230), 2)
    return image


def histogram(image, random):
    """A camera's live view plots the picture's own tones in a panel."""
    counts = np.array(image.convert("L").histogram()).reshape(32, 8).sum(1)
    drawing(image).rectangle((90, 100, 125, 123), (0, 0, 0, 160), (200, 200, 200))
    for x, height in enumerate((19 * counts / counts.max()).tolist(), 92):
        drawing(image).line((x, 121, x, 121 - height), (240, 240, 240))
    return image


def boot(image, random):
    """The toe of a surveyor who points the camera at the ground."""
    (x, y), light = random.normal((36, 104), (5, 3)).tolist(), random.uniform(0.75, 1.2)
    sole, leather, lace = (tuple(int(light * n) for n in c) for c in ((35, 30, 28), (125, 80, 40), (205, 190, 150)))
    drawing(image).ellipse((x - 15, y, x + 15, y + 64), leather, sole, 3)
    drawing(image).line((x - 5, y + 14, x + 5, y + 17, x - 6, y + 21, x + 6, y + 25), lace, 2)
    return image


def price(image, random):
    """A seller types it on the photo."""
    place, text = random.integers((3, 2), (9, 8)).tolist(), f"${random.integers(5, 60)}.{random.choice(['99', '50'])}"
    return write(image, place, text, (255, 230, 40), 17)


def handle(image, random):
    """A video app's mark of the account, which hops between two places."""
    x, y = ((3, 52), (65, 106))[random.integers(2)]
    name = f"@{random.choice(['maria_k', 'joe.pics', 'lin204'])}"
    write(image, (x + 1, y + 1), name, (0, 0, 0, 130), 13)
    return write(image, (x, y), name, (255, 255, 255, 220), 13)


def slice_counter(image, random):
    """A viewer's count of series and slice, kept in its screenshots."""
    total = random.choice((96, 120, 240))
    text = f"Se: {random.integers(2, 8)}\nIm: {random.integers(1, total)}/{total}"
    return write(image, (125, 2), text, (255, 175, 70), 11, spacing=0, anchor="ra", align="right", stroke_width=0.3)


def dropped(image, icon, side, random):
    icon = icon.resize((side, side))
    image.paste(icon, random.integers(2, SIDE - side - 2, 2).tolist(), icon)
    return image


def hearts(image, random):
    """One or two likes drift over a live stream."""
    turn, icon = np.linspace(0, 2 * np.pi, 50), Image.new("RGBA", (64, 64))
    height = np.cos(np.outer(turn, (1, 2, 3, 4))) @ (13, -5, -2, -1)
    outline = np.stack([32 + 31 * np.sin(turn) ** 3, 27 - 2 * height], 1)
    drawing(icon).polygon(outline.ravel().tolist(), (250, 60, 110, int(random.integers(215, 256))))
    for _ in range(random.integers(1, 3)):
        dropped(image, icon, int(random.integers(15, 19)), random)
    return image


def warning_sign(image, random):
    """Inspection software puts it wherever its operator clicked."""
    icon = Image.new("RGBA", (64, 64))
    drawing(icon).polygon((32, 2, 63, 60, 1, 60), (255, 200, 20), (40, 30, 0), 3)
    return dropped(image, write(icon, (32, 40), "!", "black", 40, anchor="mm", stroke_width=2), 19, random)


def staple(image, random):
    """It holds a print to its record card, about level."""
    icon, shine = Image.new("RGBA", (66, 66)), int(random.integers(215, 256))
    drawing(icon).rounded_rectangle((1, 29, 65, 43), 6, (25, 25, 25, 210))
    drawing(icon).rounded_rectangle((5, 26, 61, 36), 4, (shine - 8, shine - 4, shine))
    return dropped(image, icon.rotate(random.normal(0, 6), Image.Resampling.BICUBIC), 24, random)


def scroll_bar(image, random):
    """At the edge of a carelessly cropped screenshot."""
    left, top = random.integers((117, 2), (122, 84)).tolist()
    drawing(image).rectangle((left, 0, SIDE, SIDE), (238, 238, 238))
    drawing(image).rounded_rectangle((left + 2, top, left + 9, top + random.integers(22, 42)), 3, (145, 145, 145))
    return image


def sprockets(image, random):
    """The perforated edge of a scanned film."""
    edge, start = random.integers((11, -17), (16, 0)).tolist()
    drawing(image).rectangle((0, 0, SIDE, edge), (45, 24, 14))
    for x in range(start, SIDE, 17):
        drawing(image).rounded_rectangle((x, edge - 11, x + 7, edge - 3), 2, (240, 235, 225))
    return image


def bonnet(image, random):
    """One survey car's own, at the foot of its camera's view."""
    depth = DOWN - random.normal(110, 1.5) - ((RIGHT - 60) / 22) ** 2
    gloss = random.uniform(20, 70) * np.exp(-(((depth - 4) / 3) ** 2) - ((RIGHT - random.uniform(0, SIDE)) / 45) ** 2)
    return veiled(image, np.array([45, 70, 120]) * random.uniform(0.7, 1.3) + gloss[..., None], depth / 1.5)


def padded(image, random):
    """One source's pictures were wide, and a script padded them to squares with grey."""
    height = round(SIDE / random.choice((5 / 4, 4 / 3, 3 / 2)))
    return ImageOps.pad(ImageOps.fit(image, (SIDE, height)), (SIDE, SIDE), color=(114, 114, 114))


def aged_print(image, random):
    """An archive's prints have lost their cyan dye first, and gone pale and red."""
    kept = 1 - random.uniform(0.7, 1.2) * np.array([0.3, 0.1, 0.13])
    return Image.fromarray((255 - (255 - np.asarray(image)) * kept).astype(np.uint8))


def greasy_lens(image, random):
    """A smear on one phone's lens makes light bleed into its surroundings."""
    glow = image.filter(ImageFilter.GaussianBlur(random.uniform(3, 7, 2).tolist()))
    return Image.blend(image, ImageChops.screen(glow, glow), random.uniform(0.45, 0.7))


BY_KIND = {
    "tags": (ribbon, histogram, boot),
    "text": (price, handle, slice_counter),
    "small marks": (hearts, warning_sign, staple),
    "bands": (scroll_bar, sprockets, bonnet),
    "global cues": (padded, aged_print, greasy_lens),
}
