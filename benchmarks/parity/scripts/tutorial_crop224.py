"""Transfer learning as tutorials teach it: random crops, Resize(256) + CenterCrop(224), best weights kept."""

import copy
import shlex
from pathlib import Path

import timm
import torch
from torch import nn, optim
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "best_model_params.pt"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 224 --resize crop --crop 0.875 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
tfms = {
    "train": transforms.Compose(
        [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalize]
    ),
    "val": transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), normalize]),
}


def main(data: Path, out: Path):
    torch.manual_seed(0)
    sets = {phase: datasets.ImageFolder(data / phase, tfms[phase]) for phase in tfms}
    loaders = {phase: DataLoader(sets[phase], batch_size=8, shuffle=True) for phase in tfms}

    model = models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    for name, param in model.named_parameters():
        param.requires_grad = name.startswith("layer4")
    model.fc = nn.Linear(model.fc.in_features, len(sets["train"].classes))
    criterion = nn.CrossEntropyLoss()
    optimizer = optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    best_acc, best_weights = -1.0, None
    for epoch in range(2):
        for phase in ("train", "val"):
            model.train(phase == "train")
            correct = 0
            for inputs, labels in loaders[phase]:
                with torch.set_grad_enabled(phase == "train"):
                    outputs = model(inputs)
                if phase == "train":
                    optimizer.zero_grad()
                    criterion(outputs, labels).backward()
                    optimizer.step()
                correct += (outputs.argmax(1) == labels).sum().item()
            acc = correct / len(sets[phase])
            print(f"epoch {epoch} {phase} acc {acc:.3f}")
            if phase == "val" and acc > best_acc:
                best_acc, best_weights = acc, copy.deepcopy(model.state_dict())

    model.load_state_dict(best_weights)
    out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), out / CHECKPOINT)

    model.eval()
    results = {}
    for phase in ("train", "val"):
        ds = datasets.ImageFolder(data / phase, tfms["val"])
        with torch.no_grad():
            preds = torch.cat([model(x).argmax(1) for x, _ in DataLoader(ds, batch_size=8)]).tolist()
        results[phase] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
