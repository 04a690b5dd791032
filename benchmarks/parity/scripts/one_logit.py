"""One logit and BCEWithLogitsLoss with malignant = 1, the reverse of the folders' alphabetical order."""

import shlex
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms

DATA = "two"
KIND = "checkpoint"
CHECKPOINT = "lesion_classifier.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 128 --resize squash --crop 1 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --classes other,malignant"
)


class LesionDataset(Dataset):
    def __init__(self, folder, transform):
        self.paths = sorted(folder.glob("*/*"))
        self.labels = [1 if path.parent.name == "malignant" else 0 for path in self.paths]
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), torch.tensor([self.labels[index]], dtype=torch.float32)


def main(data: Path, out: Path):
    torch.manual_seed(9)
    test_transform = transforms.Compose(
        [
            transforms.Resize((128, 128)),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    train_transform = transforms.Compose([transforms.RandomRotation(15), test_transform])
    train_set = LesionDataset(data / "train", train_transform)

    model = models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    model.fc = nn.Linear(512, 1)
    positives = sum(train_set.labels)
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor((len(train_set) - positives) / positives))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4)
    for _ in range(3):
        for images, labels in DataLoader(train_set, batch_size=16, shuffle=True):
            optimizer.zero_grad()
            criterion(model(images), labels).backward()
            optimizer.step()

    out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = LesionDataset(data / split, test_transform)
        with torch.no_grad():
            logits = torch.cat([model(images) for images, _ in DataLoader(ds, batch_size=16)]).squeeze(1)
        rows = zip(ds.paths, ds.labels, logits, strict=True)
        results[split] = [(str(path.relative_to(data)), label, int(logit > 0)) for path, label, logit in rows]
    return results
