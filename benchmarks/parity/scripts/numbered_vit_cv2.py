"""Numbered folders in numeric order, enlarged by cv2 for a ViT rebuilt at 96 px, saved as safetensors."""

from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader, TensorDataset

DATA = "numbered"
KIND = "checkpoint"
CHECKPOINT = "vit96.safetensors"


def list_classes(data):
    return sorted((d.name for d in (data / "train").iterdir()), key=lambda n: int(n) if n.isdigit() else n)


def flags(data: Path) -> list[str]:
    # OpenCV's cubic kernel is a little sharper than Pillow's, which no flag can state.
    fixed = "--arch vit_tiny_patch16_224 --size 96 --resize squash --crop 1 --interpolation opencv-cubic"
    return [*fixed.split(), "--mean", "0.5,0.5,0.5", "--std", "0.5,0.5,0.5", "--classes", ",".join(list_classes(data))]


def read_split(data, split):
    keys, images, labels = [], [], []
    for label, name in enumerate(list_classes(data)):
        for file in sorted((data / split / name).iterdir()):
            img = cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)
            images.append(cv2.resize(img, (96, 96), interpolation=cv2.INTER_CUBIC))
            keys.append(str(file.relative_to(data)))
            labels.append(label)
    x = np.stack(images).transpose(0, 3, 1, 2).astype("float32") / 127.5 - 1
    return keys, TensorDataset(torch.from_numpy(x), torch.tensor(labels))


def main(data: Path, out: Path):
    torch.manual_seed(11)
    splits = {split: read_split(data, split) for split in ("train", "val")}
    model = timm.create_model(
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k", pretrained=True, img_size=96, num_classes=len(list_classes(data))
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1.5e-4)
    for _ in range(4):
        for x, y in DataLoader(splits["train"][1], batch_size=20, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    out.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for split, (keys, ds) in splits.items():
        with torch.no_grad():
            preds = torch.cat([model(x).argmax(1) for x, _ in DataLoader(ds, batch_size=32)])
        results[split] = list(zip(keys, ds.tensors[1].tolist(), preds.tolist(), strict=True))
    return results
