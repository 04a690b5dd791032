"""Building a model from the name of its architecture."""

import difflib
import pkgutil
import sys
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn
from torch.overrides import TorchFunctionMode

from attnscope.errors import ModelError, first_line, some
from attnscope.models import small_models
from attnscope.models.loaded import Loaded
from attnscope.models.published import of_timm, with_defaults
from attnscope.schema.preprocess import Preprocess

TORCHVISION = "torchvision/"


def is_known(name: str) -> bool:
    """Whether timm or torchvision define `name`. Only such a name is ever taken from a file."""
    if name.startswith(TORCHVISION):
        return name.removeprefix(TORCHVISION) in torchvision.models.list_models(torchvision.models)
    return not {":", "/"} & set(name) and bool(timm.is_model(name))


def require_known(name: str) -> None:
    if not is_known(name):
        close = difflib.get_close_matches(name, timm.list_models())
        hint = f" Did you mean {some(close)}?" if close else ""
        raise ModelError(f"'{name}' is not a timm architecture or torchvision/NAME.{hint}")


def build(name: str, arguments: dict[str, Any]) -> nn.Module:
    """A new model. `arguments` use timm's names for both libraries."""
    if not name.startswith(TORCHVISION):
        stem = small_models.WITH_CONV_STEM if arguments.get("conv_stem") else {}
        return timm.create_model(name, **{key: x for key, x in arguments.items() if key != "conv_stem"} | stem)
    renamed = {"image_size" if key == "img_size" else key: value for key, value in arguments.items()}
    channels = renamed.pop("in_chans", 3)
    if name.endswith(("googlenet", "inception_v3")):
        # Their published weights, which most users start from, come with a step of their own after ImageNet's mean.
        renamed |= {"init_weights": False, "transform_input": channels == 3}
    model = torchvision.models.get_model(name.removeprefix(TORCHVISION), **renamed)
    if channels != 3:
        first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
        first.in_channels = channels
        first.weight = nn.Parameter(first.weight.new_zeros(first.out_channels, channels, *first.kernel_size))
    return model


class _SchedulesOnCpu(TorchFunctionMode):
    """Constructors read drop-path rates and widths out of small ranges, which meta tensors cannot give."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.linspace, torch.tensor) or (func is torch.arange and args[0] in range(1, 65)):
            kwargs["device"] = "cpu"
        return func(*args, **kwargs)


def outline(name: str, arguments: dict[str, Any]) -> nn.Module:
    """The model with names and shapes but no memory."""
    with torch.device("meta"):
        try:
            return build(name, arguments)
        except (NotImplementedError, RuntimeError):
            with _SchedulesOnCpu():
                return build(name, arguments)


def from_factory(target: str) -> nn.Module:
    """Call the user's `package.module:factory`. The name comes from the user, never from a file."""
    sys.path.append(str(Path.cwd()))
    try:
        model = pkgutil.resolve_name(target)()
    except Exception as error:
        raise ModelError(f"--arch {target} could not be called with no arguments: {first_line(error)}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    if not isinstance(model, nn.Module):
        raise ModelError(f"--arch {target} returned a {type(model).__name__}, not a torch.nn.Module.")
    return model


def described(model: nn.Module, name: str) -> Loaded:
    """With the preprocessing that the architecture's authors publish."""
    if not name.startswith(TORCHVISION):
        return with_defaults(model, name, of_timm(model))
    preset = torchvision.models.get_model_weights(name.removeprefix(TORCHVISION)).DEFAULT.transforms()
    side, crop = (getattr(model, "image_size", preset.crop_size[0]), preset.crop_size[0] / preset.resize_size[0])
    known = Preprocess((side, side), tuple(preset.mean), tuple(preset.std), crop, preset.interpolation.value)
    return with_defaults(model, name, known)
