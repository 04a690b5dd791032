"""The presets of `--augment`. What can be done to a whole batch at once is done so, on its device."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import transforms

from attnscope.schema.preprocess import Preprocess

DEGREES, JITTER = 15, 0.2


def of_one_image(augment: str, preprocess: Preprocess) -> Callable[[np.ndarray], Tensor]:
    """From [y, x, channel] in 0..255 to the same. RandAugment needs 8 bits, and differs for each image."""
    if augment != "heavy":
        return torch.from_numpy
    grey = [round(255 * value) for value in preprocess.mean]
    steps = [
        lambda pixels: Image.fromarray(pixels.round().astype(np.uint8)),
        transforms.RandomHorizontalFlip(),
        transforms.RandAugment(2, 9, interpolation=transforms.InterpolationMode.BILINEAR, fill=grey),
        transforms.PILToTensor(),
        transforms.RandomErasing(0.5, value=grey, inplace=True),
    ]
    return transforms.Compose([*steps, lambda pixels: pixels.permute(1, 2, 0)])


def turned(pixels: Tensor, is_flipped: Tensor, radians: Tensor, fill: Tensor) -> Tensor:
    """Square [image, channel, y, x], mirrored and then rotated anticlockwise. `fill` is [channel, 1, 1]."""
    side = pixels.shape[-1]
    right = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=pixels.device)
    cos, sin, mirror = (x[:, None, None] for x in (radians.cos(), radians.sin(), torch.where(is_flipped, -1, 1)))
    down = right[:, None]
    grid = torch.stack([mirror * cos * right - mirror * sin * down, sin * right + cos * down], 3)
    return F.grid_sample(pixels - fill, grid, align_corners=False).add_(fill)


def jittered(pixels: Tensor, brightness: Tensor, contrast: Tensor) -> Tensor:
    """RGB [image, channel, y, x] in 0..1, with one factor of each kind for each image."""
    pixels = (pixels * brightness[:, None, None, None]).clamp_(0, 1)
    red, green, blue = pixels.mean((2, 3)).unbind(1)
    offset = (0.299 * red + 0.587 * green + 0.114 * blue) * (1 - contrast)
    return pixels.mul_(contrast[:, None, None, None]).add_(offset[:, None, None, None]).clamp_(0, 1)


def of_batch(augment: str, pixels: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """From [image, y, x, channel] in 0..255 to the model's input. `mean` and `std` are [channel, 1, 1]."""
    pixels = pixels.permute(0, 3, 1, 2) / 255
    if augment == "basic":
        flip, angle, brightness, contrast = torch.empty(4, len(pixels), device=pixels.device).uniform_(-1, 1)
        pixels = turned(pixels, flip < 0, angle * math.radians(DEGREES), mean)
        pixels = jittered(pixels, 1 + JITTER * brightness, 1 + JITTER * contrast)
    return pixels.sub_(mean).div_(std)
