"""A Kaggle notebook: CFG class, data frame, cv2 and albumentations at 160 px, EfficientNet inside a wrapper."""

import shlex
from pathlib import Path

import albumentations as A
import cv2
import pandas as pd
import timm
import torch
from albumentations.pytorch import ToTensorV2
from torch import nn
from torch.utils.data import DataLoader, Dataset

DATA = "tiles"
KIND = "checkpoint"
CHECKPOINT = "efficientnet_b0_fold0_best.pth"
# OpenCV's bilinear resize does not antialias, which no flag can state.
FLAGS = shlex.split(
    "--arch efficientnet_b0 --size 160 --resize squash --crop 1 --interpolation opencv "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


class CFG:
    model_name = "efficientnet_b0.ra_in1k"
    size = 160
    batch_size = 8
    epochs = 3
    lr = 5e-4
    seed = 42


def get_transforms(train):
    flips = [A.HorizontalFlip(p=0.5), A.VerticalFlip(p=0.5)] if train else []
    return A.Compose([A.Resize(CFG.size, CFG.size), *flips, A.Normalize(), ToTensorV2()], seed=CFG.seed)


class TileDataset(Dataset):
    def __init__(self, df, transform):
        self.df = df.reset_index(drop=True)
        self.transform = transform

    def __len__(self):
        return len(self.df)

    def __getitem__(self, idx):
        row = self.df.iloc[idx]
        image = cv2.cvtColor(cv2.imread(str(row.path)), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], torch.tensor(row.label).long()


class CustomModel(nn.Module):
    def __init__(self, n_classes):
        super().__init__()
        self.model = timm.create_model(CFG.model_name, pretrained=True)
        self.model.classifier = nn.Linear(self.model.classifier.in_features, n_classes)

    def forward(self, x):
        return self.model(x)


def main(data: Path, out: Path):
    torch.manual_seed(CFG.seed)
    df = pd.DataFrame([{"path": p, "split": p.parts[-3], "kind": p.parts[-2]} for p in sorted(data.glob("*/*/*"))])
    df["label"] = df["kind"].astype("category").cat.codes

    model = CustomModel(df["label"].nunique())
    train_set = TileDataset(df[df.split == "train"], get_transforms(train=True))
    loader = DataLoader(train_set, CFG.batch_size, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=CFG.lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CFG.epochs * len(loader))
    criterion = nn.CrossEntropyLoss()
    for _ in range(CFG.epochs):
        for images, labels in loader:
            criterion(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    model.eval()
    with torch.no_grad():
        everything = DataLoader(TileDataset(df, get_transforms(train=False)), CFG.batch_size)
        probs = torch.cat([model(images).softmax(1) for images, _ in everything])
    df["pred"] = probs.argmax(1).numpy()
    out.mkdir(parents=True, exist_ok=True)
    torch.save({"model": model.state_dict(), "preds": probs.numpy()[df.split == "val"]}, out / CHECKPOINT)
    return {
        split: [(str(row.path.relative_to(data)), int(row.label), int(row.pred)) for row in part.itertuples()]
        for split, part in df.groupby("split")
    }
