"""PEFT adapter folders, such as LoRA's. An adapter is merged into its base model, which then runs as any other."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from attnscope.errors import ModelError, first_line, some
from attnscope.models import checkpoints, hub
from attnscope.models.state_dicts import Weights

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
KINDS = ("LORA", "ADALORA", "LOHA", "LOKR", "IA3", "OFT")
"""Those that can be merged, and whose configs name nothing else to load."""
PREFIX = "base_model.model."
MAX_CONFIG_BYTES = 1 << 24


def _json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is past the limit of {MAX_CONFIG_BYTES >> 20} MiB")
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read: {first_line(error)}") from error


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]
    weights: Weights

    @classmethod
    def read(cls, folder: Path) -> "Adapter":
        config = _json(folder / CONFIG)
        if config.get("peft_type") not in KINDS:
            kind = str(config.get("peft_type"))[:40]
            raise ModelError(f"{folder} is an adapter of the kind {kind}. These open: {', '.join(KINDS)}.")
        if config.get("megatron_config"):
            raise ModelError(f"{folder} is an adapter for Megatron, whose config names a module to import.")
        if not (file := next(filter(Path.is_file, (folder / name for name in WEIGHTS)), None)):
            raise ModelError(f"{folder} has {CONFIG} and no {WEIGHTS[0]}.")
        weights = checkpoints.read(file)
        if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
            raise ModelError(f"{file} holds no adapter weights.")
        return cls(folder, config, weights)

    @property
    def by_plain_name(self) -> Weights:
        """With the names that the base model has, for the modules that were saved whole."""
        return {str(key).removeprefix(PREFIX): value for key, value in self.weights.items()}

    def stated_base(self) -> str:
        """A hub name or a folder. A relative path starts where the training ran, which is often above the adapter."""
        if not (name := str(self.config.get("base_model_name_or_path") or "")):
            raise ModelError(f"{self.folder} is an adapter that does not name its base model. Give that with --arch.")
        places = (home / name for home in (Path(), *self.folder.resolve().parents))
        return str(next((place for place in places if (place / "config.json").is_file()), name))

    def base_class(self) -> str | None:
        """The name of a class in transformers. The module that the config names beside it is never imported."""
        mapping = self.config.get("auto_mapping")
        if isinstance(mapping, dict) and str(mapping.get("parent_library")).startswith("transformers."):
            return str(mapping.get("base_model_class"))
        return hub.CLASSIFIER if any(key.startswith("classifier.") for key in self.by_plain_name) else None

    def labels(self) -> list[str]:
        """From a config.json beside it, which peft does not write by itself."""
        names = _json(path).get("id2label") if (path := self.folder / "config.json").is_file() else None
        return [str(names.get(str(n), n)) for n in range(len(names))] if isinstance(names, dict) else []


def _up_to_date(adapter: Adapter, base: nn.Module) -> Adapter:
    """transformers has renamed layers since most LoRAs were saved, ViT's `query` to `q_proj` for one."""
    saved, layers = adapter.by_plain_name, dict(base.named_modules())
    is_current = all(key.partition(".lora_")[0] in layers for key in saved if ".lora_" in key)
    if is_current or not hasattr(base, "config_class"):
        return adapter
    if adapter.config.get("alpha_pattern") or adapter.config.get("rank_pattern"):
        raise ValueError("its rank_pattern or alpha_pattern is for layers that the base model does not have")
    names = hub.current_names(base, saved)
    targets = sorted({name.partition(".lora_")[0] for name in names.values() if ".lora_" in name})
    config = adapter.config | {"target_modules": targets, "layers_to_transform": None, "layers_pattern": None}
    return replace(adapter, config=config, weights={PREFIX + names[key]: value for key, value in saved.items()})


def _resize_heads(model: nn.Module, saved: Weights) -> int | None:
    """Give each linear layer that the adapter replaces its number of outputs. Returns the last one that changed."""
    outputs = None
    for name, layer in list(model.named_modules()):
        weight = saved.get(f"{name}.weight")
        if isinstance(layer, nn.Linear) and weight is not None and weight.shape[:1] != layer.weight.shape[:1]:
            outputs = len(weight)
            resized = nn.Linear(layer.in_features, outputs, layer.bias is not None, dtype=layer.weight.dtype)
            model.set_submodule(name, resized)
    return outputs


def merged(base: nn.Module, adapter: Adapter) -> tuple[nn.Module, int | None]:
    """`base` with all of the adapter's weights in it, and its number of outputs if that has changed."""
    try:
        import peft
    except ImportError as error:
        raise ModelError(f"{adapter.folder} is an adapter, which needs: pip install 'attnscope[peft]'") from error
    try:
        adapter = _up_to_date(adapter, base)
        outputs = _resize_heads(base, adapter.by_plain_name)
        config = peft.PeftConfig.from_peft_type(**adapter.config | {"inference_mode": True})
        model = peft.PeftModel(base, config)
        report = peft.set_peft_model_state_dict(model, adapter.weights)
        missing = [key for key in report.missing_keys if "default" in key.split(".") and "ranknum" not in key]
        # With bias="all", peft saves a head's bias twice.
        unexpected = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
        if odd := missing or unexpected:
            names = [key.removeprefix(PREFIX) for key in odd]
            raise ValueError(f"{'it lacks' if missing else 'there is no place for'} {some(names, 3)}")
        return model.merge_and_unload().eval(), outputs
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise ModelError(f"The adapter {adapter.folder} does not fit its base model: {cause}") from error
