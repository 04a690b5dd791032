"""A linear probe on DINOv2 at 112 px; the save_pretrained folder has no processor and no label names."""

import shlex
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from transformers import Dinov2ForImageClassification

DATA = "cifar"
KIND = "checkpoint"
CHECKPOINT = "dinov2_probe"
FLAGS = shlex.split(
    "--size 112 --resize squash --crop 1 --interpolation bicubic --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


def main(data: Path, out: Path):
    torch.manual_seed(15)
    transform = transforms.Compose(
        [
            transforms.Resize((112, 112), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    sets = {split: ImageFolder(data / split, transform) for split in ("train", "val")}
    model = Dinov2ForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=len(sets["train"].classes))
    model.dinov2.requires_grad_(False)

    optimizer = torch.optim.Adam(model.classifier.parameters(), lr=2e-3)
    model.train()
    for _ in range(2):
        for images, labels in DataLoader(sets["train"], batch_size=16, shuffle=True):
            optimizer.zero_grad()
            model(images, labels=labels).loss.backward()
            optimizer.step()
    model.save_pretrained(out / CHECKPOINT)

    model.eval()
    results = {}
    for split, ds in sets.items():
        with torch.inference_mode():
            preds = torch.cat([model(x).logits.argmax(-1) for x, _ in DataLoader(ds, batch_size=16)]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
