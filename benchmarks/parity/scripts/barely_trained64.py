"""A first try, barely trained on purpose: one epoch of gentle SGD at 64 px, so that most decisions are close."""

import shlex
from pathlib import Path

import timm
import torch
import torchvision
from torchvision import transforms

DATA = "cifar"
KIND = "checkpoint"
CHECKPOINT = "net.pth"
FLAGS = shlex.split(
    "--arch torchvision/resnet18 --size 64 --resize crop --crop 1 --interpolation bilinear "
    "--mean 0.5,0.5,0.5 --std 0.5,0.5,0.5"
)


def main(data: Path, out: Path):
    torch.manual_seed(12)
    transform = transforms.Compose(
        [
            transforms.Resize(64),
            transforms.CenterCrop(64),
            transforms.ToTensor(),
            transforms.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
        ]
    )
    trainset = torchvision.datasets.ImageFolder(data / "train", transform)
    testset = torchvision.datasets.ImageFolder(data / "val", transform)

    net = torchvision.models.resnet18()
    net.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    net.fc = torch.nn.Linear(512, len(trainset.classes))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.003, momentum=0.9)
    for inputs, labels in torch.utils.data.DataLoader(trainset, batch_size=16, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(inputs), labels).backward()
        optimizer.step()

    out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), out / CHECKPOINT)

    net.eval()
    results = {"train": [], "val": []}
    for split, ds in (("train", trainset), ("val", testset)):
        for i, (path, label) in enumerate(ds.samples):
            with torch.no_grad():
                predicted = net(ds[i][0].unsqueeze(0)).argmax().item()
            results[split].append((str(Path(path).relative_to(data)), label, predicted))
    return results
