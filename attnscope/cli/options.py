"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from attnscope.errors import InputError

Task = Annotated[str | None, Option(help="multiclass, binary, multilabel or regression. By default the labels tell.")]
Masks = Annotated[Path | None, Option(help="Masks named like the images, or Pascal VOC, COCO or YOLO annotations.")]
Splits = Annotated[str | None, Option(help="Which folders or values are which split: train=A,val=B; val; or none.")]
FileColumn = Annotated[str | None, Option(help="A CSV list's column of paths, by name or by number from 1.")]
LabelColumn = Annotated[str | None, Option(help="Its column of labels, or several with commas between them.")]
SplitColumn = Annotated[str | None, Option(help="Its column of splits, or none.")]
GroupColumn = Annotated[str | None, Option(help="Its column of patients, parts or batches, or none.")]


def numbers(text: str | None, flag: str, kind: type) -> tuple[Any, ...] | None:
    try:
        return None if text is None else tuple(kind(part) for part in text.replace("x", ",").split(","))
    except ValueError as error:
        raise InputError(f"{flag} takes numbers with commas between them, not '{text}'.") from error
