"""The float32 loop that a user would write in place of `attnscope train`. It keeps the best weights."""

import argparse
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def loaders(options, device):
    resize = transforms.Resize((options.size, options.size))
    augment = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomRotation(15, transforms.InterpolationMode.BILINEAR, fill=[round(255 * x) for x in MEAN]),
        transforms.ColorJitter(0.2, 0.2),
    ]
    normalise = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    train = datasets.ImageFolder(options.data / "train", transforms.Compose([resize, *augment, *normalise]))
    val = datasets.ImageFolder(options.data / "val", transforms.Compose([resize, *normalise]))
    settings = {
        "batch_size": options.batch_size,
        "num_workers": options.workers,
        "persistent_workers": options.workers > 0,
        "pin_memory": device == "cuda",
    }
    return DataLoader(train, shuffle=True, drop_last=True, **settings), DataLoader(val, **settings)


@torch.inference_mode()
def accuracy(model, loader, device):
    model.eval()
    right = sum((model(images.to(device)).argmax(1).cpu() == labels).sum().item() for images, labels in loader)
    return right / len(loader.dataset)


def main(options):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train, val = loaders(options, device)
    sized = {"img_size": options.size} if options.model.startswith("vit") else {}
    model = timm.create_model(options.model, num_classes=len(train.dataset.classes), **sized).to(device)
    if options.optimiser == "sgd":
        optimiser = torch.optim.SGD(model.parameters(), options.lr, 0.9, 0, options.weight_decay, nesterov=True)
    else:
        optimiser = torch.optim.AdamW(model.parameters(), options.lr, weight_decay=options.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, options.lr, options.epochs * len(train), pct_start=0.1, cycle_momentum=False
    )
    best = -1
    for epoch in range(1, options.epochs + 1):
        started = time.perf_counter()
        model.train()
        for images, labels in train:
            images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            optimiser.zero_grad()
            F.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            if options.clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), options.clip)
            optimiser.step()
            schedule.step()
        now, seconds = accuracy(model, val, device), time.perf_counter() - started
        if now > best:
            best = now
            torch.save(model.state_dict(), options.out)
        print(f"epoch {epoch} seconds {seconds:.3f} accuracy {now:.4f} best {best:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="train/ and val/ of class folders")
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", default="best.pt")
    parser.add_argument("--optimiser", choices=("adamw", "sgd"), default="adamw")
    defaults = {"epochs": 20, "size": 224, "batch-size": 32, "lr": 3e-4, "weight-decay": 0.05, "clip": 1.0}
    for name, default in (defaults | {"workers": 4}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    torch.multiprocessing.set_start_method("fork")  # With the default, workers would spend seconds on imports.
    main(parser.parse_args())
