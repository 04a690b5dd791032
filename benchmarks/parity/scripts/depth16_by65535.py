"""16-bit images divided by 65535, though they hold only 12 bits, into a one-channel timm ResNet at 128 px."""

import shlex
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional as TF

DATA = "tiles16"
KIND = "checkpoint"
CHECKPOINT = "weights_final.pt"
FLAGS = shlex.split(
    "--arch resnet18 --size 128 --resize squash --crop 1 --interpolation bilinear --gray --levels 0,65535 "
    "--mean 0,0,0 --std 1,1,1"
)


class Micrographs(Dataset):
    def __init__(self, root):
        self.classes = sorted(d.name for d in root.iterdir())
        self.files = sorted(root.glob("*/*"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        raw = np.asarray(Image.open(self.files[i]).convert("I"), dtype=np.float32)
        img = torch.from_numpy(raw / 65535.0).unsqueeze(0)
        return TF.resize(img, [128, 128], antialias=True), self.classes.index(self.files[i].parent.name)


def main(data: Path, out: Path):
    torch.manual_seed(7)
    sets = {split: Micrographs(data / split) for split in ("train", "val")}
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=len(sets["train"].classes))
    opt = torch.optim.Adam(net.parameters(), lr=1e-3)
    sched = torch.optim.lr_scheduler.StepLR(opt, step_size=3, gamma=0.1)
    for _ in range(5):
        for x, y in DataLoader(sets["train"], batch_size=12, shuffle=True, drop_last=True):
            opt.zero_grad()
            torch.nn.functional.cross_entropy(net(x), y).backward()
            opt.step()
        sched.step()

    out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), out / CHECKPOINT)

    net.eval()
    results = {}
    for split, ds in sets.items():
        pairs = []
        with torch.no_grad():
            for x, y in DataLoader(ds, batch_size=16):
                pairs += zip(y.tolist(), net(x).argmax(1).tolist(), strict=True)
        results[split] = [(str(f.relative_to(data)), *pair) for f, pair in zip(ds.files, pairs, strict=True)]
    return results
