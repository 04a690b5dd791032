"""Two deliveries of photos joined by ConcatDataset; the data sets yield PIL images and collate_fn transforms them."""

from functools import partial
from pathlib import Path

import timm
import torch
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

DATA = "wide"
KIND = "loop"

to_tensor = T.Compose([T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
train_tf = T.Compose([T.RandomResizedCrop(112, scale=(0.5, 1.0)), T.RandomHorizontalFlip(), to_tensor])
eval_tf = T.Compose([T.Resize(128), T.CenterCrop(112), to_tensor])


def collate(batch, transform):
    images, labels = zip(*batch, strict=True)
    return torch.stack([transform(image) for image in images]), torch.tensor(labels)


@torch.no_grad()
def evaluate(model, loader, samples, data):
    model.eval()
    preds = torch.cat([model(x).argmax(1) for x, _ in loader]).tolist()
    return [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(samples, preds, strict=True)]


def main(data: Path, out: Path, on_epoch=None):
    torch.manual_seed(18)
    later = {str(f) for f in sorted((data / "train").glob("*/*"))[::3]}
    first = ImageFolder(data / "train", is_valid_file=lambda f: f not in later)
    second = ImageFolder(data / "train", is_valid_file=lambda f: f in later)
    train_set, val_set = ConcatDataset([first, second]), ImageFolder(data / "val")
    train_loader = DataLoader(train_set, 12, shuffle=True, collate_fn=partial(collate, transform=train_tf))
    val_loader = DataLoader(val_set, 12, collate_fn=partial(collate, transform=eval_tf))

    model = timm.create_model("convnext_atto.d2_in1k", pretrained=True, num_classes=len(first.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for epoch in range(4):
        model.train()
        for x, y in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        rows = evaluate(model, val_loader, val_set.samples, data)
        print(epoch, sum(y == p for _, y, p in rows) / len(rows))
        if on_epoch:
            on_epoch(epoch, model, train_loader, val_loader)

    clean_loader = DataLoader(train_set, 12, collate_fn=partial(collate, transform=eval_tf))
    return {
        "train": evaluate(model, clean_loader, first.samples + second.samples, data),
        "val": evaluate(model, val_loader, val_set.samples, data),
    }
