"""Models from the transformers library, by folder or by hub name."""

from functools import cache
from typing import Any

from PIL import Image
from torch import nn

from attnscope.errors import ModelError, first_line, some
from attnscope.schema.preprocess import IMAGENET, Preprocess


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


@cache
def _processor(name: str) -> Any:
    import transformers

    try:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False) if name else None
    except (OSError, ValueError):  # The model was saved without its processor.
        return None


def preprocessing(model: Any) -> Preprocess | None:
    config = getattr(model.config, "vision_config", model.config)
    processor = _processor(model.config.name_or_path)
    if processor is None:
        side = getattr(config, "image_size", None)
        return Preprocess((side, side)) if isinstance(side, int) else None
    size = {key: value for key, value in dict(processor.size).items() if value}
    resized = (size.get("height") or size["shortest_edge"], size.get("width") or size["shortest_edge"])
    kept, squash = resized, "height" in size
    if getattr(processor, "do_center_crop", False):
        kept = (processor.crop_size["height"], processor.crop_size["width"])
    crop = kept[0] / resized[0]
    if getattr(processor, "crop_pct", None) and not squash:  # ConvNeXt's rule, which ResNet shares
        crop, squash = (processor.crop_pct, False) if resized[0] < 384 else (1.0, True)
    mean, std = (processor.image_mean or IMAGENET[0], processor.image_std or IMAGENET[1])
    mean, std = (mean, std) if processor.do_normalize else ((0.0,) * 3, (1.0,) * 3)
    return Preprocess(kept, tuple(mean), tuple(std), crop, Image.Resampling(processor.resample).name.lower(), squash)
