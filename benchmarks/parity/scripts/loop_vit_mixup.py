"""A timm ViT at 112 px on a data frame of paths, read by decode_image, with v2 augmentation and CutMix or MixUp."""

from pathlib import Path

import pandas as pd
import timm
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_image
from torchvision.transforms import v2

DATA = "wide"
KIND = "loop"
PART = "written afterwards"

EPOCHS = 5


class AnnotatedImages(Dataset):
    def __init__(self, annotations, img_dir, transform):
        self.annotations = annotations
        self.img_dir = img_dir
        self.transform = transform

    def __len__(self):
        return len(self.annotations)

    def __getitem__(self, idx):
        filename, label = self.annotations.iloc[idx]
        return self.transform(decode_image(str(self.img_dir / filename), mode="RGB")), label


@torch.inference_mode()
def predict(model, loader):
    model.eval()
    return [p for images, _ in loader for p in model(images).argmax(1).tolist()]


def main(data: Path, out: Path, on_epoch=None):
    torch.manual_seed(3)
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    tables = {
        split: pd.DataFrame(
            [(str(p.relative_to(data)), classes.index(p.parent.name)) for p in sorted(data.glob(f"{split}/*/*.jpg"))],
            columns=["filename", "label"],
        )
        for split in ("train", "val")
    }
    scale = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)]
    train_tf = v2.Compose([v2.RandomResizedCrop(112, scale=(0.6, 1.0)), v2.TrivialAugmentWide(), *scale])
    val_tf = v2.Compose([v2.Resize(128), v2.CenterCrop(112), *scale])
    train_loader = DataLoader(AnnotatedImages(tables["train"], data, train_tf), batch_size=12, shuffle=True)
    val_loader = DataLoader(AnnotatedImages(tables["val"], data, val_tf), batch_size=24)
    mix = v2.RandomChoice([v2.CutMix(num_classes=len(classes)), v2.MixUp(alpha=0.2, num_classes=len(classes))])

    model = timm.create_model(
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k", pretrained=True, img_size=112, num_classes=len(classes)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=EPOCHS)
    for epoch in range(EPOCHS):
        model.train()
        for batch in train_loader:
            images, soft_labels = mix(*batch)
            optimizer.zero_grad(set_to_none=True)
            torch.nn.functional.cross_entropy(model(images), soft_labels).backward()
            optimizer.step()
        scheduler.step()
        print(f"epoch {epoch} | val acc {(tables['val']['label'] == predict(model, val_loader)).mean():.3f}")
        if on_epoch:
            on_epoch(epoch, model, train_loader, val_loader)

    results = {}
    for split, table in tables.items():
        preds = predict(model, DataLoader(AnnotatedImages(table, data, val_tf), batch_size=24))
        results[split] = list(zip(table["filename"].tolist(), table["label"].tolist(), preds, strict=True))
    return results
