"""A transformers ResNet tuned in a plain loop; save_pretrained writes the model, its labels and its processor."""

import shlex
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, AutoModelForImageClassification, set_seed

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "resnet-18-finetuned"
FLAGS = shlex.split(
    "--size 224 --resize crop --crop 0.875 --interpolation bicubic --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

MODEL_ID = "microsoft/resnet-18"


def main(data: Path, out: Path):
    set_seed(14)
    processor = AutoImageProcessor.from_pretrained(MODEL_ID)

    def encode(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    sets = {split: ImageFolder(data / split, encode) for split in ("train", "val")}
    model = AutoModelForImageClassification.from_pretrained(
        MODEL_ID,
        id2label=dict(enumerate(sets["train"].classes)),
        label2id=sets["train"].class_to_idx,
        ignore_mismatched_sizes=True,
    )
    model.resnet.requires_grad_(False)
    model.resnet.encoder.stages[-1].requires_grad_(True)

    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
    model.train()
    for _ in range(2):
        for pixel_values, labels in DataLoader(sets["train"], batch_size=8, shuffle=True):
            model(pixel_values=pixel_values, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    model.save_pretrained(out / CHECKPOINT)
    processor.save_pretrained(out / CHECKPOINT)

    model.eval()
    results = {}
    for split, ds in sets.items():
        with torch.no_grad():
            preds = torch.cat([model(x).logits.argmax(-1) for x, _ in DataLoader(ds, batch_size=8)]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
