"""Working out the architecture of weights that do not state it."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any

import torch

from attnscope.engine.tracing import model_output
from attnscope.errors import ModelError, some
from attnscope.models import architectures, fitting, readings
from attnscope.models.fingerprint import fingerprint, of_values
from attnscope.models.loaded import Loaded, Request
from attnscope.models.remembering import remembered
from attnscope.models.state_dicts import Weights
from attnscope.schema.run_info import Choice, SettingSource

# Where weights also fit a rare variant, such as a blur-pooled ResNet, and the images do not speak for it.
COMMON = re.compile(
    r"torchvision/.*|(wide_)?resne(t|xt)\d+(_\d+x\d+d|_2|d)?|(vit|deit3?)_(tiny|small|base|large)_patch\d+_(224|384)"
    r"|swin_\w+_window7_224|convnext_[a-z]+|efficientnet_b\d|densenet\d+|mobilenetv[23]_(large_|small_)?\d+|vgg\d+(_bn)?"
)


@cache
def _index() -> dict[str, list[str]]:
    return json.loads(resources.files("attnscope.models").joinpath("architectures.json").read_text())


def candidates(weights: Weights) -> list[str]:
    names = filter(architectures.is_known, _index().get(fingerprint(weights), []))
    return sorted(names, key=lambda name: (not COMMON.fullmatch(name), name.startswith("deit"), len(name), name))


def _output(loaded: Loaded) -> torch.Tensor:
    shape = (1, len(loaded.preprocess.mean), *loaded.preprocess.size)
    with torch.no_grad():
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        return model_output.tensors(loaded.model(noise))[0]


def _named(weights: Weights, stated: dict[str, Any], request: Request) -> tuple[str, str]:
    """The architecture's name, and how it was found."""
    fitted, errors = [], []
    for name in candidates(weights):
        try:
            fitted.append(architectures.described(fitting.assemble(name, weights, stated), name))
        except ModelError as error:
            errors.append(error)
    if not fitted:
        raise errors[0]
    distinct = fitted[:1]
    if len(fitted) > 1:
        seen = [_output(fitted[0])]
        for loaded in fitted[1:]:
            output = _output(loaded)
            with suppress(RuntimeError, AssertionError):  # at the same size, if it takes that
                output = _output(loaded.trying(size=fitted[0].preprocess.size))
            if not any(x.shape == output.shape and (x - output).abs().max() <= 1e-4 * x.abs().max() for x in seen):
                distinct.append(loaded)
                seen.append(output)
    chosen, source = distinct[0], "recognised by the weights' names and shapes"
    if len(distinct) > 1:
        names = [loaded.name for loaded in distinct]
        has_default = [bool(COMMON.fullmatch(name)) for name in names[:2]] == [True, False]
        images = request.images
        best = images and readings.choose_model([x.obeying(request) for x in distinct], images, has_default)
        if best:
            chosen, source = distinct[best[0]], f"{best[1]}, among {some(names)}"
        elif has_default:
            source += f"; the rarer {some(names[1:])} would fit too (--arch)"
        else:
            raise ModelError(f"The weights fit {some(names, 12)}, which compute differently. Choose with --arch.")
    return chosen.name, source


def architecture(weights: Weights, stated: dict[str, Any], request: Request) -> Loaded:
    """The one way in which `weights` compute, under its most common name."""
    facts = candidates(weights), of_values(weights.values()), stated, request.stated, request.preprocess
    name, source = remembered(lambda: _named(weights, stated, request), tuple[str, str], request.images, facts)
    chosen = architectures.described(fitting.assemble(name, weights, stated), name)
    return replace(chosen, choices=chosen.choices | {"architecture": Choice(SettingSource.EVIDENCE, source)})
