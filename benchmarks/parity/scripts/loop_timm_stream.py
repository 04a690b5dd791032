"""timm's create_loader, whose prefetcher normalises the batches, over an IterableDataset with no length."""

import random
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import ImageDataset, create_loader
from timm.optim import create_optimizer_v2
from timm.utils import AverageMeter, accuracy, random_seed
from torch.utils.data import IterableDataset

DATA = "beans"
KIND = "loop"


class ShuffledStream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples
        self.transform = None  # set by create_loader

    def __iter__(self):
        for path, target in random.sample(self.samples, len(self.samples)):
            yield self.transform(Image.open(path).convert("RGB")), target


def make_loader(dataset, **kwargs):
    return create_loader(
        dataset,
        input_size=(3, 112, 112),
        batch_size=12,
        interpolation="bicubic",
        num_workers=0,
        persistent_workers=False,
        device=torch.device("cpu"),
        **kwargs,
    )


def main(data: Path, out: Path, on_epoch=None):
    random_seed(19)
    sets = {split: ImageDataset(str(data / split)) for split in ("train", "val")}
    loader_train = make_loader(ShuffledStream(sets["train"].reader.samples), is_training=True, scale=(0.5, 1.0))
    loader_eval = make_loader(sets["val"], crop_pct=0.95)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(sets["train"].reader.class_to_idx))
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.01)
    for epoch in range(4):
        model.train()
        for images, target in loader_train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), target).backward()
            optimizer.step()
        model.eval()
        top1 = AverageMeter()
        with torch.no_grad():
            for images, target in loader_eval:
                top1.update(accuracy(model(images), target)[0].item(), len(target))
        print(f"Test {epoch}: Acc@1 {top1.avg:.2f}")
        if on_epoch:
            on_epoch(epoch, model, loader_train, loader_eval)

    model.eval()
    results = {}
    for split, loader in (("train", make_loader(sets["train"], crop_pct=0.95)), ("val", loader_eval)):
        with torch.no_grad():
            preds = torch.cat([model(images).argmax(1) for images, _ in loader]).tolist()
        rows = zip(sets[split].reader.samples, preds, strict=True)
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in rows]
    return results
