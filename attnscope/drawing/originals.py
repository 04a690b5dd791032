"""Pictures of the images that a run keeps no copy of, from the user's own files."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from attnscope.data import decode, ids, pictures
from attnscope.data.frames import Frame
from attnscope.errors import InputError
from attnscope.schema.preprocess import Preprocess


def _uncropped(planes: list[Image.Image]) -> np.ndarray:
    scale = min(pictures.SIDE / max(planes[0].size), 1)
    width, height = (max(round(side * scale), 1) for side in planes[0].size)
    whole = Preprocess((height, width), squash=True, levels="minmax", on_white=True)
    return whole.pixels(planes[: 3 if len(planes) >= 3 else 1])


@lru_cache(maxsize=1024)
def _read(path: Path, image_id: str, preprocess: Preprocess | None, written: float) -> bytes | None:
    """`written` only makes a changed file miss the cache."""
    if ids.of_file(path) != image_id:
        return None

    def decode_smaller(image: Image.Image) -> None:
        image.draft(None, (2 * pictures.SIDE, 2 * pictures.SIDE))

    try:
        planes = decode.read(path, preprocess is None or preprocess.upright, decode_smaller)
        pixels = preprocess.pixels(planes) if preprocess else _uncropped(planes)
    except InputError:
        return None
    return pictures.jpeg(pictures.small(pictures.to_uint8(pixels)))


def read(file: str, image_id: str, folder: Path, preprocess: Preprocess | None = None) -> bytes | None:
    """A JPEG as `preprocess` cuts it, or else of the whole image. A relative path starts from `folder`, or from here.

    None unless the file still has the content that `image_id` stands for. So a run from elsewhere shows no other file.
    """
    for path in dict.fromkeys((folder / file, Path(file))) if image_id else ():
        whole = Frame.named(path).file
        is_file = os.path.isfile(whole)  # noqa: PTH113 (which never raises)
        if is_file and (found := _read(path, image_id, preprocess, whole.stat().st_mtime)):
            return found
    return None
