"""A Kaggle notebook: a headless timm ViT beside a linear layer, LabelEncoder, and albumentations on PIL's pixels."""

import shlex
from pathlib import Path

import albumentations as A
import numpy as np
import pandas as pd
import timm
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from sklearn.preprocessing import LabelEncoder
from torch import nn
from torch.utils.data import DataLoader, Dataset

DATA = "beans"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "vit_tiny_final.bin"
FLAGS = shlex.split(
    "--arch vit_tiny_patch16_224 --size 224 --resize squash --crop 1 --interpolation opencv "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

CONFIG = {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "img_size": 224, "bs": 8, "epochs": 2, "lr": 1e-4}


class LeafDataset(Dataset):
    def __init__(self, root, frame, transforms):
        self.root = root
        self.file_names = frame["image_id"].tolist()
        self.targets = frame["target"].tolist()
        self.transforms = transforms

    def __len__(self):
        return len(self.file_names)

    def __getitem__(self, index):
        img = np.array(Image.open(self.root / self.file_names[index]).convert("RGB"))
        return self.transforms(image=img)["image"], self.targets[index]


class LeafNet(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.backbone = timm.create_model(CONFIG["backbone"], pretrained=True, num_classes=0)
        self.dropout = nn.Dropout(0.1)
        self.fc = nn.Linear(self.backbone.num_features, num_classes)

    def forward(self, images):
        return self.fc(self.dropout(self.backbone(images)))


def main(data: Path, out: Path):
    torch.manual_seed(2024)
    df = pd.DataFrame({"image_id": sorted(str(p.relative_to(data)) for p in data.glob("*/*/*.jpg"))})
    df["target"] = LabelEncoder().fit_transform([Path(name).parent.name for name in df["image_id"]])
    frames = {split: df[df["image_id"].str.startswith(split)] for split in ("train", "val")}

    resize = A.Resize(CONFIG["img_size"], CONFIG["img_size"])
    normalize = A.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), max_pixel_value=255.0)
    train_aug = A.Compose([resize, A.RandomRotate90(p=0.5), A.HorizontalFlip(p=0.5), normalize, ToTensorV2()], seed=1)
    valid_aug = A.Compose([resize, normalize, ToTensorV2()])
    train_loader = DataLoader(LeafDataset(data, frames["train"], train_aug), batch_size=CONFIG["bs"], shuffle=True)

    model = LeafNet(df["target"].nunique())
    optimizer = torch.optim.AdamW(model.parameters(), lr=CONFIG["lr"])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=CONFIG["lr"], epochs=CONFIG["epochs"], steps_per_epoch=len(train_loader)
    )
    for _ in range(CONFIG["epochs"]):
        for images, targets in train_loader:
            nn.functional.cross_entropy(model(images), targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

    out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for split, frame in frames.items():
        ds = LeafDataset(data, frame, valid_aug)
        with torch.no_grad():
            logits = np.concatenate([model(images).numpy() for images, _ in DataLoader(ds, batch_size=CONFIG["bs"])])
        results[split] = list(zip(ds.file_names, ds.targets, logits.argmax(1).tolist(), strict=True))
    return results
