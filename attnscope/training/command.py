"""The command that trains a model again."""

import shlex
from dataclasses import MISSING, fields
from typing import Any

from attnscope.schema.train_config import TrainConfig
from attnscope.training import recipes

NO_EFFECT = ("probes", "methods")
"""On the weights."""


def _stated(config: TrainConfig) -> dict[str, Any]:
    """The settings that are neither the defaults nor the recipe's."""
    defaults: dict[str, Any] = {x.name: x.default for x in fields(config) if x.default is not MISSING}
    defaults |= recipes.settings_of(config.model, config.pretrained) | {"arguments": {}}
    return {k: v for k, v in config.options().items() if k not in NO_EFFECT and v != defaults.get(k, MISSING)}


def _words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]


def of(config: TrainConfig) -> str:
    """For a shell, or in Python where it has `arguments`, which no flag gives."""
    stated = _stated(config)
    if config.arguments:
        return f"attnscope.train({', '.join(f'{name}={value!r}' for name, value in stated.items())})"
    data = stated.pop("data")
    return shlex.join(["attnscope", "train", data, *(word for item in stated.items() for word in _words(*item))])
