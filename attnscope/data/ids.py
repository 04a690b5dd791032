"""An image's id: a digest of its file's bytes or, where it has no file, of its pixels."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from attnscope.data.file_cache import per_file
from attnscope.data.frames import Frame
from attnscope.schema.manifest import Manifest, Sample

LENGTH = 24
FILES_PER_TASK = 64
MAX_BYTES = 1 << 30
"""Only this much of a file is read. No image within the limit on pixels is larger."""


def _of_bytes(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while file.tell() < MAX_BYTES and (block := file.read(1 << 20)):
            digest.update(block)
    return digest.hexdigest()[:LENGTH]


of_stack = per_file(_of_bytes)
"""Of a whole file that holds frames."""


def of_file(path: str | Path) -> str:
    """Of a file, or of one frame of it. Empty for one that cannot be read, which decoding then names."""
    file, number = Frame.named(path)
    try:
        if number is None:
            return _of_bytes(file)
        return hashlib.sha256(f"{of_stack(file)}#{number}".encode()).hexdigest()[:LENGTH]
    except OSError:
        return ""


def of_path(path: Path) -> str:
    """Of a file, or of the weights in a model's folder."""
    files = sorted(path.glob("*model*.*")) if path.is_dir() else [path]
    return hashlib.sha256("".join(map(of_file, files)).encode()).hexdigest()[:LENGTH]


def of_pixels(image: Image.Image | np.ndarray) -> str:
    values = np.ascontiguousarray(image)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(values.data)
    return digest.hexdigest()[:LENGTH]


def of_facts(facts: object) -> str:
    """Of anything whose `repr` says all of it."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:LENGTH]


def of_regions(manifest: Manifest) -> str:
    """One digest for all the masks and shapes, wherever their files lie."""
    regions = [x.region and replace(x.region, mask=x.region.mask and of_file(x.region.mask)) for x in manifest]
    return of_facts(regions) if any(regions) else ""


def identified(manifest: Manifest) -> Manifest:
    """With an id for each file that lacks one."""

    def identify(samples: tuple[Sample, ...]) -> list[Sample]:
        return [replace(x, id=of_file(x.path)) if x.path and not x.id else x for x in samples]

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(identify, batched(manifest.samples, FILES_PER_TASK))
        return replace(manifest, samples=[sample for part in parts for sample in part])
