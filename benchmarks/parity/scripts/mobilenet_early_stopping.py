"""A timm MobileNet on two classes with the transforms of its data config, stopped early on validation loss."""

import shlex
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

DATA = "two"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "best_checkpoint.pt"
FLAGS = shlex.split(
    "--arch mobilenetv3_small_100 --size 224 --resize crop --crop 0.875 --interpolation bicubic "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


@torch.no_grad()
def get_logits(model, dataset):
    model.eval()
    return torch.cat([model(images) for images, _ in DataLoader(dataset, batch_size=16)])


def main(data: Path, out: Path):
    torch.manual_seed(7)
    out.mkdir(parents=True, exist_ok=True)
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=2)
    data_config = timm.data.resolve_data_config(model.pretrained_cfg)
    eval_transform = timm.data.create_transform(**data_config)
    train_ds = ImageFolder(data / "train", timm.data.create_transform(**data_config, is_training=True))
    val_ds = ImageFolder(data / "val", eval_transform)

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.01)
    best_loss, patience, waited = float("inf"), 2, 0
    for epoch in range(6):
        model.train()
        for images, labels in DataLoader(train_ds, batch_size=16, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()

        val_loss = F.cross_entropy(get_logits(model, val_ds), torch.tensor(val_ds.targets)).item()
        print(f"epoch {epoch}: val_loss={val_loss:.4f}")
        if val_loss < best_loss:
            best_loss, waited = val_loss, 0
            state = {
                "epoch": epoch,
                "model_state_dict": model.state_dict(),
                "optimizer_state_dict": optimizer.state_dict(),
                "loss": val_loss,
            }
            torch.save(state, out / CHECKPOINT)
        else:
            waited += 1
            if waited == patience:
                break

    model.load_state_dict(torch.load(out / CHECKPOINT)["model_state_dict"])
    results = {}
    for split in ("train", "val"):
        ds = ImageFolder(data / split, eval_transform)
        preds = get_logits(model, ds).argmax(1).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
