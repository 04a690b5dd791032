"""load_dataset("imagefolder") divided by train_test_split, with gradient accumulation and the best model reloaded."""

from pathlib import Path

import numpy as np
from datasets import Image, load_dataset
from sklearn.metrics import accuracy_score
from transformers import (
    AutoImageProcessor,
    AutoModelForImageClassification,
    DefaultDataCollator,
    Trainer,
    TrainingArguments,
    set_seed,
)

DATA = "beans"
KIND = "trainer"
PART = "written afterwards"

checkpoint = "facebook/dinov2-small"


def compute_metrics(eval_pred):
    logits, labels = eval_pred
    return {"accuracy": accuracy_score(labels, np.argmax(logits, axis=1))}


def main(data: Path, out: Path, before_train=None):
    set_seed(42)
    leaves = load_dataset("imagefolder", data_dir=str(data / "train"), split="train")
    names = leaves.features["label"].names
    leaves = leaves.train_test_split(test_size=0.25, stratify_by_column="label", seed=42)
    processor = AutoImageProcessor.from_pretrained(
        checkpoint, size={"shortest_edge": 112}, crop_size={"height": 98, "width": 98}
    )

    def transform(examples):
        inputs = processor([image.convert("RGB") for image in examples["image"]], return_tensors="pt")
        inputs["label"] = examples["label"]
        return inputs

    prepared = leaves.with_transform(transform)
    model = AutoModelForImageClassification.from_pretrained(
        checkpoint,
        num_labels=len(names),
        id2label=dict(enumerate(names)),
        label2id={name: i for i, name in enumerate(names)},
    )
    training_args = TrainingArguments(
        output_dir=str(out),
        remove_unused_columns=False,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        learning_rate=2e-5,
        warmup_steps=3,
        num_train_epochs=3,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        logging_steps=10,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=prepared["train"],
        eval_dataset=prepared["test"],
        data_collator=DefaultDataCollator(),
        processing_class=processor,
        compute_metrics=compute_metrics,
    )
    if before_train:
        before_train(trainer)
    trainer.train()

    results = {}
    for split, key in (("train", "train"), ("val", "test")):
        preds = trainer.predict(prepared[key]).predictions.argmax(-1).tolist()
        rows = zip(leaves[key].cast_column("image", Image(decode=False)), preds, strict=True)
        results[split] = [(Path(*Path(row["image"]["path"]).parts[-3:]).as_posix(), row["label"], p) for row, p in rows]
    return results
