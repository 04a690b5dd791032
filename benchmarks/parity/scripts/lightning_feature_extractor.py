"""Transfer learning in Lightning: a ResNet without its last layer runs under no_grad, and EarlyStopping watches."""

from pathlib import Path

import lightning as L
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics.functional import accuracy
from torchvision import datasets, models, transforms

DATA = "two"
KIND = "lightning"
PART = "written afterwards"


class TransferModel(L.LightningModule):
    def __init__(self, num_classes=2):
        super().__init__()
        self.num_classes = num_classes
        resnet = models.resnet18()
        resnet.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
        self.feature_extractor = nn.Sequential(*list(resnet.children())[:-1]).eval()
        self.classifier = nn.Linear(resnet.fc.in_features, num_classes)

    def forward(self, x):
        with torch.no_grad():
            features = self.feature_extractor(x).flatten(1)
        return self.classifier(features)

    def shared_step(self, batch, stage):
        x, y = batch
        logits = self(x)
        loss = F.cross_entropy(logits, y)
        acc = accuracy(logits, y, task="multiclass", num_classes=self.num_classes)
        self.log_dict({f"{stage}_loss": loss, f"{stage}_acc": acc}, prog_bar=True)
        return loss

    def training_step(self, batch, batch_idx):
        return self.shared_step(batch, "train")

    def validation_step(self, batch, batch_idx):
        self.shared_step(batch, "val")

    def configure_optimizers(self):
        return torch.optim.Adam(self.classifier.parameters(), lr=5e-3)


def main(data: Path, out: Path, callbacks=()):
    L.seed_everything(1234)
    preprocess = transforms.Compose(
        [
            transforms.Resize((128, 128)),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    train_set = datasets.ImageFolder(
        data / "train", transforms.Compose([transforms.RandomHorizontalFlip(), preprocess])
    )
    val_set = datasets.ImageFolder(data / "val", preprocess)

    model = TransferModel()
    trainer = L.Trainer(
        default_root_dir=out,
        accelerator="cpu",
        max_epochs=6,
        log_every_n_steps=4,
        callbacks=[EarlyStopping(monitor="val_loss", patience=2), *callbacks],
    )
    trainer.fit(model, DataLoader(train_set, batch_size=16, shuffle=True), DataLoader(val_set, batch_size=16))

    model.freeze()
    results = {}
    for split in ("train", "val"):
        ds = datasets.ImageFolder(data / split, preprocess)
        preds = [p for x, _ in DataLoader(ds, batch_size=16) for p in model(x).argmax(1).tolist()]
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
