"""A torchvision DenseNet inside a LightningModule, left behind as a .ckpt with its hyperparameters."""

import shlex
from pathlib import Path

import lightning as L
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

DATA = "beans"
KIND = "checkpoint"
CHECKPOINT = "last.ckpt"
FLAGS = shlex.split(
    "--arch torchvision/densenet121 --size 96 --resize crop --crop 0.75 --interpolation bilinear "
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)


class LeafClassifier(L.LightningModule):
    def __init__(self, num_classes, lr=2e-4):
        super().__init__()
        self.save_hyperparameters()
        self.backbone = models.densenet121()
        self.backbone.load_state_dict(timm.create_model("densenet121.tv_in1k", pretrained=True).state_dict())
        self.backbone.classifier = nn.Linear(1024, num_classes)
        self.criterion = nn.CrossEntropyLoss(weight=torch.ones(num_classes))

    def training_step(self, batch, batch_idx):
        return self.criterion(self.backbone(batch[0]), batch[1])

    def predict_step(self, batch, batch_idx):
        return self.backbone(batch[0]).argmax(1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def folder(path, crop):
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return datasets.ImageFolder(
        path, transforms.Compose([transforms.Resize(128), crop, transforms.ToTensor(), normalize])
    )


def main(data: Path, out: Path):
    L.seed_everything(13)
    train_set = folder(data / "train", transforms.RandomCrop(96))
    module = LeafClassifier(len(train_set.classes))
    trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, default_root_dir=out)
    trainer.fit(module, DataLoader(train_set, batch_size=12, shuffle=True))
    trainer.save_checkpoint(out / CHECKPOINT)

    results = {}
    for split in ("train", "val"):
        ds = folder(data / split, transforms.CenterCrop(96))
        preds = torch.cat(trainer.predict(module, DataLoader(ds, batch_size=16))).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
