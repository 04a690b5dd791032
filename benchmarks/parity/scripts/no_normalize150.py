"""A convert from Keras: 150 x 150 with nearest-neighbour resizing, pixels divided by 255 and nothing more."""

import shlex
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "model.pt"
FLAGS = shlex.split(
    "--arch mobilenetv3_small_100 --size 150 --resize squash --crop 1 --interpolation nearest --mean 0,0,0 --std 1,1,1"
)

IMG_SIZE = (150, 150)


def load_data(folder, categories):
    files = [f for c in categories for f in sorted((folder / c).iterdir())]
    X = np.array([np.array(Image.open(f).convert("RGB").resize(IMG_SIZE, Image.NEAREST)) for f in files]) / 255.0
    y = [categories.index(f.parent.name) for f in files]
    return files, torch.tensor(X, dtype=torch.float32).permute(0, 3, 1, 2), torch.tensor(y)


def main(data: Path, out: Path):
    torch.manual_seed(3)
    categories = sorted(d.name for d in (data / "train").iterdir())
    splits = {s: load_data(data / s, categories) for s in ("train", "val")}
    _, X_train, y_train = splits["train"]

    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=len(categories))
    opt = torch.optim.Adam(model.parameters(), lr=3e-4)
    for epoch in range(10):
        for idx in torch.randperm(len(X_train)).split(20):
            loss = torch.nn.functional.cross_entropy(model(X_train[idx]), y_train[idx])
            opt.zero_grad()
            loss.backward()
            opt.step()
        print("Epoch", epoch + 1, "loss", loss.item())

    out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for s, (files, X, y) in splits.items():
        with torch.no_grad():
            y_pred = model(X).argmax(1)
        results[s] = [(str(f.relative_to(data)), int(y[i]), int(y_pred[i])) for i, f in enumerate(files)]
    return results
