"""One grey channel into a ResNet with a new first convolution: squashed to 112, cropped to 96, mean and std 0.5."""

import shlex
from pathlib import Path

import timm
import torch
import torchvision.transforms as tt
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18

DATA = "tiles"
KIND = "checkpoint"
CHECKPOINT = "defects-resnet18.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 96 --resize squash --crop 0.857143 --interpolation bilinear --gray "
    "--mean 0.5,0.5,0.5 --std 0.5,0.5,0.5"
)


def make_tfms(*crop):
    return tt.Compose([tt.Grayscale(), tt.Resize((112, 112)), *crop, tt.ToTensor(), tt.Normalize((0.5,), (0.5,))])


def make_model(num_classes):
    model = resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    rgb_filters = model.conv1.weight.data
    model.conv1 = nn.Conv2d(1, 64, kernel_size=7, stride=2, padding=3, bias=False)
    model.conv1.weight.data = rgb_filters.sum(dim=1, keepdim=True)
    model.fc = nn.Linear(512, num_classes)
    return model


def main(data: Path, out: Path):
    torch.manual_seed(6)
    train_ds = ImageFolder(data / "train", make_tfms(tt.RandomCrop(96), tt.RandomHorizontalFlip()))
    train_dl = DataLoader(train_ds, 16, shuffle=True, drop_last=True)
    model = make_model(len(train_ds.classes))

    epochs = 6
    opt = torch.optim.Adam(model.parameters())
    sched = torch.optim.lr_scheduler.OneCycleLR(opt, 2e-3, epochs=epochs, steps_per_epoch=len(train_dl))
    for _ in range(epochs):
        for xb, yb in train_dl:
            nn.functional.cross_entropy(model(xb), yb).backward()
            opt.step()
            opt.zero_grad()
            sched.step()

    out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = ImageFolder(data / split, make_tfms(tt.CenterCrop(96)))
        with torch.no_grad():
            preds = torch.cat([torch.max(model(xb), dim=1)[1] for xb, _ in DataLoader(ds, 32)])
        results[split] = [(str(Path(f).relative_to(data)), y, int(preds[i])) for i, (f, y) in enumerate(ds.samples)]
    return results
