"""Loaders of uint8 images that on_after_batch_transfer flips and normalises, with the sanity check turned off."""

from pathlib import Path

import lightning.pytorch as pl
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

DATA = "tiles"
KIND = "lightning"


class DefectNet(pl.LightningModule):
    def __init__(self, n_classes):
        super().__init__()
        self.net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=n_classes)
        self.loss = torch.nn.CrossEntropyLoss()
        self.flip = v2.RandomHorizontalFlip()
        self.normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    def forward(self, x):
        return self.net(x)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        x, y = batch
        if self.trainer.training:
            x = self.flip(x)
        return self.normalize(x.float() / 255), y

    def training_step(self, batch, batch_idx):
        x, y = batch
        return self.loss(self(x), y)

    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        self.log_dict({"val_loss": self.loss(logits, y), "val_acc": (logits.argmax(1) == y).float().mean()})

    def predict_step(self, batch, batch_idx):
        return self(batch[0]).argmax(1)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main(data: Path, out: Path, callbacks=()):
    pl.seed_everything(21)
    as_bytes = v2.Compose([v2.Resize((112, 112)), v2.PILToTensor()])
    sets = {split: ImageFolder(data / split, as_bytes) for split in ("train", "val")}
    model = DefectNet(len(sets["train"].classes))
    trainer = pl.Trainer(
        max_epochs=4,
        accelerator="cpu",
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        default_root_dir=out,
        callbacks=list(callbacks),
    )
    trainer.fit(model, DataLoader(sets["train"], 16, shuffle=True, drop_last=True), DataLoader(sets["val"], 16))

    results = {}
    for split, ds in sets.items():
        preds = torch.cat(trainer.predict(model, DataLoader(ds, 16))).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
