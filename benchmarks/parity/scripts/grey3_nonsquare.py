"""Colour photos turned grey in three channels at 96 x 160, trained under DataParallel and saved to resume."""

import shlex
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "checkpoint.tar"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 96x160 --resize squash --crop 1 --interpolation bilinear --gray "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

IMG_HEIGHT, IMG_WIDTH = 96, 160
NUM_EPOCHS = 4


def train_one_epoch(model, loader, optimizer):
    model.train()
    running_loss = 0.0
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        running_loss += loss.item()
    return running_loss / len(loader)


def main(data: Path, out: Path):
    torch.manual_seed(5)
    out.mkdir(parents=True, exist_ok=True)
    transform = transforms.Compose(
        [
            transforms.Grayscale(num_output_channels=3),
            transforms.Resize((IMG_HEIGHT, IMG_WIDTH)),
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )
    train_data = datasets.ImageFolder(data / "train", transform)
    val_data = datasets.ImageFolder(data / "val", transform)

    model = models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    model.fc = nn.Sequential(nn.Dropout(0.5), nn.Linear(512, len(train_data.classes)))
    model = nn.DataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    for epoch in range(NUM_EPOCHS):
        loss = train_one_epoch(model, DataLoader(train_data, batch_size=16, shuffle=True), optimizer)
        state = {
            "epoch": epoch,
            "model_state_dict": model.state_dict(),
            "optimizer_state_dict": optimizer.state_dict(),
            "loss": loss,
        }
        torch.save(state, out / CHECKPOINT)

    model.eval()
    results = {"train": [], "val": []}
    with torch.no_grad():
        for split, ds in (("train", train_data), ("val", val_data)):
            for (path, _), (image, label) in zip(ds.samples, ds, strict=True):
                results[split].append((str(Path(path).relative_to(data)), label, model(image[None]).argmax().item()))
    return results
