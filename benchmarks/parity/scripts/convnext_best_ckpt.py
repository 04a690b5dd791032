"""A timm ConvNeXt in a LightningModule at 160 px with v2 transforms; ModelCheckpoint keeps the best epoch."""

import shlex
from pathlib import Path

import lightning as L
import timm
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

DATA = "wide"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "best.ckpt"
FLAGS = shlex.split(
    "--arch convnext_atto --size 160 --resize squash --crop 1 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


class TimmClassifier(L.LightningModule):
    def __init__(self, model_name, num_classes, learning_rate):
        super().__init__()
        self.save_hyperparameters()
        self.net = timm.create_model(model_name, pretrained=True, num_classes=num_classes)
        self.loss_fn = torch.nn.CrossEntropyLoss(label_smoothing=0.1)

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch, batch_idx):
        images, targets = batch
        return self.loss_fn(self(images), targets)

    def validation_step(self, batch, batch_idx):
        images, targets = batch
        self.log("val_loss", self.loss_fn(self(images), targets), prog_bar=True)

    def predict_step(self, batch, batch_idx):
        return self(batch[0]).argmax(dim=1)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.learning_rate, weight_decay=0.05)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=self.trainer.max_epochs)]


def main(data: Path, out: Path):
    L.seed_everything(42)
    eval_tf = v2.Compose(
        [
            v2.Resize((160, 160)),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )
    train_ds = ImageFolder(data / "train", v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), eval_tf]))
    val_ds = ImageFolder(data / "val", eval_tf)

    best = ModelCheckpoint(dirpath=out, filename="best", monitor="val_loss", enable_version_counter=False)
    trainer = L.Trainer(max_epochs=6, accelerator="cpu", logger=False, callbacks=[best])
    model = TimmClassifier("convnext_atto.d2_in1k", len(train_ds.classes), learning_rate=1e-4)
    trainer.fit(model, DataLoader(train_ds, batch_size=16, shuffle=True), DataLoader(val_ds, batch_size=16))

    model = TimmClassifier.load_from_checkpoint(best.best_model_path)
    results = {}
    for split in ("train", "val"):
        ds = ImageFolder(data / split, eval_tf)
        preds = torch.cat(trainer.predict(model, DataLoader(ds, batch_size=16))).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
