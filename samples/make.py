"""Draw the synthetic sample images, and train the sample checkpoint on other images of the same kind."""

import shutil
import tempfile
from pathlib import Path

import attnscope
from attnscope.data import synthetic

SIDE = 96


def main():
    here = Path(__file__).parent
    synthetic.write(here / "images", here / "masks", per_class=12, side=SIDE, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        for split, count, seed in (("train", 600, 1), ("val", 50, 2)):
            synthetic.write(data / "images" / split, data / "masks" / split, count, SIDE, seed)
        settings = {"size": SIDE, "arguments": {"patch_size": 8}, "augment": "none", "progress": True}
        run = attnscope.train(data, "vit-mini", data / "run", epochs=12, **settings)
        shutil.copy(run.path / "best.pt", here / "ckpt.pt")


if __name__ == "__main__":
    main()
