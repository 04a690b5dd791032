"""An image's id: a digest of its file's bytes or, where it has no file, of its pixels."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from attnscope.schema.manifest import Manifest, Sample

LENGTH = 24
FILES_PER_TASK = 64
MAX_BYTES = 1 << 30
"""Only this much of a file is read. No image within the limit on pixels is larger."""


def of_file(path: str | Path) -> str:
    """Empty for a file that cannot be read, which decoding then names."""
    digest = hashlib.sha256()
    try:
        with Path(path).open("rb") as file:
            while file.tell() < MAX_BYTES and (block := file.read(1 << 20)):
                digest.update(block)
    except OSError:
        return ""
    return digest.hexdigest()[:LENGTH]


def of_path(path: Path) -> str:
    """Of a file, or of the weights in a model's folder."""
    files = sorted(path.glob("*model*.*")) if path.is_dir() else [path]
    return hashlib.sha256("".join(map(of_file, files)).encode()).hexdigest()[:LENGTH]


def of_pixels(image: Image.Image | np.ndarray) -> str:
    values = np.ascontiguousarray(image)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(values.data)
    return digest.hexdigest()[:LENGTH]


def of_regions(manifest: Manifest) -> str:
    """One digest for all the masks and shapes, wherever their files lie."""
    regions = [x.region and replace(x.region, mask=x.region.mask and of_file(x.region.mask)) for x in manifest]
    return hashlib.sha256(repr(regions).encode()).hexdigest()[:LENGTH] if any(regions) else ""


def identified(manifest: Manifest) -> Manifest:
    """With an id for each file that lacks one."""

    def identify(start: int) -> list[Sample]:
        samples = manifest.samples[start : start + FILES_PER_TASK]
        return [replace(x, id=of_file(x.path)) if x.path and not x.id else x for x in samples]

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(identify, range(0, len(manifest), FILES_PER_TASK))
        return replace(manifest, samples=[sample for part in parts for sample in part])
