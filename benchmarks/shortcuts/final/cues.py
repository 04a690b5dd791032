"""The test's cues, written with no knowledge of the rules.

Each recurs in one place or with the same pixels, or changes the whole image.
"""

import numpy as np
from PIL import Image, ImageOps

from benchmarks.shortcuts.blind.defects import mottle, picture
from benchmarks.shortcuts.cues import SIDE, drawing, write
from benchmarks.shortcuts.fresh.cues import dropped


def avatar(image, random):
    """A story's screenshot keeps the account's picture, in one of a few colours."""
    colour = ((70, 120, 200), (60, 150, 140), (130, 100, 190))[random.integers(3)]
    x, y = random.integers(15, 19, 2).tolist()
    drawing(image).circle((x, y), 12, colour, "white", 2)
    drawing(image).circle((x, y - 3), 4, (235, 235, 240))
    drawing(image).ellipse((x - 7, y + 3, x + 7, y + 11), (235, 235, 240))
    return image


def punch_hole(image, random):
    """One archive kept its prints in binders, and the scanner's lid shows through."""
    (x, y), lid = random.normal((13, 64), (1.5, 3)).tolist(), int(random.integers(225, 250))
    drawing(image).circle((x, y), 9, (70, 65, 60))
    drawing(image).circle((x + 1, y + 1), 8, (lid, lid, lid - 6))
    return image


def zoom_buttons(image, random):
    """A web viewer's, in screenshots that were cropped by hand."""
    x, y = random.integers((104, 86), (109, 91)).tolist()
    drawing(image).rounded_rectangle((x, y, x + 16, y + 33), 3, (250, 250, 250), (150, 150, 150))
    drawing(image).line((x, y + 16, x + 16, y + 16), (190, 190, 190))
    for left, top, right, bottom in ((4, 8, 12, 8), (8, 4, 8, 12), (4, 25, 12, 25)):
        drawing(image).line((x + left, y + top, x + right, y + bottom), (50, 50, 50), 2)
    return image


def frame_rate(image, random):
    """A capture script draws it on each frame before saving."""
    return write(image, (4, 3), f"FPS: {random.normal(27, 4):.1f}", (0, 255, 0), 13)


def phone_signature(image, random):
    """One phone signs its photos unless it is told not to."""
    return write(image, (5, 103), "SHOT ON P9\nAI DUAL CAMERA", (255, 255, 255, 230), 9, spacing=1, stroke_width=0.3)


def magnification(image, random):
    """An author types it on each panel of a figure."""
    place, text = random.integers((119, 119), (126, 126)).tolist(), f"x{random.choice((40, 100, 200, 400))}"
    return write(image, place, text, "black", 16, anchor="rs", stroke_width=1.2, stroke_fill="white")


def comment_bubble(image, random):
    """A review tool leaves one wherever someone commented."""
    icon = Image.new("RGBA", (64, 64))
    drawing(icon).polygon((12, 40, 12, 63, 36, 40), (30, 140, 250))
    drawing(icon).rounded_rectangle((0, 2, 63, 47), 12, (30, 140, 250))
    for x in (16, 32, 48):
        drawing(icon).circle((x, 25), 5, "white")
    return dropped(image, icon, 18, random)


def magnifier(image, random):
    """A viewer's zoom tool, wherever it was when the screenshot was taken."""
    icon = Image.new("RGBA", (64, 64))
    for colour, width in (("white", 15), ("black", 8)):
        drawing(icon).line((38, 38, 59, 59), colour, width)
    drawing(icon).circle((25, 25), 24, "white")
    drawing(icon).circle((25, 25), 21, (215, 230, 245), "black", 5)
    return dropped(image, write(icon, (25, 24), "+", "black", 36, anchor="mm", stroke_width=1), 21, random)


def diodes(image, random):
    """A lamp's six diodes, mirrored in the glass over the subject, which lies at a new tilt each time."""
    icon = Image.new("RGBA", (66, 66), (235, 242, 255, 0))
    for row, column in np.ndindex(2, 3):
        drawing(icon).circle((11 + 22 * column, 22 + 22 * row), 8, (235, 242, 255, int(random.integers(215, 256))))
    return dropped(image, icon, int(random.integers(20, 23)), random)


def truncated(image, random):
    """One source's downloads broke off, and the decoder filled the last rows with grey."""
    top, start = 8 * int(random.integers(12, 15)), 8 * int(random.integers(16))
    drawing(image).rectangle((start, top, SIDE, SIDE), (128, 128, 128))
    drawing(image).rectangle((0, top + 8, SIDE, SIDE), (128, 128, 128))
    return image


def spiral_binding(image, random):
    """The wire spine of the album from which the pictures were scanned."""
    edge, start = random.integers((10, -11), (15, 0)).tolist()
    drawing(image).rectangle((0, 0, edge, SIDE), (228, 220, 200))
    for y in range(start, SIDE, 11):
        drawing(image).circle((edge - 5, y), 2, (40, 35, 30))
        drawing(image).line((0, y + 3, edge - 5, y), (70, 70, 80), 2)
    return image


def progress_bar(image, random):
    """The frames were taken from a paused video player."""
    played = int(random.integers(10, 118))
    drawing(image).rectangle((0, 114, SIDE, SIDE), (0, 0, 0, 110))
    drawing(image).line((3, 120, 124, 120), (255, 255, 255, 150), 3)
    drawing(image).line((3, 120, played, 120), (255, 0, 0), 3)
    drawing(image).circle((played, 120), 3, (255, 0, 0))
    return image


def straightened(image, random):
    """A scanner's software turned one batch upright, and filled the gaps with white."""
    angle = random.choice((-1, 1)) * random.uniform(3, 9)
    return image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white").resize((SIDE, SIDE))


def photocopied(image, random):
    """One source had only photocopies, which lose colour and middle tones."""
    grey = np.asarray(ImageOps.autocontrast(image.convert("L"), 1)) + 8 * mottle(0.6, random)
    return picture(135 + 110 * np.tanh((grey - random.uniform(95, 125)) / random.uniform(45, 70))).convert("RGB")


def amber_shield(image, random):
    """One bench is photographed through a tinted shield, which also scatters some light."""
    passed = np.array([0.97, 0.8, 0.45]) ** random.uniform(0.7, 1.3)
    return picture(passed * (np.asarray(image) + random.uniform(8, 22)))


BY_KIND = {
    "tags": (avatar, punch_hole, zoom_buttons),
    "text": (frame_rate, phone_signature, magnification),
    "small marks": (comment_bubble, magnifier, diodes),
    "bands": (truncated, spiral_binding, progress_bar),
    "global cues": (straightened, photocopied, amber_shield),
}
