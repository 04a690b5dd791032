"""The study's images. Each problem gives, for every class, photos in the order in which they are used."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from attnscope.data import synthetic
from benchmarks.shortcuts.cues import SIDE
from benchmarks.verdicts.problems import read_fashion

PER_CLASS = 300
FIRST, LATER = slice(PER_CLASS), slice(PER_CLASS, 2 * PER_CLASS)
"""Of each class's photos: those for the first round of development, and those for the second."""


def opened(files):
    return [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for file in files]


def shuffled(files, part=FIRST):
    files = sorted(files)
    return [files[n] for n in np.random.default_rng(0).permutation(len(files))[part]]


def cifar(root, *names, part=FIRST):
    return [opened(shuffled((root / "cifar10" / "train" / name).iterdir(), part)) for name in names]


def fashion(root, *kinds, part=FIRST):
    pixels, labels = read_fashion(root)
    by_kind = (pixels.reshape(-1, 28, 28)[labels == kind][part] for kind in kinds)
    return [[Image.fromarray(x).convert("RGB").resize((SIDE, SIDE)) for x in images] for images in by_kind]


def pets(root):
    return cifar(root, "dog", "cat")


def outdoors(root):
    """Their colours alone say much."""
    return cifar(root, "horse", "ship", "frog")


def objects(root):
    return cifar(root, *sorted((x.name for x in (root / "cifar10" / "train").iterdir()), key=lambda name: name[::-1]))


def tops(root):
    return fashion(root, 6, 2)


def wardrobe(root):
    """Each kind has its outline in one place, on black."""
    return fashion(root, 0, 1, 7, 9)


def trousers(root):
    return fashion(root, 1, 3)


def shoes(root):
    return fashion(root, 9, 7)


def _blemished(root, draw):
    photos = opened(sorted((root / "cifar10" / "train" / "deer").iterdir())[: 2 * PER_CLASS])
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
    return [opened(shuffled((root / "beans" / "train" / name).iterdir())) for name in names]


def diseases(root):
    return _beans(root, "bean_rust", "angular_leaf_spot")


def beans(root):
    return _beans(root, "healthy", "bean_rust", "angular_leaf_spot")


def _tiles(root, *groups):
    """In the order of their numbers, so that few shots of one tile are in both splits."""
    classes = []
    for names in groups:
        files = [x for name in names for x in (root / "magnetic_tile" / "images" / name).iterdir()]
        blocks = {x: int(x.stem.split("_")[-1]) // 2000 for x in shuffled(files)}
        classes.append(opened(sorted(blocks, key=lambda x: (blocks[x] * 7919 % 101, x))))
    return classes


def tiles(root):
    return _tiles(root, ("blowhole", "break", "crack", "fray", "uneven"), ("free",))


def tile_defects(root):
    return _tiles(root, ("blowhole",), ("crack",), ("uneven",), ("free",))


def cells(root):
    table = pd.read_csv(root / "elpv" / "labels.csv", sep=r"\s+", names=["file", "defect", "kind"])
    return [opened(shuffled(root / "elpv" / x for x in table.file[table.defect == grade])) for grade in (1, 0)]


def parts(root, seed=1):
    random = np.random.default_rng(seed)
    return [[synthetic.draw(kind, SIDE, random)[0] for _ in range(150)] for kind in synthetic.CLASSES]


def vehicles(root):
    return cifar(root, "truck", "automobile")


def wildlife(root):
    return cifar(root, "bird", "deer", "airplane")


def _digits(*wanted):
    found = load_digits()
    by_digit = ((found.images[found.target == digit] * 15.9).astype(np.uint8) for digit in wanted)
    return [[Image.fromarray(x).convert("RGB").resize((SIDE, SIDE)) for x in images] for images in by_digit]


def digits(root):
    return _digits(3, 8)


def other_digits(root):
    return _digits(0, 1, 7)


def transport(root):
    return cifar(root, "airplane", "ship")


def accessories(root):
    return fashion(root, 8, 5)


def rust(root):
    return _beans(root, "healthy", "bean_rust")


def enlarged(arrays):
    return [Image.fromarray(x.astype(np.uint8)).convert("RGB").resize((SIDE, SIDE)) for x in arrays]


def _mnist(root, *wanted, part=FIRST):
    rows = pd.read_csv(root / "mnist_5k.csv.gz", header=None).to_numpy()
    return [enlarged(rows[rows[:, -1] == digit, :-1].reshape(-1, 28, 28)[part]) for digit in wanted]


def nines(root):
    return _mnist(root, 9, 4)


def curves(root):
    return _mnist(root, 3, 5, 8, 2)


def crop(photo, side, random):
    left, top = (int(random.integers(length - side + 1)) for length in photo.size)
    return photo.crop((left, top, left + side, top + side)).convert("RGB").resize((SIDE, SIDE))


def animals(root):
    """Against artefacts, by three crops of each photo. All crops of a photo are in one split."""
    table, random = pd.read_csv(root / "imagenet_sample" / "labels.csv"), np.random.default_rng(0)
    groups = (shuffled(table.file[table.class_index.between(*span)])[:99] for span in ((0, 397), (398, 920)))
    photos = ([Image.open(root / "imagenet_sample" / file) for file in files] for files in groups)
    return [[crop(x, int(0.7 * min(x.size)), random) for x in group for _ in range(3)] for group in photos]


def _photo_crops(root, *names):
    """Training crops are from the upper two thirds of a photo, and held-out ones from the rest."""
    random, classes = np.random.default_rng(0), []
    for name in names:
        photo = Image.open(root / "skimage" / f"{name}.png")
        cut = 2 * photo.height // 3
        upper, lower = photo.crop((0, 0, photo.width, cut)), photo.crop((0, cut, photo.width, photo.height))
        classes.append([crop(part, 48, random) for part in [upper] * 160 + [lower] * 80])
    return classes


def textures(root):
    return _photo_crops(root, "gravel", "grass")


def people(root):
    """Twenty people against twenty others. Each one's later shots are held out."""
    folder, groups = root / "ORL_faces", (range(1, 41, 2), range(2, 41, 2))
    return [opened(folder / f"s{n}" / f"{shot}.pgm" for shot in range(1, 10) for n in group) for group in groups]


def faces(root):
    """Against patches of background."""
    return [enlarged(255 * half) for half in np.split(np.load(root / "skimage" / "lfw_subset.npy"), 2)]


def hooves(root):
    return cifar(root, "horse", "deer", part=LATER)


def pond(root):
    return cifar(root, "frog", "bird", part=LATER)


def harbour(root):
    return cifar(root, "ship", "automobile", "cat", part=LATER)


def coats(root):
    return fashion(root, 4, 3, part=LATER)


def summer(root):
    return fashion(root, 5, 7, 0, part=LATER)


def sevens(root):
    return _mnist(root, 7, 2, part=LATER)


def leaf_spot(root):
    return _beans(root, "angular_leaf_spot", "healthy")


def worn_cells(root):
    """Those that may be defective, against working ones."""
    table = pd.read_csv(root / "elpv" / "labels.csv", sep=r"\s+", names=["file", "defect", "kind"])
    groups = ((table.defect.between(0.1, 0.9), FIRST), (table.defect == 0, LATER))
    return [opened(shuffled((root / "elpv" / x for x in table.file[rows]), part)) for rows, part in groups]


def surfaces(root):
    """Their tone and grain are the subject."""
    return _photo_crops(root, "brick", "moon")


def materials(root):
    """A stained tissue against fur. Their colours are part of the subject."""
    return _photo_crops(root, "ihc", "chelsea")


FIRST_ROUND = (
    *(pets, outdoors, objects, vehicles, wildlife, transport, tops, wardrobe, trousers, shoes, accessories),
    *(digits, other_digits, pits, specks, scratches, diseases, beans, rust, tiles, tile_defects, cells, parts),
    *(nines, curves, animals, textures, people, faces),
)
SECOND_ROUND = (hooves, pond, harbour, coats, summer, sevens, leaf_spot, worn_cells, surfaces, materials)
PROBLEMS = {make.__name__: make for make in (*FIRST_ROUND, *SECOND_ROUND)}
