"""Feature extraction with torchvision's EfficientNet-B0: the weights' own transforms and a new classifier."""

import shlex
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader

DATA = "wide"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "effnetb0_feature_extractor.pth"
FLAGS = shlex.split(
    "--arch torchvision/efficientnet_b0 --size 224 --resize crop --crop 0.875 --interpolation bicubic "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


def create_effnet(num_classes):
    model = torchvision.models.efficientnet_b0()
    # timm names the layers differently, but lists them in the same order.
    pretrained = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True).state_dict()
    model.load_state_dict(dict(zip(model.state_dict(), pretrained.values(), strict=True)))
    for param in model.features.parameters():
        param.requires_grad = False
    model.classifier = nn.Sequential(nn.Dropout(p=0.2), nn.Linear(1280, num_classes))
    return model


def train_step(model, dataloader, loss_fn, optimizer):
    model.train()
    total = 0.0
    for X, y in dataloader:
        loss = loss_fn(model(X), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(dataloader)


def main(data: Path, out: Path):
    torch.manual_seed(42)
    auto_transforms = torchvision.models.EfficientNet_B0_Weights.DEFAULT.transforms()
    train_data = torchvision.datasets.ImageFolder(data / "train", transform=auto_transforms)
    test_data = torchvision.datasets.ImageFolder(data / "val", transform=auto_transforms)
    train_dataloader = DataLoader(train_data, batch_size=8, shuffle=True)

    model = create_effnet(len(train_data.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for epoch in range(3):
        print(f"Epoch: {epoch + 1} | loss: {train_step(model, train_dataloader, nn.CrossEntropyLoss(), optimizer):.4f}")

    out.mkdir(parents=True, exist_ok=True)
    torch.save(obj=model.state_dict(), f=out / CHECKPOINT)

    model.eval()
    results = {"train": [], "val": []}
    with torch.inference_mode():
        for split, dataset in (("train", train_data), ("val", test_data)):
            for i, (path, label) in enumerate(dataset.samples):
                pred = model(dataset[i][0].unsqueeze(0)).argmax(dim=1).item()
                results[split].append((str(Path(path).relative_to(data)), label, pred))
    return results
