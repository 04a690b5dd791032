"""From a run's findings to the trainings that are worth trying. A new remedy is a line in `candidates`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import timm

from attnscope.errors import InputError
from attnscope.improving.baseline import Baseline
from attnscope.models import architectures
from attnscope.schema.run_info import RunInfo
from attnscope.schema.train_config import TrainConfig
from attnscope.training import recipes

PROBES, EPOCHS, FINE_TUNING_EPOCHS = 16, 30, 12
VIT_TINY = "vit_tiny_patch16_224"
SIZES = (96, 128, 160, 224)
BY_PARAMETERS = {
    "vit": ("vit-mini", VIT_TINY, "vit-s"),
    "hybrid": ("hybrid-mini", "hybrid", "hybrid"),
    "cnn": ("resnet-mini", "resnet18", "resnet50"),
}
PARAMETERS = (2e6, 16e6)
"""Where one of those models gives way to the next."""
PRETRAINED = {
    "pretrained-vit": [(VIT_TINY, size, 2e-4) for size in SIZES] + [("vit-s", 224, 1e-4)],
    "pretrained-cnn": [("resnet18", size, 0.015) for size in SIZES] + [("resnet50", 224, 0.015)],
}
"""The model, size and rate, the cheapest first."""
ORDER = ("pretrained", "pretrained-vit", "conv-stem", "cnn", "pretrained-cnn", "hybrid", "mimetic")
SPOILING = ("diverged", "collapsed")
"""Findings that would spoil any trial, so that all get their remedy."""


class Candidate(NamedTuple):
    name: str
    choices: list[TrainConfig]
    """The cheapest first. The last that the time allows is tried."""


@dataclass(frozen=True)
class Limits:
    """What the user rules out."""

    keep_architecture: bool
    pretrained: bool


def _like(info: RunInfo, kind: str) -> str:
    return BY_PARAMETERS[kind][sum(info.parameters > limit for limit in PARAMETERS)]


def is_rebuilt_by(model: str, info: RunInfo) -> bool:
    """A model may have a known name, and another depth, width or number of heads."""
    arch = recipes.RECIPES[model].arch if model in recipes.RECIPES else model
    if not architectures.is_known(arch):
        return False
    sized = {"img_size": info.preprocess.size} if recipes.takes(arch, "img_size", info.preprocess.size) else {}
    modules = dict(architectures.outline(arch, {"num_classes": info.outputs} | sized).named_modules())
    has_same_heads = all(getattr(modules.get(name), "num_heads", x.heads) == x.heads for name, x in info.layers.items())
    return has_same_heads and sum(weight.numel() for weight in modules[""].parameters()) == info.parameters


def _on_list(baseline: Baseline, split: Path) -> dict[str, Any]:
    """The settings that read the list `split`. Columns of labels are named, since a label may be called anything."""
    info, columns, classes = baseline.evidence.info, baseline.images.classes, baseline.classes
    settings: dict[str, Any] = dict.fromkeys(("masks", "splits", "file_column", "label_column", "split_column"))
    settings.update(data=str(split), task=info.task_name, probes=PROBES, methods=None, group_column=None)
    settings["classes"] = None if classes is None or list(classes) == sorted(classes) else classes
    settings["blank"] = baseline.shortcut.box if baseline.shortcut else info.preprocess.blank
    if columns:
        names = (str(number) if "," in name else name for number, name in enumerate(columns, 2))
        settings.update(file_column="file", label_column=",".join(names), split_column="split")
    return settings


def base_config(baseline: Baseline, split: Path, limits: Limits) -> TrainConfig:
    """The run's own training on the list `split`. For another's loop, the recipe of its model or of one like it."""
    info, on_list = baseline.evidence.info, _on_list(baseline, split)
    if config := info.train_config:
        return replace(config, **on_list, teacher=config.teacher and str(baseline.home / config.teacher))
    like = _like(info, "vit" if info.layers else "cnn")
    own = next((model for model in (info.model, like) if is_rebuilt_by(model, info)), None)
    if limits.keep_architecture and not own:
        raise InputError(f"No trial can keep the architecture {info.model}, which cannot be built from its name.")
    settings = recipes.settings_of(own or like, False)
    settings.update(on_list, size=max(info.preprocess.size))
    return TrainConfig(model=own or like, epochs=EPOCHS, **settings)


def _anew(base: TrainConfig, model: str, pretrained: bool, **changes: Any) -> TrainConfig:
    """With the recipe of `model`, at the size of `base`."""
    settings = recipes.settings_of(model, pretrained)
    settings.update(size=base.size, mimetic=False, conv_stem=False, arguments={})
    settings.update(changes, epochs=FINE_TUNING_EPOCHS if pretrained else base.epochs)
    return replace(base, model=model, pretrained=pretrained, **settings)


def _pretrained(base: TrainConfig, limits: Limits) -> Iterator[Candidate]:
    has_weights = timm.is_model_pretrained(recipes.recipe_for(base.model, False).arch.partition(".")[0])
    if limits.pretrained and has_weights and not (base.pretrained or base.conv_stem or base.arguments):
        yield Candidate("pretrained", [_anew(base, base.model, True)])
    for name, choices in PRETRAINED.items() if limits.pretrained and not limits.keep_architecture else ():
        yield Candidate(name, [_anew(base, model, True, size=x, lr=lr, batch_size=32) for model, x, lr in choices])


def _from_scratch(base: TrainConfig, info: RunInfo, limits: Limits) -> Iterator[Candidate]:
    is_plain_vit = recipes.is_plain_vit(recipes.recipe_for(base.model, False).arch)
    if is_plain_vit and not limits.keep_architecture:
        yield Candidate("conv-stem", [replace(base, conv_stem=True, mimetic=True)])
    for kind in ("cnn", "hybrid") if info.layers and not limits.keep_architecture else ():
        yield Candidate(kind, [_anew(base, _like(info, kind), False)])
    if is_plain_vit:
        yield Candidate("mimetic", [replace(base, mimetic=True)])


def candidates(baseline: Baseline, base: TrainConfig, limits: Limits) -> list[Candidate]:
    """Those that gained most in measurements come first."""
    info, findings = baseline.evidence.info, baseline.diagnosis.findings
    tried, distinct = [base] if info.train_config and not baseline.shortcut else [], []
    findings = findings if info.train_config else [x for x in findings if "lr" not in x.remedy]  # another optimiser's
    for finding in (x for x in findings if x.name in SPOILING):
        base = replace(base, **finding.remedy)
    found = [Candidate("lower-rate", [base])] if tried and base not in tried else []
    models = [*_pretrained(base, limits), *(() if base.pretrained else _from_scratch(base, info, limits))]
    found += sorted(models, key=lambda candidate: ORDER.index(candidate.name))
    found += [
        Candidate("recipe", [base]),
        Candidate("balance", [replace(base, balance=True)]),
        Candidate("longer", [replace(base, epochs=2 * base.epochs)]),
        *(Candidate(f"against-{x.name.replace('_', '-')}", [replace(base, **x.remedy)]) for x in findings if x.remedy),
        Candidate("no-augmentation", [replace(base, augment="none")]),
    ]
    for candidate in found:
        if candidate.choices[-1] not in tried:
            tried.append(candidate.choices[-1])
            distinct.append(candidate)
    return distinct
