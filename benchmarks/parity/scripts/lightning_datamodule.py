"""The usual Lightning project: a DataModule, torchmetrics, a CSV logger and ModelCheckpoint on val_acc."""

from pathlib import Path

import lightning as L
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from torchmetrics import Accuracy
from torchvision import transforms
from torchvision.datasets import ImageFolder

DATA = "wide"
KIND = "lightning"


class LeafDataModule(L.LightningDataModule):
    def __init__(self, root, batch_size=12):
        super().__init__()
        self.root, self.batch_size = root, batch_size
        tail = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        self.augment = transforms.Compose(
            [transforms.RandomResizedCrop(112, scale=(0.4, 1.0)), transforms.RandomHorizontalFlip(), *tail]
        )
        self.transform = transforms.Compose([transforms.Resize(128), transforms.CenterCrop(112), *tail])

    def setup(self, stage=None):
        self.train_set = ImageFolder(self.root / "train", self.augment)
        self.val_set = ImageFolder(self.root / "val", self.transform)

    def train_dataloader(self):
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)


class LitModel(L.LightningModule):
    def __init__(self, num_classes, lr=1e-3):
        super().__init__()
        self.save_hyperparameters()
        self.model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=num_classes)
        self.val_acc = Accuracy("multiclass", num_classes=num_classes)

    def forward(self, x):
        return self.model(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        self.val_acc(logits, y)
        self.log("val_loss", F.cross_entropy(logits, y), prog_bar=True)
        self.log("val_acc", self.val_acc, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def main(data: Path, out: Path, callbacks=()):
    L.seed_everything(20)
    dm = LeafDataModule(data)
    model = LitModel(num_classes=len(list((data / "train").iterdir())))
    trainer = L.Trainer(
        max_epochs=4,
        accelerator="cpu",
        logger=CSVLogger(out),
        log_every_n_steps=5,
        callbacks=[ModelCheckpoint(monitor="val_acc", mode="max"), *callbacks],
    )
    trainer.fit(model, datamodule=dm)

    model.eval()
    results = {}
    for split in ("train", "val"):
        ds = ImageFolder(data / split, dm.transform)
        with torch.no_grad():
            preds = torch.cat([model(x).argmax(1) for x, _ in DataLoader(ds, 16)]).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
