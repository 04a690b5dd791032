"""ConvNeXt at 299 px with v2 transforms on tensors and no crop margin; the averaged weights are what is saved."""

import shlex
from pathlib import Path

import timm
import torch
from timm.utils import ModelEmaV3
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "convnext_ema.pt"
FLAGS = shlex.split(
    "--arch convnext_atto --size 299 --resize crop --crop 1 --interpolation bicubic "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


def pipeline(*geometry: v2.Transform) -> v2.Compose:
    to_float = v2.ToDtype(torch.float32, scale=True)
    return v2.Compose([v2.ToImage(), *geometry, to_float, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])


@torch.inference_mode()
def predict(model: torch.nn.Module, data: Path, split: str) -> list[tuple[str, int, int]]:
    ds = ImageFolder(data / split, pipeline(v2.Resize(299, InterpolationMode.BICUBIC), v2.CenterCrop(299)))
    logits = torch.cat([model(x) for x, _ in DataLoader(ds, batch_size=8)])
    return [(str(Path(f).relative_to(data)), y, int(z.argmax())) for (f, y), z in zip(ds.samples, logits, strict=True)]


def main(data: Path, out: Path):
    torch.manual_seed(4)
    ds = ImageFolder(data / "train", pipeline(v2.RandomResizedCrop(299, scale=(0.6, 1.0)), v2.RandomHorizontalFlip()))
    model = timm.create_model("convnext_atto.d2_in1k", pretrained=True, num_classes=len(ds.classes))
    ema = ModelEmaV3(model, decay=0.8)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.05)

    for _ in range(2):
        for x, y in DataLoader(ds, batch_size=8, shuffle=True):
            optimizer.zero_grad(set_to_none=True)
            torch.nn.functional.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            ema.update(model)

    out.mkdir(parents=True, exist_ok=True)
    torch.save(ema.state_dict(), out / CHECKPOINT)
    return {split: predict(ema.module.eval(), data, split) for split in ("train", "val")}
