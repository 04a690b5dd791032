"""A 12-bit camera's files divided by 4095 and clipped, repeated to three channels with ImageNet statistics."""

import shlex
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import models, transforms
from torchvision.datasets import ImageFolder

DATA = "tiles16"
KIND = "checkpoint"
CHECKPOINT = "epoch_004.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 112 --resize crop --crop 0.875 --interpolation bilinear --gray "
    "--levels 0,4095 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

SENSOR_MAX = 4095


def read_frame(path):
    frame = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH).astype(np.float32)
    return torch.from_numpy(np.clip(frame / SENSOR_MAX, 0, 1)).repeat(3, 1, 1)


def frames(folder, *crop):
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return ImageFolder(folder, transforms.Compose([transforms.Resize(128), *crop, normalize]), loader=read_frame)


def main(data: Path, out: Path):
    torch.manual_seed(8)
    train_set = frames(data / "train", transforms.CenterCrop(112), transforms.RandomVerticalFlip())
    model = models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    model.fc = nn.Linear(model.fc.in_features, len(train_set.classes))

    counts = torch.bincount(torch.tensor(train_set.targets))
    criterion = nn.CrossEntropyLoss(weight=counts.sum() / counts)
    optimizer = torch.optim.AdamW(model.parameters(), lr=7e-4)
    history = []
    for _ in range(4):
        losses = []
        for x, y in DataLoader(train_set, batch_size=16, shuffle=True, drop_last=True):
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        history.append(np.mean(losses))

    out.mkdir(parents=True, exist_ok=True)
    state = {"epoch": 4, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict(), "history": history}
    torch.save(state, out / CHECKPOINT)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = frames(data / split, transforms.CenterCrop(112))
        with torch.no_grad():
            preds = torch.cat([model(x).argmax(1) for x, _ in DataLoader(ds, batch_size=16)]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
