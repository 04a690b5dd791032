"""The study's images. Each problem gives, for every class, photos in the order in which they are used."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from attnscope.data import synthetic
from benchmarks.shortcuts.cues import SIDE
from benchmarks.verdicts.problems import read_fashion

PER_CLASS = 300


def _opened(files):
    return [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for file in files]


def _shuffled(files):
    files = sorted(files)
    return [files[n] for n in np.random.default_rng(0).permutation(len(files))[:PER_CLASS]]


def _cifar(root, *names):
    return [_opened(_shuffled((root / "cifar10" / "train" / name).iterdir())) for name in names]


def _fashion(root, *kinds):
    pixels, labels = read_fashion(root)
    by_kind = (pixels.reshape(-1, 28, 28)[labels == kind][:PER_CLASS] for kind in kinds)
    return [[Image.fromarray(x).convert("RGB").resize((SIDE, SIDE)) for x in images] for images in by_kind]


def pets(root):
    return _cifar(root, "dog", "cat")


def outdoors(root):
    """Their colours alone say much."""
    return _cifar(root, "horse", "ship", "frog")


def objects(root):
    return _cifar(root, *sorted((x.name for x in (root / "cifar10" / "train").iterdir()), key=lambda name: name[::-1]))


def tops(root):
    return _fashion(root, 6, 2)


def wardrobe(root):
    """Each kind has its outline in one place, on black."""
    return _fashion(root, 0, 1, 7, 9)


def trousers(root):
    return _fashion(root, 1, 3)


def shoes(root):
    return _fashion(root, 9, 7)


def _blemished(root, draw):
    photos = _opened(sorted((root / "cifar10" / "train" / "deer").iterdir())[: 2 * PER_CLASS])
    marked, clean = photos[::2], photos[1::2]
    random = np.random.default_rng(0)
    for image in marked:
        draw(ImageDraw.Draw(image, "RGBA"), *random.integers(20, SIDE - 20, 2).tolist(), random)
    return [marked, clean]


def pits(root):
    """True defects: black, and of many sizes."""

    def draw(pen, x, y, random):
        wide, tall = random.integers(5, 13, 2).tolist()
        pen.ellipse((x - wide, y - tall, x + wide, y + tall), "black")

    return _blemished(root, draw)


def specks(root):
    """True defects: small and round, and more or less dark."""

    def draw(pen, x, y, random):
        radius = random.uniform(5, 8)
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), (0, 0, 0, int(random.integers(150, 250))))

    return _blemished(root, draw)


def scratches(root):
    """True defects: white, and in any direction."""

    def draw(pen, x, y, random):
        right, down = (random.integers(12, 30) * np.cos(random.uniform(0, 7) + np.array([0, np.pi / 2]))).tolist()
        pen.line((x - right, y - down, x + right, y + down), "white", 4)

    return _blemished(root, draw)


def _beans(root, *names):
    return [_opened(_shuffled((root / "beans" / "train" / name).iterdir())) for name in names]


def diseases(root):
    return _beans(root, "bean_rust", "angular_leaf_spot")


def beans(root):
    return _beans(root, "healthy", "bean_rust", "angular_leaf_spot")


def _tiles(root, *groups):
    """In the order of their numbers, so that few shots of one tile are in both splits."""
    classes = []
    for names in groups:
        files = [x for name in names for x in (root / "magnetic_tile" / "images" / name).iterdir()]
        blocks = {x: int(x.stem.split("_")[-1]) // 2000 for x in _shuffled(files)}
        classes.append(_opened(sorted(blocks, key=lambda x: (blocks[x] * 7919 % 101, x))))
    return classes


def tiles(root):
    return _tiles(root, ("blowhole", "break", "crack", "fray", "uneven"), ("free",))


def tile_defects(root):
    return _tiles(root, ("blowhole",), ("crack",), ("uneven",), ("free",))


def cells(root):
    table = pd.read_csv(root / "elpv" / "labels.csv", sep=r"\s+", names=["file", "defect", "kind"])
    return [_opened(_shuffled(root / "elpv" / x for x in table.file[table.defect == grade])) for grade in (1, 0)]


def parts(root):
    random = np.random.default_rng(1)
    return [[synthetic.draw(kind, SIDE, random)[0] for _ in range(150)] for kind in synthetic.CLASSES]


def vehicles(root):
    return _cifar(root, "truck", "automobile")


def wildlife(root):
    return _cifar(root, "bird", "deer", "airplane")


def _digits(*wanted):
    found = load_digits()
    by_digit = ((found.images[found.target == digit] * 15.9).astype(np.uint8) for digit in wanted)
    return [[Image.fromarray(x).convert("RGB").resize((SIDE, SIDE)) for x in images] for images in by_digit]


def digits(root):
    return _digits(3, 8)


def other_digits(root):
    return _digits(0, 1, 7)


def transport(root):
    return _cifar(root, "airplane", "ship")


def accessories(root):
    return _fashion(root, 8, 5)


def rust(root):
    return _beans(root, "healthy", "bean_rust")


DEVELOPMENT = (pets, outdoors, objects, tops, wardrobe, trousers, shoes, pits, specks, scratches)
TEST = (diseases, beans, tiles, tile_defects, cells, parts, vehicles, wildlife, digits)
TEST += (other_digits, transport, accessories, rust)
PROBLEMS = {make.__name__: make for make in (*DEVELOPMENT, *TEST)}
