"""The first fold of a k-fold split: both loaders share one data set, with a sampler and a plain list of indices."""

from pathlib import Path

import timm
import torch
from sklearn.model_selection import StratifiedKFold
from torch.utils.data import DataLoader, SubsetRandomSampler
from torchvision import datasets, transforms

DATA = "cifar"
KIND = "loop"


@torch.no_grad()
def predict(model, loader):
    model.eval()
    return [p for x, _ in loader for p in model(x).argmax(1).tolist()]


def main(data: Path, out: Path, on_epoch=None):
    torch.manual_seed(16)
    transform = transforms.Compose(
        [
            transforms.Resize((64, 64)),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    dataset = datasets.ImageFolder(data / "train", transform)  # The held-out fold lies under train/ too.
    folds = StratifiedKFold(n_splits=3, shuffle=True, random_state=0).split(dataset.samples, dataset.targets)
    train_ids, val_ids = (ids.tolist() for ids in next(folds))
    train_loader = DataLoader(dataset, batch_size=20, sampler=SubsetRandomSampler(train_ids))
    val_loader = DataLoader(dataset, batch_size=20, sampler=val_ids)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(dataset.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for epoch in range(5):
        model.train()
        for x, y in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        hits = [dataset.targets[i] == p for i, p in zip(val_ids, predict(model, val_loader), strict=True)]
        print(f"fold 0 epoch {epoch}: {sum(hits) / len(hits):.1%}")
        if on_epoch:
            on_epoch(epoch, model, train_loader, val_loader)

    results = {}
    for split, ids in (("train", train_ids), ("val", val_ids)):
        preds = predict(model, DataLoader(dataset, batch_size=20, sampler=ids))
        samples = [dataset.samples[i] for i in ids]
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(samples, preds, strict=True)]
    return results
