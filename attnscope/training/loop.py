"""`train`: a recipe on a folder, recorded, checkpointed and resumable."""

import atexit
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from attnscope import random_state, tasks
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.methods import normalised
from attnscope.errors import InputError
from attnscope.models import checkpoints
from attnscope.schema.train_config import PROBES, TrainConfig
from attnscope.store.reader import Run
from attnscope.training import recipes
from attnscope.training.session import Session, run_training


@random_state.preserved()
def train(
    data: str | os.PathLike[str],
    model: str,
    out: str | os.PathLike[str] | None = None,
    epochs: int = 30,
    *,
    pretrained: bool = False,
    augment: str = "basic",
    teacher: str | os.PathLike[str] | None = None,
    masks: str | os.PathLike[str] | None = None,
    task: str | None = None,
    balance: bool = True,
    splits: str | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    seed: int = 0,
    probes: int = PROBES,
    size: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    warmup: float | None = None,
    clip: float | None = None,
    smoothing: float | None = None,
    dropout: float | None = None,
    drop_path: float | None = None,
    attention_dropout: float | None = None,
    mimetic: bool = False,
    conv_stem: bool = False,
    blank: Sequence[float] | None = None,
    methods: Sequence[str] | None = None,
    arguments: dict[str, Any] | None = None,
    progress: bool = False,
) -> Run:
    """Train a model and record it. Called again after an interruption, it resumes.

    The settings from `size` to `attention_dropout` are the recipe's unless they are given.

    Args:
        data: Class folders, train/ and val/ of class folders, or a CSV list.
        model: A recipe, such as "vit-s" or "resnet50", or any timm name.
        out: The run folder. By default a new one under runs/.
        epochs: How many times to go through the training images.
        pretrained: Start from the published weights.
        augment: "none", "basic" or "heavy".
        teacher: A checkpoint to distil from, as DeiT does.
        masks: A folder of masks named like the images, or Pascal VOC, COCO or YOLO annotations.
        task: "multiclass", "binary" (one logit), "multilabel" or "regression". By default the labels tell.
        balance: Draw rare classes as often as common ones.
        splits: Which folders, or values of the split column, are which split: "train=A,val=B", or "none".
        file_column: A CSV list's column of paths, by name or by number from 1.
        label_column: Its column of labels, or several with commas between them.
        split_column: Its column of splits, or "none".
        group_column: Its column of patients, parts or batches, each of which is kept on one side, or "none".
        seed: For the initial weights, the order of the images and their augmentation. The split does not depend on it.
        probes: How many images of each split get maps.
        size: The side of the square input.
        batch_size: Over all processes.
        lr: The peak learning rate.
        weight_decay: The optimiser's weight decay.
        warmup: The share of all steps over which the learning rate rises.
        clip: The largest gradient norm, or 0 for none.
        smoothing: Label smoothing.
        dropout: The dropout rate before the head.
        drop_path: The rate of stochastic depth.
        attention_dropout: The dropout rate on attention weights.
        mimetic: Initialise a ViT so that each patch starts by attending to its neighbours.
        conv_stem: Give a plain ViT a convolutional stem and mean pooling.
        blank: A box that is painted grey in every image, now and whenever the checkpoint is captured: its left, top,
            right and bottom, as shares of the sides.
        methods: The maps to record, as for `capture`.
        arguments: For timm's `create_model`, such as `{"patch_size": 8}`.
        progress: Show a progress bar, each epoch's result and each new finding.
    """
    given: dict[str, Any] = {
        "size": size, "batch_size": batch_size, "lr": lr, "weight_decay": weight_decay, "warmup": warmup, "clip": clip,
        "smoothing": smoothing, "dropout": dropout, "drop_path": drop_path, "attention_dropout": attention_dropout,
    }  # fmt: skip
    settings = recipes.settings_of(model, pretrained) | {name: x for name, x in given.items() if x is not None}
    config = TrainConfig(
        data=os.fspath(data),
        model=model,
        epochs=epochs,
        pretrained=pretrained,
        augment=augment,
        teacher=os.fspath(teacher) if teacher else None,
        masks=os.fspath(masks) if masks else None,
        task=task and tasks.named(task).name,
        balance=balance,
        splits=splits,
        file_column=file_column,
        label_column=label_column,
        split_column=split_column,
        group_column=group_column,
        seed=seed,
        probes=probes,
        mimetic=mimetic,
        conv_stem=conv_stem,
        blank=tuple(blank) if blank else None,
        methods=None if methods is None else normalised(methods),
        arguments=dict(arguments or {}),
        **settings,
    )
    if unstorable := config.arguments.keys() - checkpoints.ARGUMENTS:
        raise InputError(f"A checkpoint cannot hold the arguments {sorted(unstorable)}.")
    device = _join_processes()
    with guard.own_randomness(device):
        return run_training(config, Path(out).expanduser() if out else None, Session(device, progress))


def _join_processes() -> torch.device:
    """Join those that torchrun started, if it did. Returns this one's device."""
    device = ranks.choose_device()
    if "LOCAL_RANK" in os.environ and not ranks.are_joined():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        ranks.join()
        atexit.register(ranks.leave)
    return device
