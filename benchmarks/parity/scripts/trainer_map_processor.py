"""dataset.map runs the processor once, leaving only pixel values and labels; DINOv2 trains its head on them."""

from pathlib import Path

import numpy as np
from datasets import Dataset, DatasetDict
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments, set_seed

DATA = "beans"
KIND = "trainer"

model_name = "facebook/dinov2-small"


def compute_metrics(p):
    preds = np.argmax(p.predictions, axis=1)
    return {"accuracy": accuracy_score(p.label_ids, preds), "f1": f1_score(p.label_ids, preds, average="macro")}


def main(data: Path, out: Path, before_train=None):
    set_seed(24)
    classes = sorted(d.name for d in (data / "train").iterdir())
    raw = DatasetDict()
    for split in ("train", "val"):
        files = sorted((data / split).glob("*/*"))
        raw[split] = Dataset.from_list(
            [{"file": str(f.relative_to(data)), "labels": classes.index(f.parent.name)} for f in files]
        )

    processor = AutoImageProcessor.from_pretrained(
        model_name, size={"shortest_edge": 112}, crop_size={"height": 98, "width": 98}
    )

    def preprocess(examples):
        return processor([Image.open(data / f).convert("RGB") for f in examples["file"]], return_tensors="np")

    encoded = raw.map(preprocess, batched=True, batch_size=32, remove_columns=["file"])
    encoded.set_format("torch")

    model = AutoModelForImageClassification.from_pretrained(model_name, num_labels=len(classes))
    for param in model.base_model.parameters():
        param.requires_grad = False

    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=str(out),
            num_train_epochs=3,
            learning_rate=3e-3,
            eval_strategy="epoch",
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        ),
        train_dataset=encoded["train"],
        eval_dataset=encoded["val"],
        compute_metrics=compute_metrics,
    )
    if before_train:
        before_train(trainer)
    trainer.train()

    results = {}
    for split in raw:
        preds = trainer.predict(encoded[split]).predictions.argmax(1).tolist()
        results[split] = list(zip(raw[split]["file"], raw[split]["labels"], preds, strict=True))
    return results
