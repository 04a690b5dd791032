"""The folder that Trainer.save_model leaves; torchvision transforms borrow the processor's size and statistics."""

import shlex
from pathlib import Path

import torch
from datasets import Image, load_dataset
from torchvision import transforms as T
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments, set_seed

DATA = "wide"
KIND = "checkpoint"
PART = "written afterwards"
CHECKPOINT = "leaf-classifier"
FLAGS = shlex.split(
    "--size 224 --resize crop --crop 1 --interpolation bilinear --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)

model_checkpoint = "microsoft/resnet-18"


def apply(transform):
    return lambda batch: {
        "pixel_values": [transform(image.convert("RGB")) for image in batch["image"]],
        "label": batch["label"],
    }


def collate(rows):
    pixel_values = torch.stack([row["pixel_values"] for row in rows])
    return {"pixel_values": pixel_values, "labels": torch.tensor([row["label"] for row in rows])}


def main(data: Path, out: Path):
    set_seed(1337)
    dataset = load_dataset("imagefolder", data_dir=str(data))
    labels = dataset["train"].features["label"].names

    image_processor = AutoImageProcessor.from_pretrained(model_checkpoint)
    size = image_processor.size["shortest_edge"]
    normalize = T.Normalize(mean=image_processor.image_mean, std=image_processor.image_std)
    train_tf = T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor(), normalize])
    val_tf = T.Compose([T.Resize(size), T.CenterCrop(size), T.ToTensor(), normalize])

    model = AutoModelForImageClassification.from_pretrained(
        model_checkpoint,
        id2label={str(i): label for i, label in enumerate(labels)},
        label2id={label: str(i) for i, label in enumerate(labels)},
        ignore_mismatched_sizes=True,
    )
    training_args = TrainingArguments(
        output_dir=str(out / CHECKPOINT),
        num_train_epochs=2,
        learning_rate=2e-4,
        per_device_train_batch_size=8,
        save_strategy="no",
        remove_unused_columns=False,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=dataset["train"].with_transform(apply(train_tf)),
        data_collator=collate,
        processing_class=image_processor,
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()

    results = {}
    for split, ds in (("train", dataset["train"]), ("val", dataset["validation"])):
        preds = trainer.predict(ds.with_transform(apply(val_tf))).predictions.argmax(-1).tolist()
        rows = zip(ds.cast_column("image", Image(decode=False)), preds, strict=True)
        results[split] = [(Path(*Path(row["image"]["path"]).parts[-3:]).as_posix(), row["label"], p) for row, p in rows]
    return results
