"""Models from the transformers library, by folder or by hub name."""

from typing import Any

from torch import nn

from attnscope.errors import ModelError, first_line, some


def load(name: str) -> nn.Module:
    try:
        import transformers
    except ImportError as error:
        raise ModelError(f"{name} needs the transformers library: pip install transformers") from error
    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        stated = getattr(transformers, (config.architectures or [""])[0] or "AutoModel", None)
        is_model = isinstance(stated, type) and issubclass(stated, transformers.PreTrainedModel)
        kind: Any = stated if is_model else transformers.AutoModel
        model, report = kind.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:
        raise ModelError(f"{name} is not a file, a timm name or a model that loads: {first_line(error)}") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ModelError(f"{name} lacks weights for {some(missing)}, which would stay random.")
    model.config.name_or_path = name
    if hasattr(model, "text_model"):
        model.vision_model.config.name_or_path = name
    return model
