"""CIFAR enlarged to 64 px for a ResNet-50 with dropout before its last layer, normalised by CIFAR's usual numbers."""

import shlex
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

DATA = "cifar"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "cifar10_resnet50.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet50 --size 64 --resize crop --crop 1 --interpolation bilinear "
    "--mean 0.4914,0.4822,0.4465 --std 0.2023,0.1994,0.2010"
)

stats = ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
test_tfms = transforms.Compose([transforms.Resize(64), transforms.ToTensor(), transforms.Normalize(*stats)])
train_tfms = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), test_tfms])


def fit(net, train_dl, epochs, lr):
    optimizer = torch.optim.Adam(net.parameters(), lr=lr, weight_decay=1e-4)
    criterion = nn.CrossEntropyLoss()
    net.train()
    for epoch in range(epochs):
        losses = []
        for xb, yb in train_dl:
            loss = criterion(net(xb), yb)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"[{epoch + 1}] loss: {sum(losses) / len(losses):.3f}")


def main(data: Path, out: Path):
    torch.manual_seed(1)
    train_ds = torchvision.datasets.ImageFolder(data / "train", train_tfms)
    net = torchvision.models.resnet50()
    net.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    net.fc = nn.Sequential(nn.Dropout(0.3), nn.Linear(net.fc.in_features, 10))
    fit(net, DataLoader(train_ds, batch_size=32, shuffle=True), epochs=4, lr=1e-3)

    out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), out / CHECKPOINT)

    net.eval()
    results = {}
    for split in ("train", "val"):
        ds = torchvision.datasets.ImageFolder(data / split, test_tfms)
        with torch.no_grad():
            preds = [p for xb, _ in DataLoader(ds, batch_size=32) for p in net(xb).argmax(1).tolist()]
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
