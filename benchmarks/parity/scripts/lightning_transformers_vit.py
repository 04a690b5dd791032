"""A transformers DINOv2 in a LightningModule that makes its own loaders, whose batches are dicts."""

from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, AutoModelForImageClassification

DATA = "cifar"
KIND = "lightning"
PART = "written afterwards"

MODEL_NAME = "facebook/dinov2-small"


class DinoFineTuner(pl.LightningModule):
    def __init__(self, train_ds, val_ds):
        super().__init__()
        self.train_ds, self.val_ds = train_ds, val_ds
        self.processor = AutoImageProcessor.from_pretrained(
            MODEL_NAME, size={"shortest_edge": 96}, crop_size={"height": 84, "width": 84}
        )
        self.vit = AutoModelForImageClassification.from_pretrained(
            MODEL_NAME, id2label=dict(enumerate(train_ds.classes)), label2id=train_ds.class_to_idx
        ).train()
        self.vit.dinov2.requires_grad_(False)
        self.vit.dinov2.encoder.layer[-2:].requires_grad_(True)

    def forward(self, pixel_values):
        return self.vit(pixel_values=pixel_values).logits

    def training_step(self, batch, batch_idx):
        loss = self.vit(**batch).loss
        self.log("training_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        outputs = self.vit(**batch)
        self.log("validation_loss", outputs.loss)
        self.log("validation_accuracy", (outputs.logits.argmax(-1) == batch["labels"]).float().mean(), prog_bar=True)

    def configure_optimizers(self):
        head = {"params": self.vit.classifier.parameters(), "lr": 1e-3}
        return torch.optim.AdamW([{"params": self.vit.dinov2.parameters()}, head], lr=2e-5)

    def collate(self, samples):
        images, labels = zip(*samples, strict=True)
        pixel_values = self.processor(list(images), return_tensors="pt")["pixel_values"]
        return {"pixel_values": pixel_values, "labels": torch.tensor(labels)}

    def train_dataloader(self):
        return DataLoader(self.train_ds, batch_size=16, shuffle=True, collate_fn=self.collate)

    def val_dataloader(self):
        return DataLoader(self.val_ds, batch_size=16, collate_fn=self.collate)


def main(data: Path, out: Path, callbacks=()):
    pl.seed_everything(0)
    sets = {split: ImageFolder(data / split) for split in ("train", "val")}
    model = DinoFineTuner(sets["train"], sets["val"])
    trainer = pl.Trainer(
        max_epochs=3,
        accelerator="cpu",
        gradient_clip_val=1.0,
        log_every_n_steps=10,
        default_root_dir=out,
        callbacks=list(callbacks),
    )
    trainer.fit(model)

    model.eval()
    results = {}
    for split, ds in sets.items():
        with torch.no_grad():
            batches = DataLoader(ds, batch_size=16, collate_fn=model.collate)
            preds = torch.cat([model(batch["pixel_values"]).argmax(-1) for batch in batches]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
