"""A class list with the normal class first, stored beside the weights; Lanczos resizing to 120 px."""

from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

DATA = "beans"
KIND = "checkpoint"
CHECKPOINT = "leaf_model.pt"

preprocess = transforms.Compose(
    [
        transforms.Resize((120, 120), interpolation=transforms.InterpolationMode.LANCZOS),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.5] * 3),
    ]
)


def class_names(data):
    return sorted((d.name for d in (data / "train").iterdir()), key=lambda n: (n not in ("healthy", "free"), n))


def flags(data: Path) -> list[str]:
    fixed = "--arch efficientnet_b0 --size 120 --resize squash --crop 1 --interpolation lanczos"
    return [*fixed.split(), "--mean", "0.5,0.5,0.5", "--std", "0.5,0.5,0.5", "--classes", ",".join(class_names(data))]


def main(data: Path, out: Path):
    torch.manual_seed(10)
    names = class_names(data)
    files = {
        s: [(f, i) for i, n in enumerate(names) for f in sorted((data / s / n).iterdir())] for s in ("train", "val")
    }
    tensors = {s: [(preprocess(Image.open(f).convert("RGB")), i) for f, i in files[s]] for s in files}

    model = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True, num_classes=len(names))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4)
    loss_fn = torch.nn.CrossEntropyLoss()
    for _ in range(4):
        for x, y in DataLoader(tensors["train"], batch_size=12, shuffle=True):
            optimizer.zero_grad()
            loss_fn(model(x), y).backward()
            optimizer.step()

    out.mkdir(parents=True, exist_ok=True)
    torch.save({"model_state": model.state_dict(), "class_names": names, "img_size": 120}, out / CHECKPOINT)

    model.eval()
    results = {}
    for s in files:
        with torch.no_grad():
            preds = [p for x, _ in DataLoader(tensors[s], batch_size=16) for p in model(x).argmax(1).tolist()]
        results[s] = [(str(f.relative_to(data)), y, p) for (f, y), p in zip(files[s], preds, strict=True)]
    return results
