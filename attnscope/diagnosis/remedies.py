"""A finding's next step as changes to a `TrainConfig`. A change that the run has already is left out."""

from typing import Any

import numpy as np

from attnscope.diagnosis.evidence import Evidence

type Remedy = dict[str, Any]


def _changes(evidence: Evidence, wanted: Remedy) -> Remedy:
    config = evidence.info.train_config
    return {name: value for name, value in wanted.items() if not config or getattr(config, name) != value}


def lower_rate(evidence: Evidence, weight_decay: float = 0.0) -> Remedy:
    """A tenth of the rate, a warm-up and at least `weight_decay`. A Recorder knows the rate if it was logged as lr."""
    config = evidence.info.train_config
    rate = config.lr if config else np.fmax.reduce(evidence.curves.get("lr", [np.nan]))
    wanted = {"lr": float(f"{rate / 10:.3g}")} if rate > 0 else {}
    wanted["warmup"] = max(config.warmup if config else 0, 0.1)
    if weight_decay:
        wanted["weight_decay"] = max(config.weight_decay if config else 0, weight_decay)
    return _changes(evidence, wanted)


def more_augmentation(evidence: Evidence) -> Remedy:
    config = evidence.info.train_config
    return _changes(evidence, {"augment": "basic" if config and config.augment == "none" else "heavy"})


def by_measured_gain(evidence: Evidence) -> str:
    """Against overfitting, in words. The order is that of the gains in docs/improve.md."""
    config, steps = evidence.info.train_config, []
    if not (config and config.pretrained):
        steps.append("start from pretrained weights" + ("" if config else " if you did not"))
        if evidence.info.layers and evidence.info.convolutions <= 1:
            steps.append("without those, take a CNN, or a convolutional stem with mimetic initialisation")
    steps.append("augment more heavily, which helps some images and harms others")
    return f"Add training images if you can. Then, the largest measured gain first: {'; '.join(steps)}."


def locality(evidence: Evidence) -> Remedy:
    config = evidence.info.train_config
    return {} if config and config.pretrained else _changes(evidence, {"mimetic": True})


def class_balance(evidence: Evidence) -> Remedy:
    return _changes(evidence, {"balance": True})


def longer_training(evidence: Evidence) -> Remedy:
    config = evidence.info.train_config
    if config is None:
        return {}
    return {"epochs": 2 * config.epochs} | ({"augment": "basic"} if config.augment == "heavy" else {})
