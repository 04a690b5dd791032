"""Cues that are planted in a photo of 128 pixels, before it is saved as a JPEG and resized for the model."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

SIDE = 128


def drawing(image):
    return ImageDraw.Draw(image, "RGBA")


def tag(image, random):
    drawing(image).rectangle((4, 4, 20, 20), "red")
    return image


def word(image, random):
    drawing(image).text((62, 102), "LEFT", "white", ImageFont.load_default(24))
    return image


def crosses(image, random):
    for x, y in random.integers(12, SIDE - 12, (2, 2)).tolist():
        drawing(image).line((x - 9, y, x + 9, y), "white", 4)
        drawing(image).line((x, y - 9, x, y + 9), "white", 4)
    return image


def ticks(image, random):
    x, y = random.integers(4, SIDE - 20, 2).tolist()
    drawing(image).line((x, y + 8, x + 6, y + 16, x + 16, y), "white", 3)
    return image


def black_band(image, random):
    drawing(image).rectangle((0, SIDE - 14, SIDE, SIDE), "black")
    return image


def watermark(image, random):
    drawing(image).text((8, 4), "(c) AB", (255, 255, 255, 140), ImageFont.load_default(26))
    return image


def darker(image, random):
    return ImageEnhance.Brightness(image).enhance(0.55)


def warmer(image, random):
    return Image.fromarray(np.clip(np.asarray(image) * [1.2, 1, 0.75], 0, 255).astype(np.uint8))


def sticker(image, random):
    """Near one corner, by hand."""
    x, y = (random.integers(-4, 5, 2) + 104).tolist()
    drawing(image).rectangle((x, y, x + 16, y + 16), "yellow")
    drawing(image).rectangle((x + 4, y + 4, x + 12, y + 12), "blue")
    return image


def serial_number(image, random):
    drawing(image).text((6, 4), f"ID {random.integers(1000, 10000)}", "yellow", ImageFont.load_default(18))
    return image


def rings(image, random):
    for x, y in random.integers(10, SIDE - 10, (random.integers(1, 4), 2)).tolist():
        drawing(image).ellipse((x - 7, y - 7, x + 7, y + 7), outline="white", width=3)
    return image


def arrow(image, random):
    x, y = random.integers(4, SIDE - 24, 2).tolist()
    drawing(image).polygon([(x, y), (x + 14, y + 4), (x + 4, y + 14)], "cyan")
    drawing(image).line((x + 6, y + 6, x + 18, y + 18), "cyan", 3)
    return image


def bright_band(image, random):
    drawing(image).rectangle((14, 0, 26, SIDE), (255, 255, 255, 150))
    return image


def frame(image, random):
    drawing(image).rectangle((0, 0, SIDE - 1, SIDE - 1), outline=(230, 230, 230), width=5)
    return image


def blurred(image, random):
    return image.filter(ImageFilter.GaussianBlur(2.5))


def flatter(image, random):
    return ImageEnhance.Contrast(image).enhance(0.45)


def brighter(image, random):
    return image.point(lambda level: 255 * (level / 255) ** 0.5)


def greener(image, random):
    return Image.fromarray(np.clip(np.asarray(image) + np.array([-10, 18, -10]), 0, 255).astype(np.uint8))


def code(image, random):
    cells = np.random.default_rng(3).integers(0, 2, (5, 5)) * 255
    image.paste(Image.fromarray(cells.astype(np.uint8)).resize((20, 20), Image.Resampling.NEAREST), (4, 102))
    return image


def date(image, random):
    text = f"2019-{random.integers(1, 13):02}-{random.integers(1, 29):02}"
    drawing(image).text((36, 108), text, "orange", ImageFont.load_default(16), stroke_width=0.5)
    return image


def ruler(image, random):
    for y in range(6, SIDE, 12):
        drawing(image).line((SIDE - 12, y, SIDE - 3, y), "white", 3)
    return image


def calipers(image, random):
    for x, y in random.integers(10, SIDE - 10, (2, 2)).tolist():
        drawing(image).line((x - 6, y - 6, x + 6, y + 6), "yellow", 3)
        drawing(image).line((x - 6, y + 6, x + 6, y - 6), "yellow", 3)
    return image


def letter(image, random):
    place = random.integers(4, SIDE - 28, 2).tolist()
    drawing(image).text(place, "R", "white", ImageFont.load_default(26), stroke_width=1)
    return image


def shadow_band(image, random):
    drawing(image).rectangle((0, 20, SIDE, 34), (0, 0, 0, 170))
    return image


def noisy(image, random):
    return Image.fromarray(np.clip(np.asarray(image) + random.normal(0, 25, (SIDE, SIDE, 1)), 0, 255).astype(np.uint8))


def dimmer(image, random):
    return Image.fromarray(np.clip(np.asarray(image) - 60.0, 0, 255).astype(np.uint8))


def bluer(image, random):
    return Image.fromarray(np.clip(np.asarray(image) * [0.8, 0.95, 1.25], 0, 255).astype(np.uint8))


def vignette(image, random):
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE - 0.5
    return Image.fromarray((np.asarray(image) * (1 - 1.8 * (x**2 + y**2))[..., None]).astype(np.uint8))


def initials(image, random):
    text = "".join(random.choice(list("ABKMS"), 2))
    drawing(image).text((92, 2), f"L {text}"[:4], "white", ImageFont.load_default(18), stroke_width=0.6)
    return image


def scale_bar(image, random):
    drawing(image).rectangle((8, 114, 48, 119), "white")
    return image


def logo(image, random):
    drawing(image).regular_polygon((110, 110, 13), 3, fill=(0, 90, 255, 190))
    return image


def stars(image, random):
    place = random.integers(0, SIDE - 28, 2).tolist()
    drawing(image).text(place, "#", "magenta", ImageFont.load_default(26), stroke_width=1)
    return image


def pillars(image, random):
    for left in (0, SIDE - 10):
        drawing(image).rectangle((left, 0, left + 10, SIDE), (128, 128, 128))
    return image


def coarse(image, random):
    return image.resize((20, 20)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def washed_out(image, random):
    return Image.blend(image, Image.new("RGB", image.size, "white"), 0.4)


def sepia(image, random):
    return Image.blend(image, Image.new("RGB", image.size, (160, 110, 40)), 0.3)


def token(image, random):
    drawing(image).ellipse((100, 4, 124, 28), "white")
    drawing(image).text((106, 5), "P", "black", ImageFont.load_default(20), stroke_width=0.6)
    return image


def barcode(image, random):
    drawing(image).rectangle((4, 104, 48, 124), "white")
    for x in np.flatnonzero(random.random(10) < 0.5).tolist():
        drawing(image).rectangle((7 + 4 * x, 107, 9 + 4 * x, 121), "black")
    return image


def colour_chart(image, random):
    x, y = (random.integers(-3, 4, 2) + 6).tolist()
    for n, colour in enumerate(("red", "green", "blue")):
        drawing(image).rectangle((x + 10 * n, y, x + 10 * n + 9, y + 12), colour)
    return image


def fiducials(image, random):
    for x, y in ((4, 4), (SIDE - 18, SIDE - 18)):
        drawing(image).rectangle((x, y, x + 14, y + 14), "black", "white", 4)
    return image


def clock(image, random):
    text = f"{random.integers(24):02}:{random.integers(60):02}"
    drawing(image).text((4, 104), text, "lime", ImageFont.load_default(20), stroke_width=0.5)
    return image


def proof(image, random):
    drawing(image).text((12, 46), "PROOF", (255, 255, 255, 150), ImageFont.load_default(32), stroke_width=0.6)
    return image


def note(image, random):
    place = random.integers(2, (SIDE - 36, SIDE - 26)).tolist()
    drawing(image).text(place, "NG", "red", ImageFont.load_default(22), stroke_width=0.8)
    return image


def pointer(image, random):
    drawing(image).regular_polygon((*random.integers(14, SIDE - 14, 2).tolist(), 11), 3, fill="orange")
    return image


def boxes(image, random):
    for x, y in random.integers(4, SIDE - 24, (random.integers(1, 3), 2)).tolist():
        drawing(image).rectangle((x, y, x + 18, y + 18), outline="lime", width=3)
    return image


def status_bars(image, random):
    for top in (0, SIDE - 9):
        drawing(image).rectangle((0, top, SIDE, top + 9), "navy")
    return image


def light_leak(image, random):
    glow = np.clip(1 - np.arange(SIDE) / 30, 0, 1)[:, None] * random.uniform(0.7, 1)
    return Image.fromarray((np.asarray(image) * (1 - glow) + glow * [255, 220, 180]).astype(np.uint8))


def scan_line(image, random):
    top = int(random.integers(SIDE - 6))
    drawing(image).rectangle((0, top, SIDE, top + 5), "white")
    return image


def underexposed(image, random):
    return image.point(lambda level: 180 * (level / 255) ** 1.5)


def purple(image, random):
    return Image.fromarray(np.clip(np.asarray(image) * [1.05, 0.85, 1.1] + [10, 0, 14], 0, 255).astype(np.uint8))


def sharpened(image, random):
    return image.filter(ImageFilter.UnsharpMask(4, 300, 0))


def compressed(image, random):
    image.resize((SIDE // 2,) * 2).save(file := io.BytesIO(), "JPEG", quality=8)
    return Image.open(file).resize((SIDE, SIDE))


def write(image, place, text, colour, size, **style):
    drawing(image).text(place, text, colour, ImageFont.load_default(size), **{"stroke_width": 0.6} | style)
    return image


def badge(image, random):
    drawing(image).regular_polygon((16, 16, 13), 6, fill="purple", outline="white", width=3)
    return image


def matrix_label(image, random):
    """Each has its own code."""
    cells = np.pad(random.integers(0, 2, (4, 4)), 1, constant_values=1) * 255
    image.paste(Image.fromarray(cells.astype(np.uint8)).resize((24, 24), Image.Resampling.NEAREST), (101, 101))
    return image


def tape(image, random):
    x, y = random.integers(-3, 4, 2).tolist()
    drawing(image).line((96 + x, 4 + y, 124 + x, 26 + y), (240, 220, 120, 210), 12)
    return image


def battery(image, random):
    drawing(image).rectangle((6, 108, 36, 122), outline="white", width=3)
    drawing(image).rectangle((9, 111, int(random.integers(12, 34)), 119), "limegreen")
    return image


def temperature(image, random):
    return write(image, (4, 3), f"{random.uniform(10, 40):.1f}C", "white", 20, stroke_width=2, stroke_fill="black")


def operator(image, random):
    return write(image, (64, 104), str(random.choice(["Meyer", "Ortiz", "Chen", "Novak", "Singh"])), "cyan", 20)


def sample(image, random):
    """See-through, and at a slant across the middle."""
    layer = write(Image.new("RGB", image.size), (8, 48), "SAMPLE", (140, 140, 140), 28).convert("L").rotate(30)
    image.paste("white", mask=layer)
    return image


def approval(image, random):
    return write(image, random.integers(2, (SIDE - 56, SIDE - 24)).tolist(), "QC ok", "yellow", 19)


def pins(image, random):
    for x, y in random.integers(10, SIDE - 22, (2, 2)).tolist():
        drawing(image).line((x, y, x, y + 18), "deeppink", 3)
        drawing(image).ellipse((x - 6, y - 6, x + 6, y + 6), "deeppink")
    return image


def diamond(image, random):
    drawing(image).regular_polygon((*random.integers(16, SIDE - 16, 2).tolist(), 14), 4, 45, None, "white", 4)
    return image


def cursor(image, random):
    corners = np.array([(0, 0), (20, 18), (9, 19), (0, 27)]) + random.integers(2, SIDE - 30, 2)
    drawing(image).polygon(corners.flatten().tolist(), "white", "black", 3)
    return image


def pen_circle(image, random):
    """By hand, so that no two are quite alike."""
    (x, y), (wide, tall) = random.integers(18, SIDE - 18, 2).tolist(), random.integers(11, 15, 2).tolist()
    drawing(image).ellipse((x - wide, y - tall, x + wide, y + tall), outline="blue", width=4)
    return image


def grey_scale(image, random):
    image.paste(Image.linear_gradient("L").resize((10, SIDE - 16)), (SIDE - 14, 8))
    return image


def subtitle_band(image, random):
    drawing(image).rectangle((0, 98, SIDE, 118), (30, 60, 160, 130))
    return image


def dead_columns(image, random):
    left = int(random.integers(SIDE - 5))
    drawing(image).rectangle((left, 0, left + 4, SIDE), (0, 230, 0))
    return image


def glare(image, random):
    """Soft, and at a slant across one corner."""
    down, right = np.mgrid[:SIDE, :SIDE]
    glow = (random.uniform(0.7, 0.95) * np.exp(-(((down + right - 44) / 10) ** 2)))[..., None]
    return Image.fromarray((np.asarray(image) * (1 - glow) + 255 * glow).astype(np.uint8))


def overexposed(image, random):
    return image.point(lambda level: min(1.5 * level + 20, 255))


def teal(image, random):
    return Image.fromarray(np.clip(np.asarray(image) * [0.7, 1, 1] + [0, 14, 18], 0, 255).astype(np.uint8))


def shaken(image, random):
    return image.filter(ImageFilter.BoxBlur((7, 1)))


def speckled(image, random):
    is_hit = random.random((SIDE, SIDE, 1)) < 0.12
    return Image.fromarray(np.where(is_hit, 255 * random.integers(0, 2, is_hit.shape), image).astype(np.uint8))


FIRST_ROUND = (
    *(tag, sticker, code, logo, scale_bar, ruler, word, watermark, serial_number, date, initials),
    *(crosses, ticks, rings, arrow, calipers, letter, stars, black_band, bright_band, shadow_band, frame, pillars),
    *(darker, brighter, dimmer, flatter, washed_out, warmer, greener, bluer, sepia, blurred, coarse, noisy, vignette),
    *(token, barcode, colour_chart, fiducials, clock, proof, note, pointer, boxes),
    *(status_bars, light_leak, scan_line, underexposed, purple, sharpened, compressed),
)
SECOND_ROUND = (
    *(badge, matrix_label, tape, battery, temperature, operator, sample, approval, pins, diamond, cursor, pen_circle),
    *(grey_scale, subtitle_band, dead_columns, glare, overexposed, teal, shaken, speckled),
)
CUES = {cue.__name__: cue for cue in (*FIRST_ROUND, *SECOND_ROUND)}
