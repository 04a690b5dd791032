"""Which runs the study makes, and what counts as the truth about each. Fixed before any run was made."""

import random
from dataclasses import dataclass, replace

STEPS, BATCH = 600, 32
RECORDED = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)

# Settings for each data set and architecture; each runs with two seeds. Rules are set on "development" alone.
PARTS = {
    "development": {("cifar10", "vit"): 10, ("beans", "vit"): 8, ("cifar10", "resnet"): 4, ("beans", "resnet"): 3},
    "test": {("fashion", "hybrid"): 18},
    "half new": {("fashion", "vit"): 4, ("fashion", "resnet"): 2, ("cifar10", "hybrid"): 3},
}


@dataclass(frozen=True)
class Setting:
    part: str
    data: str
    model: str
    number: int
    size: int
    augment: bool
    rate: float
    decay: float
    warmup: float
    noise: float
    attention_dropout: float
    seed: int = 0
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.data}-{self.model}-{self.number}-{self.seed}{self.variant}"


def settings() -> list[Setting]:
    found = []
    for part, cells in PARTS.items():
        for (data, model), count in cells.items():
            draw = random.Random(f"{data} {model}")

            def dealt(*values, draw=draw, count=count):
                """Each value about equally often, in random order."""
                return draw.sample((values * count)[:count], count)

            columns = zip(
                dealt(600, 120, 300) if data == "beans" else dealt(6000, 150, 2000, 500),
                dealt(True, False),
                dealt(1e-3, 1e-2, 3e-2, 3e-4, 3e-3),
                dealt(0.05, 0.0, 0.5),
                dealt(0.1, 0.0),
                dealt(0.0, 0.0, 0.2),
                dealt(0.0, 0.1),
                strict=True,
            )
            found += [Setting(part, data, model, number, *row) for number, row in enumerate(columns)]
    return [replace(setting, seed=seed) for seed in (0, 1) for setting in found]


def fine_tuning() -> list[Setting]:
    rows = ((120, False, 1e-4), (600, True, 1e-4), (120, False, 3e-3), (600, True, 1e-5))
    return [Setting("pretrained", "beans", "vit_tiny", n, *row, 0.05, 0.1, 0.0, 0.0) for n, row in enumerate(rows)]


def true_verdict(train_accuracy: float, held_out_accuracy: float, classes: int, is_finite: bool) -> str:
    """From images outside the probes."""
    if not is_finite:
        return "diverged"
    if train_accuracy - held_out_accuracy >= 0.10:
        return "overfitting"
    return "underfitting" if train_accuracy < (1 + 1 / classes) / 2 else "healthy"
