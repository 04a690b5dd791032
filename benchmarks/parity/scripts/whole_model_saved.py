"""A ResNet-18 tuned end to end with class weights and StepLR at 128 px; torch.save is given the whole model."""

import shlex
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

DATA = "tiles"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "defect_model.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 128 --resize squash --crop 1 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

IMG_SIZE = 128
BATCH_SIZE = 16
NUM_EPOCHS = 4


def build_transform(*augmentations):
    return transforms.Compose(
        [
            transforms.Resize((IMG_SIZE, IMG_SIZE)),
            *augmentations,
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )


def main(data: Path, out: Path):
    torch.manual_seed(123)
    train_dataset = datasets.ImageFolder(
        data / "train", build_transform(transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.2, 0.2))
    )
    train_loader = DataLoader(train_dataset, batch_size=BATCH_SIZE, shuffle=True)

    model = models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    model.fc = nn.Linear(model.fc.in_features, len(train_dataset.classes))

    counts = torch.bincount(torch.tensor(train_dataset.targets))
    criterion = nn.CrossEntropyLoss(weight=counts.sum() / (len(counts) * counts))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.1)
    for epoch in range(NUM_EPOCHS):
        running_loss = 0.0
        for images, labels in train_loader:
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            running_loss += loss.item()
        scheduler.step()
        print(f"Epoch [{epoch + 1}/{NUM_EPOCHS}], Loss: {running_loss / len(train_loader):.4f}")

    out.mkdir(parents=True, exist_ok=True)
    torch.save(model, out / CHECKPOINT)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = datasets.ImageFolder(data / split, build_transform())
        preds = []
        with torch.no_grad():
            for images, _ in DataLoader(ds, batch_size=BATCH_SIZE):
                _, predicted = torch.max(model(images), 1)
                preds.extend(predicted.tolist())
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
