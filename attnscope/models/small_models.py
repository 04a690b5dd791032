"""Architectures for small images and small data, registered with timm under their own names."""

from typing import Any

import torch
from timm.layers import PatchEmbed, resample_abs_pos_embed, to_2tuple
from timm.models import register_model
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from attnscope.errors import ModelError


class ConvStem(PatchEmbed):
    """Makes a ViT's tokens with 3×3 convolutions of stride 2, in place of one projection of each patch."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        channels, width, patch = self.proj.in_channels, self.proj.out_channels, self.patch_size[0]  # type: ignore[has-type]
        stages: list[nn.Module] = []
        while patch % 2 == 0:
            patch //= 2
            wider = max(width // patch, 16)
            stages += [nn.Conv2d(channels, wider, 3, 2, 1, bias=False), nn.BatchNorm2d(wider), nn.ReLU(inplace=True)]
            channels = wider
        self.proj = nn.Sequential(*stages, nn.Conv2d(channels, width, patch, patch))


WITH_CONV_STEM = {"embed_layer": ConvStem, "global_pool": "avg", "class_token": False}
"""The arguments that give timm's plain ViTs that stem, and mean pooling."""


class Hybrid(nn.Module):
    """A ResNet-style stem, a projection to the encoder's width, batch-first blocks and mean pooling."""

    def __init__(
        self,
        num_classes: int = 1000,
        in_chans: int = 3,
        img_size: int | tuple[int, int] = 224,
        embed_dim: int = 512,
        depth: int = 4,
        num_heads: int = 8,
        stem: tuple[int, ...] = (64, 128, 256, 256),
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        stages: list[nn.Module] = []
        for before, after in zip((in_chans, *stem), stem, strict=False):
            stages += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.stem = nn.Sequential(*stages, BasicBlock(stem[-1], stem[-1]), nn.Conv2d(stem[-1], embed_dim, 1))
        self.grid = [-(-side // 2 ** len(stem)) for side in to_2tuple(img_size)]
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, self.grid[0] * self.grid[1], embed_dim))
        self.blocks = nn.Sequential(
            *(
                Block(embed_dim, num_heads, qkv_bias=True, attn_drop=attn_drop_rate, drop_path=drop_path_rate)
                for _ in range(depth)
            )
        )
        self.norm = nn.LayerNorm(embed_dim)
        self.head_drop = nn.Dropout(drop_rate)
        self.head = nn.Linear(embed_dim, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        places = resample_abs_pos_embed(self.pos_embed, list(features.shape[2:]), self.grid, num_prefix_tokens=0)
        tokens = self.blocks(features.flatten(2).transpose(1, 2) + places)
        return self.head(self.head_drop(self.norm(tokens).mean(1)))


def _settings(pretrained: bool, given: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    if pretrained:
        raise ModelError("This architecture has no pretrained weights. Train it from scratch.")
    return defaults | {key: value for key, value in given.items() if not key.startswith(("pretrained", "cache"))}


@register_model
def hybrid(pretrained: bool = False, **given: Any) -> nn.Module:
    return Hybrid(**_settings(pretrained, given))


@register_model
def hybrid_mini(pretrained: bool = False, **given: Any) -> nn.Module:
    settings = _settings(pretrained, given, img_size=64, embed_dim=64, depth=2, num_heads=4)
    stem = (16, 32) if max(to_2tuple(settings["img_size"])) <= 32 else (16, 32, 32)
    return Hybrid(**settings, stem=stem)


@register_model
def vit_mini(pretrained: bool = False, **given: Any) -> nn.Module:
    settings = _settings(pretrained, given, img_size=64, embed_dim=64, depth=4, num_heads=4, mlp_ratio=2)
    settings.setdefault("patch_size", max(min(to_2tuple(settings["img_size"])) // 8, 1))
    return VisionTransformer(**settings)


@register_model
def resnet_mini(pretrained: bool = False, **given: Any) -> nn.Module:
    # Stride 8, so that Grad-CAM has the grid of vit_mini at 64 pixels.
    settings = _settings(pretrained, given, channels=(16, 32, 48, 64), stem_type="deep", stem_width=8)
    model = ResNet(BasicBlock, (1, 1, 1, 1), **settings)
    for block in (model.layer3[0], model.layer4[0]):
        block.conv1.stride = block.downsample[0].stride = (1, 1)
    return model
