"""Rare classes oversampled by WeightedRandomSampler; a custom Dataset runs albumentations and yields dicts."""

from collections import Counter
from pathlib import Path

import albumentations as A
import cv2
import timm
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

DATA = "tiles"
KIND = "loop"


class DefectDataset(Dataset):
    def __init__(self, image_paths, labels, augmentations):
        self.image_paths = image_paths
        self.labels = labels
        self.augmentations = augmentations

    def __len__(self):
        return len(self.image_paths)

    def __getitem__(self, item):
        image = cv2.cvtColor(cv2.imread(self.image_paths[item]), cv2.COLOR_BGR2RGB)
        return {"image": self.augmentations(image=image)["image"], "target": self.labels[item]}


@torch.no_grad()
def eval_fn(model, loader):
    model.eval()
    pairs = []
    for batch in loader:
        pairs += zip(batch["target"].tolist(), model(batch["image"]).argmax(1).tolist(), strict=True)
    return pairs


def main(data: Path, out: Path, on_epoch=None):
    torch.manual_seed(17)
    classes = sorted(d.name for d in (data / "train").iterdir())
    paths = {s: sorted(str(p) for p in (data / s).glob("*/*")) for s in ("train", "val")}
    labels = {s: [classes.index(Path(p).parent.name) for p in paths[s]] for s in paths}
    train_aug = A.Compose(
        [A.Resize(112, 112), A.HorizontalFlip(), A.RandomBrightnessContrast(p=0.3), A.Normalize(), ToTensorV2()],
        seed=17,
    )
    valid_aug = A.Compose([A.Resize(112, 112), A.Normalize(), ToTensorV2()])

    counts = Counter(labels["train"])
    sampler = WeightedRandomSampler([1 / counts[y] for y in labels["train"]], len(labels["train"]), replacement=True)
    train_set = DefectDataset(paths["train"], labels["train"], train_aug)
    train_loader = DataLoader(train_set, batch_size=16, sampler=sampler, drop_last=True)
    val_loader = DataLoader(DefectDataset(paths["val"], labels["val"], valid_aug), batch_size=16)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(4):
        model.train()
        for batch in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["image"]), batch["target"]).backward()
            optimizer.step()
        pairs = eval_fn(model, val_loader)
        print(f"Epoch={epoch}, accuracy={sum(y == p for y, p in pairs) / len(pairs):.3f}")
        if on_epoch:
            on_epoch(epoch, model, train_loader, val_loader)

    results = {}
    for s in paths:
        pairs = eval_fn(model, DataLoader(DefectDataset(paths[s], labels[s], valid_aug), batch_size=16))
        results[s] = [(str(Path(p).relative_to(data)), *pair) for p, pair in zip(paths[s], pairs, strict=True)]
    return results
