"""The pytorch_lightning import, a module without forward, and two validation loaders: clean first, then blurred."""

from pathlib import Path

import pytorch_lightning as pl
import timm
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

DATA = "cifar"
KIND = "lightning"


class Robustness(pl.LightningModule):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def training_step(self, batch, batch_idx):
        images, labels = batch
        return cross_entropy(self.classifier(images), labels)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        images, labels = batch
        logits = self.classifier(images)
        self.log("val_loss", cross_entropy(logits, labels))
        self.log("val_acc", (logits.argmax(-1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1.5e-4)


def images(folder, *extra):
    return ImageFolder(folder, T.Compose([T.Resize((80, 80)), *extra, T.ToTensor(), T.Normalize(0.5, 0.5)]))


def main(data: Path, out: Path, callbacks=()):
    pl.seed_everything(22)
    train_set = images(data / "train", T.RandomHorizontalFlip())
    val_sets = [images(data / "val"), images(data / "val", T.GaussianBlur(9, sigma=3.0))]
    vit = timm.create_model(
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k", pretrained=True, img_size=80, num_classes=len(train_set.classes)
    )
    trainer = pl.Trainer(max_epochs=3, accelerator="cpu", logger=False, default_root_dir=out, callbacks=list(callbacks))
    trainer.fit(Robustness(vit), DataLoader(train_set, 20, shuffle=True), [DataLoader(ds, 20) for ds in val_sets])

    vit.eval()
    results = {}
    for split in ("train", "val"):
        ds = images(data / split)
        with torch.no_grad():
            preds = torch.cat([vit(x).argmax(-1) for x, _ in DataLoader(ds, 20)]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
