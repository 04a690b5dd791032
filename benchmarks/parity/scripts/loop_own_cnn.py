"""A beginner's own three-layer CNN from scratch, with one ImageFolder divided by random_split."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms

DATA = "beans"
KIND = "loop"
PART = "written afterwards"


class SimpleCNN(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, kernel_size=3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, kernel_size=3, padding=1)
        self.conv3 = nn.Conv2d(32, 64, kernel_size=3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.dropout = nn.Dropout(0.25)
        self.fc1 = nn.Linear(64 * 8 * 8, 128)
        self.fc2 = nn.Linear(128, num_classes)

    def forward(self, x):
        x = self.pool(F.relu(self.conv1(x)))
        x = self.pool(F.relu(self.conv2(x)))
        x = self.pool(F.relu(self.conv3(x)))
        x = x.view(-1, 64 * 8 * 8)
        return self.fc2(self.dropout(F.relu(self.fc1(x))))


def main(data: Path, out: Path, on_epoch=None):
    torch.manual_seed(42)
    transform = transforms.Compose(
        [transforms.Resize((64, 64)), transforms.ToTensor(), transforms.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))]
    )
    dataset = datasets.ImageFolder(data / "train", transform=transform)
    train_set, val_set = random_split(dataset, [0.8, 0.2])
    train_loader = DataLoader(train_set, batch_size=16, shuffle=True)
    val_loader = DataLoader(val_set, batch_size=16, shuffle=False)

    model = SimpleCNN(len(dataset.classes))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    for epoch in range(10):
        model.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            criterion(model(images), labels).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            correct = sum((model(images).argmax(1) == labels).sum().item() for images, labels in val_loader)
        print(f"Epoch {epoch + 1}: validation accuracy {100 * correct / len(val_set):.2f}%")
        if on_epoch:
            on_epoch(epoch, model, train_loader, val_loader)

    model.eval()
    results = {}
    for split, subset in (("train", train_set), ("val", val_set)):
        with torch.no_grad():
            preds = torch.cat([model(images).argmax(1) for images, _ in DataLoader(subset, batch_size=16)]).tolist()
        samples = [dataset.samples[i] for i in subset.indices]
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(samples, preds, strict=True)]
    return results
