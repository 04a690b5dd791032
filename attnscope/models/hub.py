"""Models from the transformers library, by folder or by hub name."""

from collections.abc import Collection
from typing import Any

from torch import nn

from attnscope.errors import ModelError, first_line, some

CLASSIFIER = "AutoModelForImageClassification"


def load(name: str, kind: str | None = None, replaced: Collection[str] = ()) -> nn.Module:
    """As the class `kind`, or else as the one that it states. It may lack only the weights that will be `replaced`."""
    try:
        import transformers
    except ImportError as error:
        raise ModelError(f"{name} needs the transformers library: pip install transformers") from error
    transformers.logging.set_verbosity_error()
    try:
        # transformers would apply it unchecked, and an adapter's config can name modules to import.
        if transformers.utils.find_adapter_config_file(name):
            raise ValueError("it is an adapter, which opens only as MODEL, and from a folder")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = kind or (config.architectures or [""])[0] or "AutoModel"
        stated = getattr(transformers, kind, None)
        is_model = isinstance(stated, type) and issubclass(stated, transformers.PreTrainedModel)
        loader: Any = stated if is_model or kind == CLASSIFIER else transformers.AutoModel
        model, report = loader.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:
        raise ModelError(f"{name} is not a file, a timm name or a model that loads: {first_line(error)}") from error
    if missing := sorted(x for x in report["missing_keys"] if not x.startswith("pooler.") and x not in replaced):
        raise ModelError(f"{name} lacks weights for {some(missing)}, which would stay random.")
    name_processor(model, name)
    return model


def current_names(model: nn.Module, keys: Collection[str]) -> dict[str, str]:
    """What the installed transformers calls some weights of `model` that an earlier version named."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    renamings = [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, WeightRenaming)]
    return {key: rename_source_key(key, renamings, [])[0] for key in keys}


def name_processor(model: Any, name: str) -> None:
    """Say in which folder, or under which hub name, the model's processor is saved."""
    model.config.name_or_path = name
    if hasattr(model, "text_model"):
        model.vision_model.config.name_or_path = name
