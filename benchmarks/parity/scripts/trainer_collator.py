"""Plain ImageFolders of PIL images; the data_collator runs the processor, and evaluation goes by steps."""

from pathlib import Path

import torch
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, ResNetForImageClassification, Trainer, TrainingArguments, set_seed

DATA = "tiles"
KIND = "trainer"


class ProcessorCollator:
    def __init__(self, processor):
        self.processor = processor

    def __call__(self, samples):
        batch = self.processor([image for image, _ in samples], return_tensors="pt")
        batch["labels"] = torch.tensor([label for _, label in samples])
        return batch


def main(data: Path, out: Path, before_train=None):
    set_seed(25)
    sets = {split: ImageFolder(data / split) for split in ("train", "val")}
    processor = AutoImageProcessor.from_pretrained("microsoft/resnet-18", size={"shortest_edge": 96})
    model = ResNetForImageClassification.from_pretrained(
        "microsoft/resnet-18", num_labels=len(sets["train"].classes), ignore_mismatched_sizes=True
    )
    training_args = TrainingArguments(
        output_dir=str(out),
        max_steps=60,
        per_device_train_batch_size=12,
        learning_rate=3e-4,
        warmup_steps=5,
        eval_strategy="steps",
        eval_steps=20,
        save_strategy="no",
        remove_unused_columns=False,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model=model,
        args=training_args,
        data_collator=ProcessorCollator(processor),
        train_dataset=sets["train"],
        eval_dataset=sets["val"],
        compute_metrics=lambda p: {"accuracy": float((p.predictions.argmax(-1) == p.label_ids).mean())},
    )
    if before_train:
        before_train(trainer)
    trainer.train()

    results = {}
    for split, ds in sets.items():
        preds = trainer.predict(ds).predictions.argmax(-1).tolist()
        results[split] = [(str(Path(f).relative_to(data)), y, p) for (f, y), p in zip(ds.samples, preds, strict=True)]
    return results
