"""The Hugging Face recipe: set_transform with torchvision augmentation, a stacking collator and compute_metrics."""

from pathlib import Path

import torch
from datasets import ClassLabel, Dataset, Features, Image
from torchvision.transforms import (
    CenterCrop,
    Compose,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    ToTensor,
)
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments, set_seed

DATA = "wide"
KIND = "trainer"


def collate_fn(examples):
    return {
        "pixel_values": torch.stack([example["pixel_values"] for example in examples]),
        "labels": torch.tensor([example["label"] for example in examples]),
    }


def compute_metrics(eval_pred):
    return {"accuracy": float((eval_pred.predictions.argmax(-1) == eval_pred.label_ids).mean())}


def main(data: Path, out: Path, before_train=None):
    set_seed(23)
    names = sorted(d.name for d in (data / "train").iterdir())
    files = {split: sorted((data / split).glob("*/*")) for split in ("train", "val")}
    features = Features({"image": Image(), "label": ClassLabel(names=names)})
    ds = {
        split: Dataset.from_dict({"image": [str(f) for f in fs], "label": [f.parent.name for f in fs]}, features)
        for split, fs in files.items()
    }

    processor = AutoImageProcessor.from_pretrained("microsoft/resnet-18", size={"shortest_edge": 112})
    normalize = Normalize(processor.image_mean, processor.image_std)
    augment = Compose([RandomResizedCrop(112, scale=(0.4, 1.0)), RandomHorizontalFlip(), ToTensor(), normalize])
    centre = Compose([Resize(112), CenterCrop(112), ToTensor(), normalize])

    def preprocess_train(batch):
        batch["pixel_values"] = [augment(image.convert("RGB")) for image in batch["image"]]
        return batch

    def preprocess_val(batch):
        batch["pixel_values"] = [centre(image.convert("RGB")) for image in batch["image"]]
        return batch

    ds["train"].set_transform(preprocess_train)
    ds["val"].set_transform(preprocess_val)

    model = AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-18",
        id2label=dict(enumerate(names)),
        label2id={name: i for i, name in enumerate(names)},
        ignore_mismatched_sizes=True,
    )
    args = TrainingArguments(
        str(out),
        remove_unused_columns=False,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        learning_rate=3e-4,
        per_device_train_batch_size=12,
        num_train_epochs=4,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model,
        args,
        train_dataset=ds["train"],
        eval_dataset=ds["val"],
        data_collator=collate_fn,
        processing_class=processor,
        compute_metrics=compute_metrics,
    )
    if before_train:
        before_train(trainer)
    trainer.train()

    results = {}
    for split, fs in files.items():
        output = trainer.predict(ds[split].with_transform(preprocess_val))
        rows = zip(fs, output.label_ids, output.predictions.argmax(-1), strict=True)
        results[split] = [(str(f.relative_to(data)), int(y), int(p)) for f, y, p in rows]
    return results
