"""A frozen ResNet-50 at Resize((224, 224)): features are computed once and a two-layer head is fitted on them."""

import shlex
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms as T

DATA = "tiles"
KIND = "checkpoint"
CHECKPOINT = "resnet50_transfer.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet50 --size 224 --resize squash --crop 1 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


def main(data: Path, out: Path):
    torch.manual_seed(1)
    transform = T.Compose(
        [T.Resize((224, 224)), T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    sets = {s: torchvision.datasets.ImageFolder(data / s, transform) for s in ("train", "val")}

    net = torchvision.models.resnet50()
    net.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    net.fc = nn.Identity()
    net.requires_grad_(False).eval()
    features = {s: torch.cat([net(x) for x, _ in DataLoader(ds, batch_size=4)]) for s, ds in sets.items()}

    net.fc = nn.Sequential(nn.Linear(2048, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, len(sets["train"].classes)))
    optimizer = torch.optim.Adam(net.fc.parameters(), lr=1e-3)
    targets = torch.tensor(sets["train"].targets)
    for _ in range(30):
        for batch in torch.randperm(len(targets)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net.fc(features["train"][batch]), targets[batch]).backward()
            optimizer.step()

    net.eval()
    out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), out / CHECKPOINT)

    results = {}
    for s, ds in sets.items():
        preds = net.fc(features[s]).argmax(1).tolist()
        results[s] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
