"""A Trainer subclass that weights the loss for rare classes, over a torch Dataset that calls the processor."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score
from sklearn.utils.class_weight import compute_class_weight
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments, set_seed

DATA = "tiles"
KIND = "trainer"
PART = "written afterwards"


class SurfaceDataset(torch.utils.data.Dataset):
    def __init__(self, folder, label2id, processor):
        self.files = sorted(folder.glob("*/*.jpg"))
        self.labels = [label2id[file.parent.name] for file in self.files]
        self.processor = processor

    def __len__(self):
        return len(self.files)

    def __getitem__(self, idx):
        encoding = self.processor(images=Image.open(self.files[idx]).convert("RGB"), return_tensors="pt")
        return {"pixel_values": encoding["pixel_values"].squeeze(0), "labels": torch.tensor(self.labels[idx])}


class WeightedTrainer(Trainer):
    def __init__(self, class_weights, **kwargs):
        super().__init__(**kwargs)
        self.class_weights = torch.tensor(class_weights, dtype=torch.float)

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = torch.nn.functional.cross_entropy(outputs.logits, labels, weight=self.class_weights)
        return (loss, outputs) if return_outputs else loss


def compute_metrics(pred):
    preds = pred.predictions.argmax(-1)
    return {"accuracy": accuracy_score(pred.label_ids, preds), "f1": f1_score(pred.label_ids, preds, average="macro")}


def main(data: Path, out: Path, before_train=None):
    set_seed(11)
    id2label = dict(enumerate(sorted(folder.name for folder in (data / "train").iterdir())))
    label2id = {label: i for i, label in id2label.items()}
    processor = AutoImageProcessor.from_pretrained("microsoft/resnet-18", size={"shortest_edge": 128})
    sets = {split: SurfaceDataset(data / split, label2id, processor) for split in ("train", "val")}
    model = AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-18", id2label=id2label, label2id=label2id, ignore_mismatched_sizes=True
    )

    trainer = WeightedTrainer(
        class_weights=compute_class_weight("balanced", classes=np.arange(len(id2label)), y=sets["train"].labels),
        model=model,
        args=TrainingArguments(
            output_dir=str(out),
            num_train_epochs=3,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=16,
            learning_rate=3e-4,
            lr_scheduler_type="cosine",
            weight_decay=0.01,
            eval_strategy="epoch",
            logging_strategy="epoch",
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        ),
        train_dataset=sets["train"],
        eval_dataset=sets["val"],
        compute_metrics=compute_metrics,
    )
    if before_train:
        before_train(trainer)
    trainer.train()

    results = {}
    for split, ds in sets.items():
        preds = trainer.predict(ds).predictions.argmax(-1).tolist()
        results[split] = [(str(f.relative_to(data)), y, p) for f, y, p in zip(ds.files, ds.labels, preds, strict=True)]
    return results
