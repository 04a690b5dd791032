"""How often the gap's 95% interval holds the true gap, on simulated predictions whose true gap is known.

python -m benchmarks.verdicts.coverage
"""

import numpy as np

from attnscope.tasks import TASKS
from attnscope.tasks.task import Answers
from benchmarks.printing import table

SIMULATIONS = 2000


def classes(counts, recalls):
    """Each `draw` gives answers and their true score."""
    counts = np.array(counts)
    labels, recalls = np.repeat(np.arange(len(counts)), counts), np.broadcast_to(recalls, counts.shape)

    def draw(random):
        is_right = random.random(len(labels)) < recalls[labels]
        return Answers(labels, np.where(is_right, labels, (labels + 1) % len(counts))), recalls.mean()

    return draw


def several_labels(images, shares, accuracy):
    """Three images in ten are hard, and hold all the mistakes."""

    def draw(random):
        labels = (random.random((images, len(shares))) < shares).astype(np.float32)
        is_wrong = (random.random((images, 1)) < 0.3) & (random.random(labels.shape) < (1 - accuracy) / 0.3)
        return Answers(labels, np.where(is_wrong, 1 - labels, labels)), accuracy

    return draw


def values(images, r2, has_heavy_tails=False):
    def draw(random):
        labels = random.normal(size=images)
        errors = random.laplace(0, 0.5**0.5, images) if has_heavy_tails else random.normal(size=images)
        return Answers(labels, labels + errors * (1 - r2) ** 0.5), r2

    return draw


TEN, SHARES = np.linspace(-0.15, 0.15, 10), np.geomspace(0.05, 0.5, 8)
CASES = {
    "2 classes, 500 + 100 images": ("multiclass", classes([250] * 2, 0.95), classes([50] * 2, 0.8)),
    "10 classes, 2,000 + 500": ("multiclass", classes([200] * 10, 0.84 + TEN), classes([50] * 10, 0.7 + TEN)),
    "5% defects, 1,000 + 400": ("multiclass", classes([950, 50], [0.99, 0.9]), classes([380, 20], [0.97, 0.55])),
    "120, 14, 14 + 40, 5, 5": ("multiclass", classes([120, 14, 14], 0.9), classes([40, 5, 5], [0.9, 0.5, 0.4])),
    "every training image right, 600 + 150": ("multiclass", classes([200] * 3, 1.0), classes([50] * 3, 0.85)),
    "100 classes, 1,000 + 300": ("multiclass", classes([10] * 100, 0.8), classes([3] * 100, 0.6)),
    "1,000 classes, 5,000 + 2,000, no gap": ("multiclass", classes([5] * 1000, 0.7), classes([2] * 1000, 0.7)),
    "1,000 classes, 2,000 + 1,000, no gap": ("multiclass", classes([2] * 1000, 0.7), classes([1] * 1000, 0.7)),
    "8 labels, 1,000 + 300": ("multilabel", several_labels(1000, SHARES, 0.95), several_labels(300, SHARES, 0.85)),
    "8 labels, 300 + 100": ("multilabel", several_labels(300, SHARES, 0.9), several_labels(100, SHARES, 0.8)),
    "a value, 500 + 100": ("regression", values(500, 0.9), values(100, 0.7)),
    "a value with heavy-tailed errors, 1,000 + 300": ("regression", values(1000, 0.8, True), values(300, 0.7, True)),
}  # fmt: skip


def coverage(name, simulations=SIMULATIONS):
    task_name, *draws = CASES[name]
    task, random, hits = TASKS[task_name](1), np.random.default_rng(0), 0
    for _ in range(simulations):
        (train, on_train), (held_out, on_held_out) = (draw(random) for draw in draws)
        gap = task.gap(train, held_out)
        hits += gap.low <= on_train - on_held_out <= gap.high
    return hits / simulations


if __name__ == "__main__":
    table(["training + held-out images", "holds the true gap"], [[name, f"{coverage(name):.1%}"] for name in CASES])
