"""ResNet-18 from scratch at 32 px with the set's own mean and std; ImageFolder orders the folders 1, 10, 2, ..."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18

DATA = "numbered"
KIND = "checkpoint"
CHECKPOINT = "ckpt.pth"
EPOCHS = 14


def mean_and_std(data):
    ds = ImageFolder(data / "train", transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()]))
    pixels = torch.stack([x for x, _ in ds])
    return [[round(v, 4) for v in stat.tolist()] for stat in (pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)))]


def flags(data: Path) -> list[str]:
    mean, std = (",".join(map(str, stat)) for stat in mean_and_std(data))
    fixed = "--arch torchvision/resnet18 --size 32 --resize squash --crop 1 --interpolation bilinear"
    return [*fixed.split(), "--mean", mean, "--std", std, "--classes", ",".join(ImageFolder(data / "train").classes)]


def main(data: Path, out: Path):
    torch.manual_seed(2)
    mean, std = mean_and_std(data)
    transform_test = transforms.Compose(
        [transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(mean, std)]
    )
    trainset = ImageFolder(data / "train", transforms.Compose([transforms.RandomHorizontalFlip(), transform_test]))
    trainloader = DataLoader(trainset, batch_size=50, shuffle=True, drop_last=True)

    net = resnet18(num_classes=len(trainset.classes))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for inputs, targets in trainloader:
            optimizer.zero_grad()
            F.cross_entropy(net(inputs), targets).backward()
            optimizer.step()
        scheduler.step()

    net.eval()
    results = {}
    for split in ("train", "val"):
        ds = ImageFolder(data / split, transform_test)
        with torch.no_grad():
            preds = [p for x, _ in DataLoader(ds, batch_size=100) for p in net(x).argmax(1).tolist()]
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.imgs, preds, strict=True)]

    acc = 100 * sum(y == p for _, y, p in results["val"]) / len(results["val"])
    out.mkdir(parents=True, exist_ok=True)
    torch.save({"net": net.state_dict(), "acc": acc, "epoch": EPOCHS}, out / CHECKPOINT)
    return results
