"""Train the study's runs. Finished ones are passed over, so it can be stopped and started at will.

python -m benchmarks.study.run DATA WORK [--only PART]...

DATA holds cifar10/ and beans/, each as train/ and val/ of class folders, and fashion/, the Fashion-MNIST idx files.
"""

import argparse
import gzip
import json
import shutil
import time
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import numpy as np
import timm
import timm.optim
import timm.scheduler
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import attnscope
from attnscope.data import sampling
from attnscope.engine.inputs.opening import open_source
from attnscope.models import small_models  # noqa: F401
from attnscope.schema.train_config import PROBES
from benchmarks.study import design


@cache
def images(root: Path, name: str, side: int):
    """A pool to train from, and held-out images."""
    if name == "fashion":
        pixels, labels = (
            np.frombuffer(gzip.decompress((root / name / file).read_bytes()), np.uint8, offset=offset)
            for file, offset in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
        )
        x = F.pad(torch.tensor(pixels).view(-1, 1, 28, 28) / 255, (2, 2, 2, 2)).expand(-1, 3, -1, -1) * 2 - 1
        y = torch.tensor(labels).long()
    else:
        source = open_source(root / name).using(attnscope.Preprocess((side, side)))
        x = torch.stack([source.load(n).values for n in range(len(source))])
        y = torch.tensor(np.unique(source.manifest.target_names, return_inverse=True)[1])
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    pool, held = (order[:600], order[600:]) if name == "beans" else (order[:8000], order[8000:])
    return (x[pool], y[pool]), (x[held], y[held])


def augmented(x):
    reach = x.shape[3] // 8
    padded = F.pad(x, (reach,) * 4, "reflect")
    corners = torch.randint(2 * reach + 1, (len(x), 2)).tolist()
    x = torch.stack(
        [one[:, a : a + x.shape[2], b : b + x.shape[3]] for one, (a, b) in zip(padded, corners, strict=True)]
    )
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x, x.flip(3))


def build(setting, classes):
    if setting.model == "vit_tiny":
        name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
        return timm.create_model(name, pretrained=True, num_classes=classes, img_size=96)
    extra = {} if setting.model == "resnet" else {"img_size": 32, "attn_drop_rate": setting.attention_dropout}
    return timm.create_model(f"{setting.model}_mini", num_classes=classes, **extra)


def outside_probes(model, x, y):
    """Accuracy and per-image metrics on images that the Recorder did not follow."""
    rest = np.setdiff1d(np.arange(len(y)), sampling.balanced([str(n) for n in y.tolist()], PROBES))[:2000]
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in x[rest].split(128)])
    chunks = [rest[n : n + 64] for n in (0, 64) if len(rest[n : n + 64]) > 8]
    captures = [attnscope.capture(model, TensorDataset(x[rows], y[rows]), stability=True) for rows in chunks]
    return {
        "accuracy": float((logits.argmax(1) == y[rest]).float().mean()),
        "finite": bool(logits.isfinite().all()),
        "images": len(rest),
        "rows": np.concatenate(chunks).tolist(),
        "metrics": {name: np.concatenate([c.metrics[name] for c in captures]).tolist() for name in captures[0].metrics},
    }


def train(setting, data, folder):
    is_pretrained = setting.model == "vit_tiny"
    steps = 120 if is_pretrained else design.STEPS
    (x, y), held = images(data, setting.data, 96 if is_pretrained else 32)
    classes = int(y.max()) + 1
    torch.manual_seed(1000 * setting.number + setting.seed)
    chosen = torch.randperm(len(y))[: setting.size]
    x, clean = x[chosen], y[chosen]
    y = torch.where(
        torch.rand(len(clean)) < setting.noise, (clean + torch.randint_like(clean, 1, classes)) % classes, clean
    )
    model = build(setting, classes)
    optimiser = timm.optim.create_optimizer_v2(model, "adamw", setting.rate, setting.decay, fused=True)
    schedule = timm.scheduler.CosineLRScheduler(optimiser, steps, warmup_t=int(setting.warmup * steps))
    recorded = {round(share * steps) for share in design.RECORDED}
    with attnscope.Recorder(
        model, folder, TensorDataset(x, y), TensorDataset(*held), planned=steps, quiet=True
    ) as recorder:
        recorder.record(0)
        for step in range(1, steps + 1):
            schedule.step(step)
            batch = torch.randint(len(y), (design.BATCH,))
            F.cross_entropy(model(augmented(x[batch]) if setting.augment else x[batch]), y[batch]).backward()
            optimiser.step()
            optimiser.zero_grad()
            if step in recorded:
                recorder.record(step, lr=optimiser.param_groups[0]["lr"])
    assert not recorder.failures, recorder.failures
    model.eval()
    return {
        "setting": asdict(setting),
        "classes": classes,
        "train": outside_probes(model, x, y),
        "val": outside_probes(model, *held),
        "wrong_labels": (y != clean).nonzero().flatten().tolist(),
    }


def reruns(work):
    """Every run outside development that collapsed, again with the advice for a collapse followed."""
    for setting in design.settings():
        if setting.part != "development" and attnscope.diagnose(work / setting.name).pattern == "collapsed":
            advised = {"rate": setting.rate / 10, "warmup": 0.1, "decay": max(setting.decay, 0.05)}
            yield replace(setting, part="rerun", variant="-advised", **advised)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", action="append", choices=[*design.PARTS, "pretrained", "rerun"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for part in options.only or [*design.PARTS, "pretrained", "rerun"]:
        for setting in reruns(options.work) if part == "rerun" else design.settings() + design.fine_tuning():
            outcome = options.work / f"{setting.name}.json"
            if setting.part == part and not outcome.exists():
                started = time.monotonic()
                shutil.rmtree(options.work / setting.name, ignore_errors=True)
                result = train(setting, options.data, options.work / setting.name)
                outcome.write_text(json.dumps(result))
                scores = (result[split]["accuracy"] for split in ("train", "val"))
                print(setting, *(f"{score:.2f}" for score in scores), f"{time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
