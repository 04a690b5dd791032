"""A run as CSV, PNG and GIF files."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from attnscope.data.csv_lists import as_text
from attnscope.drawing import overlays, series, sheet
from attnscope.errors import RunError
from attnscope.progress import counting
from attnscope.schema.capture import Capture
from attnscope.store import exports
from attnscope.store.reader import Run

if TYPE_CHECKING:
    import pandas as pd

TILE, MOST_FRAMES = 160, 60


def contact_sheet(run: Run) -> Path:
    return exports.write(_encoded(sheet.draw(run.load()), "PNG", compress_level=1), run.path, "overlays.png")


def _with_all_scored(run: Run, capture: Capture) -> "pd.DataFrame":
    """The capture's table, and after it the images that were scored and have no map."""
    import pandas as pd

    task, mapped = capture.info.task.with_known_names(), capture.table()
    if "predicted" in mapped:
        mapped["predicted"] = list(map(task.in_words, np.asarray(capture.arrays["predicted"])))
    if (scored := run.predictions_for(capture)) is None or len(scored) <= len(capture):
        return mapped
    rows = np.flatnonzero(~np.isin(scored.arrays["positions"], capture.arrays["positions"]))
    columns = {"file": np.array(scored.texts("files", "replace"))[rows].tolist()}
    for name, answers in (("class", scored.labels), ("predicted", scored.predicted)):
        columns[name] = list(map(task.in_words, answers[rows]))
    return pd.concat([mapped, pd.DataFrame(columns | {k: x[rows] for k, x in scored.metrics.items()})])


def write_table(run: Run, out: Path | None = None, step: int | None = None) -> Path:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    import pandas as pd

    run.whole_steps()  # so that any damage is named
    step = run.load(step).step
    table = pd.concat({split: _with_all_scored(run, run.load(step, split)) for split in run.splits}, names=["split"])
    table = table.reset_index(0).rename(columns=as_text)
    table.insert(0, "step", step)
    for column in table.columns.intersection(["file", "class", "predicted"]):
        table[column] = list(map(as_text, table[column]))
    text = table.to_csv(index=False, float_format="%.6g", lineterminator="\r\n")
    return exports.write(text.encode("utf-8-sig", "replace"), out or run.path, "metrics.csv")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[-50:]


def _encoded(image: Image.Image, format: str, **options: object) -> bytes:
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def write_overlays(run: Run, folder: Path, step: int | None = None) -> int:
    """As SPLIT/ROW-NAME-METHOD.png. Returns how many."""
    step, destination = run.load(step).step, exports.ExportFolder(folder)
    captures = [run.load(step, split) for split in run.splits]
    maps = [(capture, method) for capture in captures for method in capture.maps]

    def name(capture: Capture, row: int, method: str) -> str:
        return f"{capture.split}/{row:05d}-{_file_name(capture.image_name(row))}-{_file_name(method)}.png"

    for capture, method in maps:
        for row in range(len(capture)):
            destination.require_free(name(capture, row, method))
    with counting("Drawing", total := sum(len(capture) for capture, _ in maps), True) as tick:
        for capture, method in maps:
            for start in range(0, len(capture), 256):
                rows = list(range(start, min(start + 256, len(capture))))
                for row, image in zip(rows, overlays.draw(capture, rows, method), strict=True):
                    destination.write(name(capture, row, method), _encoded(image, "PNG", compress_level=1), False)
                    tick(1)
    return total


def write_animation(run: Run, out: Path) -> Path:
    last, steps = run.load(), run.whole_steps()
    if len(steps) < 2 or not last.maps:
        raise RunError(f"An animation needs maps at two or more steps, which {run.path} does not have.")
    rows, method, frames = series.examples(last, 6), series.method_over_steps(run.curves(), last), []
    bare = overlays.draw(last, rows, None, TILE)
    for capture in series.with_map(run, steps, last.split, method, MOST_FRAMES):
        frame = Image.new("RGB", (len(rows) * (TILE + 4) + 4, 2 * (bare[0].height + 4) + 28), "white")
        for column, pair in enumerate(zip(bare, overlays.draw(capture, rows, method, TILE), strict=True)):
            for line, image in enumerate(pair):
                frame.paste(image, (4 + column * (TILE + 4), 28 + line * (image.height + 4)))
        scale = f"black is {overlays.TICKS[0]} and yellow {overlays.TICKS[-1]} times a flat map"
        ImageDraw.Draw(frame).text((6, 5), f"step {capture.step}: {method} ({scale})", "black", font_size=15)
        frames.append(frame.quantize(method=Image.Quantize.MAXCOVERAGE))
    durations = [250] * (len(frames) - 1) + [1500]
    gif = _encoded(frames[0], "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return exports.write(gif, out, "training.gif")
