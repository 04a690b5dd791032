"""The study's prediction problems, on two data sets that set none of the verdict's rules."""

import gzip
from functools import cache

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image

POOL = 14_000
SHIRT, TOPS = 6, (0, 2, 4)


def read_fashion(root):
    """The pixels and the labels of Fashion-MNIST's training set, both flat."""
    return tuple(
        np.frombuffer(gzip.decompress((root / "fashion" / file).read_bytes()), np.uint8, offset=offset)
        for file, offset in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )


@cache
def _fashion(root):
    pixels, labels = read_fashion(root)
    return torch.tensor(pixels).view(-1, 1, 28, 28) / 255, torch.tensor(labels).long()


@cache
def _cells(root):
    """Solar cells, each one's chance of a defect in thirds, and whether it is monocrystalline."""
    table = pd.read_csv(root / "elpv" / "labels.csv", sep=r"\s+", names=["file", "defect", "kind"])
    pixels = np.stack([Image.open(root / "elpv" / file).convert("L").resize((64, 64)) for file in table.file])
    grades = torch.tensor((3 * table.defect).round().to_numpy()).long()
    return torch.tensor(pixels)[:, None] / 255, grades, torch.tensor((table.kind == "mono").to_numpy())


def clothes(root):
    x, y = _fashion(root)
    return x[:POOL], y[:POOL]


def clothes_long_tail(root):
    """The commonest class has 12 times the images of the rarest."""
    x, y = _fashion(root)
    kept = torch.rand(len(y)) < 12 ** (-y / 9)
    return x[kept][:POOL], y[kept][:POOL]


def shirts(root):
    """One in eight is a shirt, and the rest are other tops."""
    x, y = _fashion(root)
    kept = torch.isin(y, torch.tensor(TOPS)) | ((y == SHIRT) & (torch.rand(len(y)) < 3 / 7))
    return x[kept][:POOL], (y[kept][:POOL] == SHIRT).float()


def outfits(root):
    """Two garments side by side, with a label for each kind."""
    x, y = _fashion(root)
    first, second = slice(POOL), slice(POOL, 2 * POOL)
    return torch.cat([x[first], x[second]], 3), (F.one_hot(y[first]) | F.one_hot(y[second])).float()


def angles(root):
    """How far a garment is turned, in radians."""
    x = _fashion(root)[0][:POOL]
    turn = 2 * torch.rand(POOL) - 1
    matrix = torch.stack([turn.cos(), -turn.sin(), 0 * turn, turn.sin(), turn.cos(), 0 * turn], 1).view(-1, 2, 3)
    return F.grid_sample(x, F.affine_grid(matrix, x.shape, align_corners=False), align_corners=False), turn


def cells_defective(root):
    x, grades, _ = _cells(root)
    return x, (grades >= 2).float()


def cells_graded(root):
    return _cells(root)[:2]


def cells_tagged(root):
    x, grades, is_mono = _cells(root)
    return x, torch.stack([grades >= 2, is_mono], 1).float()


def cells_chance(root):
    x, grades, _ = _cells(root)
    return x, grades / 3


PROBLEMS = {
    make.__name__: (make, task)
    for make, task in (
        (clothes, "multiclass"),
        (clothes_long_tail, "multiclass"),
        (shirts, "binary"),
        (outfits, "multilabel"),
        (angles, "regression"),
        (cells_defective, "binary"),
        (cells_graded, "multiclass"),
        (cells_tagged, "multilabel"),
        (cells_chance, "regression"),
    )
}
"""Each with its task, which attnscope is not told."""
