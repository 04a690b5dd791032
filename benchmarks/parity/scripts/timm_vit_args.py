"""A timm ViT with create_transform and its own data config, saved with an argparse Namespace as timm does."""

import shlex
from argparse import Namespace
from pathlib import Path

import timm
import torch
from timm.data import ImageDataset, create_transform, resolve_model_data_config
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import random_seed
from torch.utils.data import DataLoader

DATA = "wide"
KIND = "checkpoint"
CHECKPOINT = "model_best.pth.tar"
FLAGS = shlex.split(
    "--arch vit_tiny_patch16_224 --size 224 --resize crop --crop 0.9 --interpolation bicubic "
    "--mean 0.5,0.5,0.5 --std 0.5,0.5,0.5"
)


def main(data: Path, out: Path):
    dataset = ImageDataset(str(data / "train"))
    args = Namespace(
        model="vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        num_classes=len(dataset.reader.class_to_idx),
        img_size=None,
        crop_pct=None,
        mean=None,
        std=None,
        interpolation="",
        batch_size=8,
        opt="adamw",
        lr=1e-4,
        smoothing=0.1,
        epochs=2,
        seed=42,
    )
    random_seed(args.seed)
    model = timm.create_model(args.model, pretrained=True, num_classes=args.num_classes)
    timm.utils.freeze(model, ["patch_embed", *(f"blocks.{i}" for i in range(6))])
    model.cls_token.requires_grad = model.pos_embed.requires_grad = False
    config = resolve_model_data_config(model)
    dataset.transform = create_transform(**config, is_training=True, scale=(0.5, 1.0))
    optimizer = create_optimizer_v2(model, args.opt, lr=args.lr, weight_decay=0.05)
    loss_fn = LabelSmoothingCrossEntropy(args.smoothing)

    for _ in range(args.epochs):
        for images, target in DataLoader(dataset, args.batch_size, shuffle=True):
            optimizer.zero_grad()
            loss_fn(model(images), target).backward()
            optimizer.step()

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = ImageDataset(str(data / split), transform=create_transform(**config))
        pairs = []
        with torch.inference_mode():
            for images, target in DataLoader(ds, args.batch_size):
                pairs += zip(target.tolist(), model(images).argmax(-1).tolist(), strict=True)
        results[split] = [(f"{split}/{name}", *pair) for name, pair in zip(ds.filenames(), pairs, strict=True)]

    state = {
        "epoch": args.epochs - 1,
        "arch": args.model,
        "state_dict": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "version": 2,
        "args": args,
        "metric": 100 * sum(y == p for _, y, p in results["val"]) / len(results["val"]),
    }
    out.mkdir(parents=True, exist_ok=True)
    torch.save(state, out / CHECKPOINT)
    return results
