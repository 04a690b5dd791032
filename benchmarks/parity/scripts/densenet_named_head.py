"""A course project: a frozen DenseNet under a classifier of named layers and LogSoftmax, saved with class_to_idx."""

import shlex
from collections import OrderedDict
from pathlib import Path

import timm
import torch
from torch import nn, optim
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

DATA = "beans"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "checkpoint.pth"
FLAGS = shlex.split(
    "--arch torchvision/densenet121 --size 224 --resize crop --crop 0.878431 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

hidden_units = 256
epochs = 2


def main(data: Path, out: Path):
    torch.manual_seed(101)
    to_input = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    train_transforms = transforms.Compose(
        [
            transforms.RandomRotation(30),
            transforms.RandomResizedCrop(224, scale=(0.5, 1.0)),
            transforms.RandomHorizontalFlip(),
            *to_input,
        ]
    )
    valid_transforms = transforms.Compose([transforms.Resize(255), transforms.CenterCrop(224), *to_input])
    train_data = datasets.ImageFolder(data / "train", transform=train_transforms)
    trainloader = DataLoader(train_data, batch_size=16, shuffle=True)

    model = models.densenet121()
    model.load_state_dict(timm.create_model("densenet121.tv_in1k", pretrained=True).state_dict())
    for param in model.parameters():
        param.requires_grad = False
    model.classifier = nn.Sequential(
        OrderedDict(
            fc1=nn.Linear(1024, hidden_units),
            relu=nn.ReLU(),
            dropout=nn.Dropout(0.2),
            fc2=nn.Linear(hidden_units, len(train_data.classes)),
            output=nn.LogSoftmax(dim=1),
        )
    )
    criterion = nn.NLLLoss()
    optimizer = optim.Adam(model.classifier.parameters(), lr=0.001)

    for _ in range(epochs):
        for images, labels in trainloader:
            optimizer.zero_grad()
            criterion(model(images), labels).backward()
            optimizer.step()

    checkpoint = {
        "structure": "densenet121",
        "hidden_units": hidden_units,
        "epochs": epochs,
        "class_to_idx": train_data.class_to_idx,
        "state_dict": model.state_dict(),
        "optimizer_state": optimizer.state_dict(),
    }
    out.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, out / CHECKPOINT)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = datasets.ImageFolder(data / split, transform=valid_transforms)
        top = []
        with torch.no_grad():
            for images, _ in DataLoader(ds, batch_size=8):
                top += torch.exp(model(images)).topk(1, dim=1).indices.flatten().tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, top, strict=True)]
    return results
