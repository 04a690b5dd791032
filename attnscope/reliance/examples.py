"""The images on which cues are sought and tested, as pixels that can be edited."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from attnscope.data import pictures
from attnscope.engine.inputs.source import LoadedImage
from attnscope.schema.preprocess import Preprocess
from attnscope.tasks import Task

PICTURE_SIDE = 128
ENDS = (0.002, 0.998)
FAINT = 0.1
"""Values that span less than this share of their scale are stretched."""
TINTED = 0.8
"""In photos, and under the usual normalisations, each channel spans more than this share of the widest."""


def _ends(values: np.ndarray) -> np.ndarray:
    """[2, channel or 1]: the low and the high end of each channel's values, or of all if they share a scale.

    Channels that were normalised alike take the very same values. Colours whose spans differ are those of a tinted
    scene, in which a span for each would make grey vivid.
    """
    low, high = ends = np.quantile(values, ENDS, 1)
    is_tinted = len(values) == 3 and (high - low).min() < TINTED * (high - low).max()
    is_shared = is_tinted or np.isin(values[0], values[-1]).mean() > 0.5
    return np.quantile(values, ENDS)[:, None] if is_shared else ends


@dataclass(frozen=True)
class PixelScale:
    """Between the model's input and pixels in 0..1."""

    mean: Tensor
    std: Tensor
    is_bgr: bool = False

    @classmethod
    def of(cls, images: Sequence[LoadedImage], preprocess: Preprocess, is_known: bool) -> "PixelScale":
        """That of `preprocess` if it `is_known` to have made the images. Else a usual one, if it gives 8-bit levels.

        Failing that, it spans the values. Unlike a run's pictures, all images share it, as edits need.
        """
        step = max(min(images[0].values.shape[1:]) // 32, 1)
        few = torch.cat([x.values[:, ::step, ::step].flatten(1).cpu() for x in images], 1)
        for usual in ((preprocess.mean, preprocess.std), ((0.0,), (1.0,)), ((0.5,), (0.5,))):
            mean, std = torch.tensor(usual).float()[..., None]
            if len(mean) in (1, len(few)):
                levels = 255 * (few * std + mean)
                is_8_bit = levels.min() > -1 and levels.max() < 256 and (levels - levels.round()).abs().mean() < 0.05
                if (is_known or is_8_bit) and levels.max() - levels.min() > 255 * FAINT:
                    return cls(mean[..., None], std[..., None], preprocess.bgr)
        low, high = torch.from_numpy(_ends(few.numpy())).float()[..., None, None]
        if low.min() >= 0 and high.max() <= 1 and (high - low).max() > FAINT:
            return cls(torch.zeros(1, 1, 1), torch.ones(1, 1, 1), preprocess.bgr)
        std = 1 / (high - low).where(high > low, 1)
        return cls(-low * std, std, preprocess.bgr)

    def pixels(self, values: Tensor) -> Tensor:
        return values.cpu() * self.std + self.mean

    def values(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def jpeg(self, pixels: Tensor) -> bytes:
        """A small picture of one image."""
        shown = (pixels.flip(0) if self.is_bgr else pixels)[: 3 if len(pixels) >= 3 else 1].clamp(0, 1)
        if (factor := PICTURE_SIDE / max(shown.shape[1:])) < 1:
            size = [max(round(side * factor), 1) for side in shown.shape[1:]]
            shown = F.interpolate(shown[None], size, mode="area")[0]
        return pictures.jpeg(pictures.to_uint8(shown.numpy()))


def _region(image: LoadedImage) -> Tensor:
    height, width = image.values.shape[1:]
    if not image.mask:
        return torch.zeros(height, width, dtype=torch.bool)
    mask = pictures.decode(image.mask).convert("L").resize((width, height), Image.Resampling.BOX)
    return torch.from_numpy(np.asarray(mask) > 0)


@dataclass(frozen=True)
class Examples:
    """Labelled images of one split."""

    pixels: Tensor
    """[image, channel, y, x]"""
    labels: np.ndarray
    membership: np.ndarray
    """[image, class], as `Task.membership` gives it."""
    regions: Tensor
    """[image, y, x]. All false where the user gave none."""
    ids: list[str]
    paths: list[str]

    @classmethod
    def of(cls, images: Sequence[LoadedImage], labels: np.ndarray, task: Task, scale: PixelScale) -> "Examples":
        return cls(
            torch.stack([scale.pixels(image.values) for image in images]),
            labels,
            task.membership(labels),
            torch.stack([_region(image) for image in images]),
            [image.sample.id for image in images],
            [image.sample.path for image in images],
        )

    @property
    def is_multi_label(self) -> bool:
        """Then classes do not share a cue: each has an answer of its own to test."""
        return bool((self.membership.sum(1) > 1).any())

    def only(self, rows: np.ndarray) -> "Examples":
        ids, paths = ([x[row] for row in rows] for x in (self.ids, self.paths))
        return Examples(self.pixels[rows], self.labels[rows], self.membership[rows], self.regions[rows], ids, paths)

    def merged(self, label: int, sharers: Sequence[int]) -> "Examples":
        """With the images of the classes that share a cue with `label` counted as its own."""
        membership = self.membership.copy()
        membership[:, label] = membership[:, [label, *sharers]].max(1)
        return replace(self, membership=membership)

    def rows_of(self, label: int) -> np.ndarray:
        return np.flatnonzero(self.membership[:, label] == 1)

    def rows_without(self, label: int) -> np.ndarray:
        """As many as the class has, or at least 48."""
        return np.flatnonzero(self.membership[:, label] == 0)[: max(len(self.rows_of(label)), 48)]
