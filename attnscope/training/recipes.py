"""Named training recipes, and the models that they build."""

from dataclasses import dataclass, replace
from typing import Any

from timm.layers import PatchEmbed
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from attnscope.errors import ModelError, first_line
from attnscope.models import architectures
from attnscope.schema.train_config import TrainConfig
from attnscope.training.mimetic import mimetic_init


@dataclass(frozen=True)
class Recipe:
    """An architecture, its optimiser, and the defaults for those settings of a `TrainConfig`."""

    arch: str
    optimiser: str = "adamw"
    lr: float = 1e-4
    weight_decay: float = 0.05
    batch_size: int = 32
    warmup: float = 0.1
    """The share of all steps over which the rate rises, before its cosine decay."""
    clip: float = 1.0
    smoothing: float = 0.1
    dropout: float = 0.0
    drop_path: float = 0.0
    attention_dropout: float = 0.0
    size: int = 224


def _transformer(arch: str) -> Recipe:
    return Recipe(arch, dropout=0.3, drop_path=0.1)


def _resnet(arch: str) -> Recipe:
    return Recipe(arch, "sgd", lr=0.01, weight_decay=1e-4, batch_size=64, clip=0.0)


RECIPES = {
    "vit-s": _transformer("vit_small_patch16_224"),
    "vit-b": _transformer("vit_base_patch16_224"),
    "deit-s": _transformer("deit_small_distilled_patch16_224"),
    "swin-t": _transformer("swin_tiny_patch4_window7_224"),
    "coatnet-0": _transformer("coatnet_0_rw_224"),
    "hybrid": _transformer("hybrid"),
    "resnet18": _resnet("resnet18"),
    "resnet50": _resnet("resnet50"),
    "efficientnet-b0": Recipe("efficientnet_b0", lr=1e-3, dropout=0.2, drop_path=0.1),
    "efficientnet-b3": Recipe("efficientnet_b3", lr=1e-3, dropout=0.3, drop_path=0.1, size=288),
    "convnext-t": Recipe("convnext_tiny", lr=3e-4, drop_path=0.1),
    "vit-mini": Recipe("vit_mini", lr=1e-3, size=64),
    "hybrid-mini": Recipe("hybrid_mini", lr=1e-3, size=64),
    "resnet-mini": Recipe("resnet_mini", lr=2e-3, size=64),
}
SHORT = {"vit": "vit-s", "deit": "deit-s", "swin": "swin-t", "coatnet": "coatnet-0", "convnext": "convnext-t"}
SHORT |= {"resnet": "resnet50", "resnet-50": "resnet50", "efficientnet": "efficientnet-b0"}


def recipe_for(name: str, pretrained: bool) -> Recipe:
    """A named recipe, or plain AdamW for any other timm model."""
    named = RECIPES.get(SHORT.get(name.lower(), name.lower()))
    if named is None:
        try:
            architectures.require_known(name)
        except ModelError as error:
            raise ModelError(f"{error} The named recipes are {', '.join(RECIPES)}.") from error
        alike = next((r for r in RECIPES.values() if r.arch == name.partition(".")[0]), None)
        named = replace(alike, arch=name) if alike else Recipe(name, lr=3e-4)
        config = getattr(architectures.outline(name, {}), "pretrained_cfg", None)
        named = replace(named, size=config["input_size"][1]) if config and config.get("fixed_input_size") else named
    if pretrained and named.optimiser == "adamw":
        named = replace(named, lr=min(named.lr, 1e-4 if named.lr < 1e-3 else 3e-4))
    return named


def settings_of(name: str, pretrained: bool) -> dict[str, Any]:
    """What a recipe gives to a `TrainConfig`."""
    return {key: x for key, x in vars(recipe_for(name, pretrained)).items() if key not in ("arch", "optimiser")}


def takes(arch: str, name: str, value: Any) -> bool:
    try:
        architectures.outline(arch, {name: value})
    except (TypeError, AssertionError):
        return False
    return True


def is_plain_vit(arch: str) -> bool:
    model = architectures.outline(arch, {})
    return type(model) is VisionTransformer and type(model.patch_embed) is PatchEmbed


def build(arch: str, config: TrainConfig, classes: int) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the arguments that a checkpoint needs to build it again."""
    arguments = {"num_classes": classes, **config.arguments}
    if config.conv_stem:
        if not is_plain_vit(arch):
            raise ModelError(f"--conv-stem is for timm's plain ViTs, and {arch} is none.")
        arguments["conv_stem"] = True
    if takes(arch, "img_size", config.size):
        arguments["img_size"] = config.size
    rates = {
        "drop_rate": config.dropout,
        "drop_path_rate": config.drop_path,
        "attn_drop_rate": config.attention_dropout,
    }
    rates = {name: rate for name, rate in rates.items() if rate}
    if "attn_drop_rate" in rates and not takes(arch, "attn_drop_rate", config.attention_dropout):
        raise ModelError(f"{arch} has no attention dropout to set.")
    if config.pretrained and arch.startswith(architectures.TORCHVISION):
        raise ModelError("--pretrained takes its weights from timm. Name a timm model.")
    try:
        model = architectures.build(arch, arguments | rates | ({"pretrained": True} if config.pretrained else {}))
    except ModelError:
        raise
    except Exception as error:
        what = "fetched with pretrained weights" if config.pretrained else "built"
        raise ModelError(f"{arch} cannot be {what}: {first_line(error)}") from error
    if config.mimetic:
        mimetic_init(model, config.seed)
    return model, arguments
