"""Train the runs. Finished ones are passed over, so it can be stopped and started at will.

python -m benchmarks.verdicts.run DATA WORK

DATA holds fashion/, the Fashion-MNIST idx files, and elpv/, the data folder of the elpv-dataset package.
"""

import argparse
import json
import shutil
import time
import zlib
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import attnscope
from attnscope.models import small_models  # noqa: F401
from benchmarks.verdicts import design, truth
from benchmarks.verdicts.problems import PROBLEMS

THIRD, FOR_LOSS_CURVES = 5000, 1000


def splits(setting, data):
    """Training, held-out and third images, each with its targets."""
    x, y = PROBLEMS[setting.problem][0](data)
    ends = torch.tensor([setting.train_images, setting.held_out_images, THIRD]).cumsum(0)
    size = (setting.side, setting.side)
    return [
        ((2 * F.interpolate(x[rows], size, mode="bilinear", antialias=True) - 1).expand(-1, 3, -1, -1), y[rows])
        for rows in torch.randperm(len(y)).tensor_split(ends)[:3]
    ]


def shifted(x):
    reach, side = x.shape[3] // 8, x.shape[3]
    corners = torch.randint(2 * reach + 1, (len(x), 2)).tolist()
    padded = F.pad(x, (reach,) * 4, "reflect")
    return torch.stack([one[:, a : a + side, b : b + side] for one, (a, b) in zip(padded, corners, strict=True)])


@torch.no_grad()
def logits_of(model, x):
    logits = torch.cat([model.eval()(batch) for batch in x.split(128)])
    model.train()
    return logits


def train(setting, data, folder):
    torch.manual_seed(zlib.crc32(setting.name.encode()))
    task = PROBLEMS[setting.problem][1]
    (x, y), held_out, third = splits(setting, data)
    outputs = {"multiclass": int(third[1].max()) + 1, "multilabel": y.shape[-1]}.get(task, 1)
    size = {"img_size": setting.side} if setting.model.startswith(("vit", "hybrid")) else {}
    model = timm.create_model(setting.model, setting.is_pretrained, num_classes=outputs, **size)
    optimiser = torch.optim.AdamW(model.parameters(), setting.rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, setting.rate, setting.steps, pct_start=0.1)
    losses = {"train_losses": [], "third_losses": []}
    with attnscope.Recorder(model, folder, TensorDataset(x, y), TensorDataset(*held_out), quiet=True) as recorder:
        for step in range(1, setting.steps + 1):
            batch = torch.randint(len(y), (design.BATCH,))
            truth.loss(task, model(shifted(x[batch]) if setting.augment else x[batch]), y[batch]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            if step % (setting.steps // design.RECORDED_STEPS) == 0:
                recorder.record(step)
                for values, split in zip(losses.values(), ((x, y), third), strict=True):
                    images, targets = (part[:FOR_LOSS_CURVES] for part in split)
                    values.append(float(truth.loss(task, logits_of(model, images), targets, is_balanced=True)))
    assert not recorder.failures, recorder.failures
    sides = {"train": (x, y), "third": third}
    return losses | {name: truth.figures(task, logits_of(model, x), y) for name, (x, y) in sides.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for setting in design.settings():
        if not (outcome := options.work / f"{setting.name}.json").exists():
            started = time.monotonic()
            shutil.rmtree(options.work / setting.name, ignore_errors=True)
            outcome.write_text(json.dumps(train(setting, options.data, options.work / setting.name)))
            print(setting.name, f"{time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
