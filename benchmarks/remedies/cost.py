"""Time the measure of memorisation beside 30 epochs of a plain loop, on noise, in one thread's processor time.

python -m benchmarks.remedies.cost
"""

import tempfile
import time
from unittest import mock

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import attnscope
from attnscope import memorisation
from benchmarks.printing import table
from benchmarks.remedies.naming import always_measuring

SIDE, BATCH, TIMED_STEPS, COUNTS = 64, 32, 4, (400, 2000)
MODELS = {"vit_mini": {"img_size": SIDE}, "vit_tiny_patch16_224": {"img_size": SIDE}, "resnet18": {}}


def noise(count):
    return TensorDataset(torch.randn(count, 3, SIDE, SIDE), torch.arange(count) % 4)


def measuring(model, count):
    times, measure = [], memorisation.measure

    def timed(*arguments):
        started, found = time.process_time(), measure(*arguments)
        times.append(time.process_time() - started)
        return found

    with (
        always_measuring(),
        mock.patch.object(memorisation, "measure", timed),
        tempfile.TemporaryDirectory() as folder,
        attnscope.Recorder(model, folder, noise(count), noise(count // 4), probes=4, quiet=True) as recorder,
    ):
        recorder.record(1)
    return times[0]


def training_an_image(model):
    optimiser, (x, y), times = torch.optim.AdamW(model.parameters(), 0), noise(BATCH).tensors, []
    for _ in range(1 + TIMED_STEPS):
        times.append(time.process_time())
        F.cross_entropy(model.train()(x), y).backward()
        optimiser.step()
        optimiser.zero_grad()
    return (time.process_time() - times[1]) / (TIMED_STEPS * BATCH)


def main():
    torch.set_num_threads(1)
    rows = []
    for name, size in MODELS.items():
        each = training_an_image(model := timm.create_model(name, num_classes=4, **size))
        rows.append([name, *(f"{measuring(model, count) / (30 * count * each):.1%}" for count in COUNTS)])
    table(["of 30 epochs", *map(str, COUNTS)], rows)


if __name__ == "__main__":
    main()
