"""The contact sheet: images above their maps. Pillow draws it, since a Matplotlib figure takes a second longer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from attnscope.drawing import captions, overlays, series
from attnscope.drawing.names import shortened
from attnscope.schema.capture import Capture

TILE, GAP, COLUMNS = 176, 8, 8
CAPTION, LEFT, RIGHT = 34, 26, 100
"""The room above the bare images, and on either side."""
BAR_WIDTH, BAR_HEIGHT = 16, 300
LONGEST_NAME = 16
FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size)


def _shortened(line: str) -> str:
    """To a tile's width."""
    lines = (line, *(f"{line[:end]}…" for end in range(min(len(line), TILE // 3), -1, -1)))
    return next(short for short in lines if _font(12).getlength(short) <= TILE)


def _captions(capture: Capture, rows: Sequence[int]) -> list[str]:
    """In which the classes can be told apart. One whose letters the font lacks goes by its number."""
    task, font = capture.info.task.with_known_names(), FT2Font(str(FONT))
    names = [
        name if all(font.get_char_index(ord(letter)) for letter in name) else f"class {number}"
        for number, name in enumerate(task.classes)
    ]
    task = replace(task, classes=shortened(names, LONGEST_NAME))
    groups = (bytes(capture.arrays["groups"][row]).decode(errors="replace") for row in rows)
    pairs = (captions.truth_and_answer(capture, task, row, name) for row, name in zip(rows, groups, strict=True))
    return ["\n".join(_shortened(line.replace("\n", " ")) for line in pair if line) for pair in pairs]


def _write_upwards(sheet: Image.Image, text: str, x: int, y: int) -> None:
    """Centred on that point."""
    label = Image.new("L", (round(_font(14).getlength(text)) + 2, 20))
    ImageDraw.Draw(label).text((1, 10), text, 255, _font(14), "lm")
    sheet.paste("black", (x - 10, y - label.width // 2), label.rotate(90, expand=True))


def _draw_scale(sheet: Image.Image) -> None:
    height = min(BAR_HEIGHT, sheet.height - 2 * CAPTION)
    left, top = sheet.width - RIGHT + GAP, (sheet.height - height) // 2
    sheet.paste(Image.fromarray(overlays.palette()[::-1, None]).resize((BAR_WIDTH, height)), (left, top))
    for tick, y in zip(overlays.TICKS, np.linspace(top + height, top, len(overlays.TICKS)), strict=True):
        ImageDraw.Draw(sheet).text((left + BAR_WIDTH + 4, y), f"{tick}×", "black", _font(14), "lm")
    _write_upwards(sheet, overlays.SCALE_LABEL, sheet.width - 18, sheet.height // 2)


def draw(capture: Capture, rows: Sequence[int] | None = None, methods: Sequence[str] | None = None) -> Image.Image:
    """By default of some images of each class, with all maps."""
    shown = [None, *(capture.maps if methods is None else methods)]
    chosen = list(series.examples(capture, 16 if len(shown) <= 2 else 8) if rows is None else rows)
    tiles = [overlays.draw(capture, chosen, method, TILE) for method in shown]
    columns, line_height = min(len(chosen), COLUMNS), max(tile.height for tile in tiles[0]) + GAP
    band_height = CAPTION + len(shown) * line_height
    size = LEFT + columns * (TILE + GAP) + RIGHT, max(-(-len(chosen) // columns) * band_height, CAPTION + TILE)
    pen = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    for number, caption in enumerate(_captions(capture, chosen)):
        band, column = divmod(number, columns)
        middle, top = LEFT + column * (TILE + GAP) + TILE // 2, band * band_height + CAPTION
        pen.text((middle, top - 3), caption, "black", _font(12), "md", spacing=2, align="center")
        for line, method in enumerate(shown):
            tile = tiles[line][number]
            sheet.paste(tile, (middle - tile.width // 2, top + line * line_height))
            if method and column == 0:
                _write_upwards(sheet, method, LEFT // 2, top + line * line_height + tile.height // 2)
    _draw_scale(sheet)
    return sheet
