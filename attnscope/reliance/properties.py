"""Cues of the whole image. A new one is a row in PROPERTIES."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from attnscope.data import decode
from attnscope.errors import InputError
from attnscope.reliance import editing
from attnscope.reliance.examples import Examples
from attnscope.reliance.trials import Candidate, Edit
from attnscope.schema.reliance import Cue, CueKind

FLOOR = 0.004
"""One level of 255, below which no ratio is taken."""
BORDER, MARGIN = 1 / 16, 1 / 6
ALIKE = 0.6
"""A property that tells no class with this accuracy is not tested."""
IN_THE_MARGIN = 0.7
"""What the camera or an edit did tells the class from the margin too, with this share of its lead over chance."""
TEXTURE = 0.3
"""Less than this share of a texture's variance is between its sixteenths."""


def _each(values: Tensor) -> Tensor:
    return values[..., None, None]


def _few(pixels: Tensor) -> Tensor:
    """[image, channel, value]: enough pixels for a median."""
    step = max(min(pixels.shape[2:]) // 32, 1)
    return pixels[..., ::step, ::step].flatten(2)


# Each measure is [image, value]. Those that a small defect could sway are medians or quantiles.
def _brightness(examples: Examples) -> Tensor:
    return examples.pixels.mean((1, 2, 3)).clamp(min=FLOOR).log()[:, None]


def _with_brightness(pixels: Tensor, change: Tensor) -> Tensor:
    """Darker by a gain, and brighter by a gamma, so that nothing is clipped."""
    mean = pixels.mean((1, 2, 3)).clamp(FLOOR, 1 - FLOOR)[:, None]
    wanted, result = (mean * change.exp()).clamp(FLOOR, 1 - FLOOR), pixels.clamp(0, 1)
    result = result ** _each((wanted.log() / mean.log()).clamp(0.25, 1))
    return result * _each(wanted / result.mean((1, 2, 3)).clamp(min=FLOOR)[:, None])


def _black(examples: Examples) -> Tensor:
    return _few(examples.pixels).mean(1).quantile(0.1, 1)[:, None]


def _with_black(pixels: Tensor, change: Tensor) -> Tensor:
    return pixels + _each(change)


def _spread(pixels: Tensor) -> Tensor:
    low, high = _few(pixels).mean(1).quantile(torch.tensor([0.1, 0.9]), 1)
    return (high - low).clamp(min=FLOOR).log()[:, None]


def _contrast(examples: Examples) -> Tensor:
    return _spread(examples.pixels) - _brightness(examples)


def _with_contrast(pixels: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, _each(change.exp()))


def _cast(examples: Examples) -> Tensor:
    """Each channel's median excess over grey, and then how that grows with the grey level."""
    few = _few(examples.pixels)
    grey = few.mean(1, keepdim=True)
    excess, level = few - grey, grey - grey.mean(2, keepdim=True)
    cast = excess.median(2).values
    is_light = level > 0
    sides = [
        (x.where(is_light, torch.nan).nanmedian(2).values - x.where(~is_light, torch.nan).nanmedian(2).values)
        for x in (excess, level)
    ]
    return torch.cat([cast, (sides[0] / sides[1].clamp(min=0.05)).nan_to_num()], 1)


def _with_cast(pixels: Tensor, change: Tensor) -> Tensor:
    grey, (cast, slope) = pixels.mean(1, keepdim=True), change.chunk(2, 1)
    return pixels + _each(cast) + _each(slope) * (grey - _each(_few(grey).median(2).values))


def _saturation(examples: Examples) -> Tensor:
    few = _few(examples.pixels)
    colourfulness = (few.amax(1) - few.amin(1)).median(1).values / few.mean((1, 2)).clamp(min=FLOOR)
    return colourfulness.clamp(min=0.02).log()[:, None]


def _with_saturation(pixels: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(pixels.mean(1, keepdim=True), pixels, _each(change.exp()))


def _sharpness(examples: Examples) -> Tensor:
    fine = _few(editing.detail(examples.pixels.mean(1, keepdim=True))).abs().quantile(0.7, 2)
    return fine.clamp(min=FLOOR / 4).log() - _spread(examples.pixels)


def _with_sharpness(pixels: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(editing.smoothed(pixels, 1.5), pixels, _each((1.5 * change).exp()))


def _noise_level(pixels: Tensor) -> Tensor:
    """The deviation of white noise that would give the finest detail of the flatter parts."""
    blocks = pixels.mean(1).unfold(1, 2, 2).unfold(2, 2, 2)
    diagonal = (blocks[..., 0, 0] + blocks[..., 1, 1] - blocks[..., 0, 1] - blocks[..., 1, 0]) / 2
    return 3.14 * diagonal.flatten(1).abs().quantile(0.25, 1)[:, None]


def _with_noise(pixels: Tensor, change: Tensor) -> Tensor:
    """Added as grain that is a little soft, as after resizing, or taken off by smoothing."""
    now = _noise_level(pixels).clamp(min=FLOOR / 4)
    wanted = (now + change).clamp(min=0)
    grain = torch.randn(pixels[:, :1].shape, generator=torch.Generator().manual_seed(0))
    grain = editing.smoothed(grain, 0.45)
    grain *= _each((wanted.square() - now.square()).clamp(min=0).sqrt() / _noise_level(grain))
    return torch.lerp(editing.smoothed(pixels), pixels, _each((wanted / now).clamp(max=1).square())) + grain


def _outwardness(pixels: Tensor) -> Tensor:
    """[y, x]: the squared distance from the centre, which is 1 in a corner."""
    down, right = (torch.linspace(-1, 1, side).square() for side in pixels.shape[2:])
    return (down[:, None] + right) / 2


def _vignette(examples: Examples) -> Tensor:
    """By what logarithm the brightness changes from the centre to a corner."""
    levels, outward = (examples.pixels.mean(1).clamp(min=0) + 0.02).log(), _outwardness(examples.pixels)
    outward = outward - outward.mean()
    return ((levels * outward).sum((1, 2)) / outward.square().sum())[:, None]


def _with_vignette(pixels: Tensor, change: Tensor) -> Tensor:
    return pixels * (_each(change) * _outwardness(pixels)).exp()


def _rim(pixels: Tensor, share: float) -> Tensor:
    """[y, x]: what is within a share of the side from the edge."""
    down, right = (max(round(side * share), 1) for side in pixels.shape[2:])
    rim = torch.ones(pixels.shape[2:], dtype=torch.bool)
    rim[down:-down, right:-right] = False
    return rim


def _border(examples: Examples) -> Tensor:
    grey, outer = examples.pixels.mean(1), _rim(examples.pixels, BORDER)
    return (grey[:, outer].mean(1) - grey[:, _rim(examples.pixels, 3 * BORDER) & ~outer].mean(1))[:, None]


def _with_border(pixels: Tensor, change: Tensor) -> Tensor:
    return pixels + _each(change) * _rim(pixels, BORDER)


def _bars(image: Tensor) -> list[int]:
    """How many plain rows pad the top and the bottom, and columns the left and the right, of a rectangular picture.

    A colour that goes on in the middle is an object's plain background.
    """
    distance, found = (image - image[:, :1, :1]).abs().amax(0), []
    is_plain = distance < 12 * FLOOR
    for shares in (is_plain.float().mean(1), is_plain.float().mean(0)):
        for inwards in (shares, shares.flip(0)):
            depth = int((inwards > 0.9).cumprod(0).sum())
            found.append(depth if depth + 1 < len(inwards) / 2 and inwards[depth + 1] < 0.2 else 0)
    middle = distance[~_rim(image[None], 0.3)]
    return [0] * 4 if (middle < 1.5 * FLOOR).float().mean() > 0.08 else found


def _padding_of(image: Tensor) -> Tensor:
    """The shares of the height and of the width that are bars, and then their colour times the sum of those."""
    shares = torch.tensor(_bars(image)).view(2, 2).sum(1) / torch.tensor(image.shape[1:])
    return torch.cat([shares, shares.sum() * image[:, 0, 0]])


def _padding(examples: Examples) -> Tensor:
    return torch.stack([_padding_of(image) for image in examples.pixels])


def _with_padding(pixels: Tensor, change: Tensor) -> Tensor:
    """The picture between the bars is stretched."""
    (height, width), padded = pixels.shape[2:], torch.empty_like(pixels)
    for image, more, canvas in zip(pixels, change, padded, strict=True):
        top, bottom, left, right = _bars(image)
        wanted = (_padding_of(image) + more).clamp(min=0)
        down, across = (wanted[:2].clamp(max=0.6) * torch.tensor([height, width]) / 2 + 0.3).long().tolist()
        picture = image[None, :, top : height - bottom, left : width - right]
        inner = F.interpolate(picture, (height - 2 * down, width - 2 * across), mode="bilinear")[0]
        canvas[:] = _each(wanted[2:] / wanted[:2].sum().clamp(min=FLOOR))
        canvas[:, down : height - down, across : width - across] = inner
    return padded


def _source_sides(examples: Examples) -> Tensor:
    """[image, 2]: the logarithms of each file's height and width. NaN where there is no file."""
    sides = torch.full((len(examples.paths), 2), torch.nan)
    for row, path in enumerate(examples.paths):
        with suppress(InputError):
            sides[row] = torch.tensor(decode.size(Path(path))[::-1]).log()
    return sides


def _source_size(examples: Examples) -> Tensor:
    """Past the model's own size it leaves no trace."""
    return (_source_sides(examples) - torch.tensor(examples.pixels.shape[2:]).log()).mean(1, keepdim=True).clamp(max=0)


def _resized(image: Tensor, factors: Tensor) -> Tensor:
    size = (torch.tensor(image.shape[1:]) * factors).round().clamp(min=1).long().tolist()
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def _with_source_size(pixels: Tensor, change: Tensor) -> Tensor:
    """Detail that a small file lacks cannot be put back."""
    smaller = map(_resized, pixels, change.clamp(max=0).exp())
    return torch.cat([F.interpolate(x[None], pixels.shape[2:], mode="bilinear") for x in smaller])


def _source_shape(examples: Examples) -> Tensor:
    return _source_sides(examples).diff()


def _with_source_shape(pixels: Tensor, change: Tensor) -> Tensor:
    """Squeezed along one side and continued by its mirror image, so that nothing is cut off."""
    squeezed = map(_resized, pixels, torch.cat([change, -change], 1).clamp(max=0).exp())
    height, width = pixels.shape[2:]
    padded = (
        np.pad(x.numpy(), ((0, 0), (0, height - x.shape[1]), (0, width - x.shape[2])), "symmetric") for x in squeezed
    )
    return torch.from_numpy(np.stack(list(padded)))


@dataclass(frozen=True)
class Property:
    measure: Callable[[Examples], Tensor]
    change: Callable[[Tensor, Tensor], Tensor]
    """Pixels whose measure has moved by about [image, value]."""
    noun: str
    words: tuple[str, ...] = ()
    """For images that have less of it, and more."""
    variant_of: str = ""
    """Another property that it stands in for, under that name, where it tells a class better."""
    is_framing: bool = False
    """Whether it is of the picture's edges or its file, which no subject has."""


PROPERTIES = {
    "brightness": Property(_brightness, _with_brightness, "brightness", ("darker", "brighter")),
    "black": Property(_black, _with_black, "brightness in the shadows", ("darker", "paler"), "brightness"),
    "contrast": Property(_contrast, _with_contrast, "contrast", ("flatter", "harder")),
    "colour": Property(_cast, _with_cast, "colour cast"),
    "saturation": Property(_saturation, _with_saturation, "saturation", ("greyer", "more colourful")),
    "sharpness": Property(_sharpness, _with_sharpness, "sharpness", ("more blurred", "sharper")),
    "noise": Property(lambda x: _noise_level(x.pixels), _with_noise, "noise", ("smoother", "noisier")),
    "vignette": Property(
        _vignette, _with_vignette, "light towards the corners", ("darker there", "brighter there"), is_framing=True
    ),
    "border": Property(_border, _with_border, "border", ("darker there", "brighter there"), is_framing=True),
    "padding": Property(_padding, _with_padding, "padding", is_framing=True),
    "size": Property(_source_size, _with_source_size, "size as files", ("smaller", "larger"), is_framing=True),
    "shape": Property(_source_shape, _with_source_shape, "shape as files", ("taller", "wider"), is_framing=True),
}


@dataclass(frozen=True)
class _Axis:
    """The direction in which a class's measures differ from the others'."""

    label: int
    step: Tensor
    """[value]: from the others' mean to the class's."""
    weights: Tensor
    """[value]: what makes one number of a measure, such that `step` adds 1."""
    threshold: float
    accuracy: float
    sharers: tuple[int, ...]
    """The classes that are on its side of the threshold."""


def _accuracy(own: Tensor, others: Tensor, thresholds: Tensor) -> Tensor:
    return ((own[:, None] > thresholds).float().mean(0) + (others[:, None] <= thresholds).float().mean(0)) / 2


def _axis(measures: Tensor, examples: Examples, label: int, sharers: tuple[int, ...] = ()) -> _Axis | None:
    own, others = (measures[examples.merged(label, sharers).membership[:, label] == side] for side in (1, 0))
    step = own.mean(0) - others.mean(0)
    if len(others) < 2 or not step.norm() > 1e-4:
        return None
    within = torch.atleast_2d(own.T.cov() + others.T.cov())
    weights = torch.linalg.solve(within + (0.01 * within.trace() + 1e-9) * torch.eye(len(step)), step)
    weights /= weights @ step
    ranked = (torch.cat([own, others]) @ weights).sort().values
    accuracies = _accuracy(own @ weights, others @ weights, thresholds := (ranked[1:] + ranked[:-1]) / 2)
    return _Axis(label, step, weights, float(thresholds[accuracies.argmax()]), float(accuracies.max()), sharers)


def _most_accurate(axes: Iterable[_Axis | None]) -> _Axis | None:
    return max(filter(None, axes), key=lambda x: round(x.accuracy, 4), default=None)


def _best_axis(measures: Tensor, examples: Examples, labels: list[int]) -> _Axis | None:
    """Of one class, or of up to half of the classes if those that lie furthest along its axis are told better."""
    if not (single := _most_accurate(_axis(measures, examples, label) for label in labels)):
        return None
    values = measures @ single.weights
    first, *rest = sorted(labels, key=lambda label: -values[examples.rows_of(label)].median())
    groups = (_axis(measures, examples, first, tuple(rest[:count])) for count in range(1, len(labels) // 2))
    return _most_accurate([single, *groups])


def _towards(pixels: Tensor, values: Tensor, ours: Tensor, theirs: Tensor, one: Property, step: Tensor) -> Edit:
    """Each image takes the value of its own rank among `theirs`. The control moves as far the other way."""

    def edit(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        ranks = ((ours[:, None] < values[rows]).sum(0) + (ours[:, None] <= values[rows]).sum(0)) / (2 * len(ours))
        change = (theirs.quantile(ranks) - values[rows])[:, None] * step
        return one.change(pixels[rows], change), one.change(pixels[rows], -change)

    return edit


def _sought(known: Examples, labels: list[int]) -> dict[str, tuple[Property, Tensor, _Axis]]:
    """By name, the variant that tells some classes best, with its measures."""
    found: dict[str, tuple[Property, Tensor, _Axis]] = {}
    for own_name, one in PROPERTIES.items():
        name, axis = one.variant_of or own_name, _best_axis(measures := one.measure(known), known, labels)
        if axis and axis.accuracy > (found[name][2].accuracy if name in found else ALIKE):
            found[name] = one, measures, axis
    return found


def _margins(examples: Examples) -> Examples:
    """Each image's four edges, side by side."""
    pixels, depth = examples.pixels, max(round(MARGIN * min(examples.pixels.shape[2:])), 2)
    strips = [strip for x in (pixels, pixels.mT) for strip in (x[:, :, :depth], x[:, :, -depth:].flip(2))]
    return replace(examples, pixels=torch.cat(strips, 3))


def _is_texture(pixels: Tensor) -> bool:
    grey = pixels.mean(1)
    return bool((F.adaptive_avg_pool2d(grey, 4).var((1, 2)) < TEXTURE * grey.var((1, 2))).float().mean() > 0.5)


def _may_be_subject(one: Property, known: Examples, axis: _Axis) -> bool:
    """A subject has its own tone, colour and grain. So these are plainly not the subject's only if seen beside it."""
    if one.is_framing:
        return False
    beside = _axis(one.measure(_margins(known)), known, axis.label, axis.sharers)
    return _is_texture(known.pixels) or not beside or beside.accuracy - 0.5 < IN_THE_MARGIN * (axis.accuracy - 0.5)


def candidates(known: Examples, held_out: Examples, labels: list[int]) -> Iterator[Candidate]:
    """Each property in which the classes differ, for the classes that it tells best among the `known` images."""
    for name, (one, measures, axis) in _sought(known, labels).items():
        before, values = measures @ axis.weights, one.measure(held_out) @ axis.weights
        if not values.isfinite().all():
            continue
        sought, tested = (examples.merged(axis.label, axis.sharers) for examples in (known, held_out))
        own, others = (before[sought.membership[:, axis.label] == side] for side in (1, 0))
        ours, theirs = (values[tested.membership[:, axis.label] == side] for side in (1, 0))
        if len(theirs) < 2:
            continue
        cue = Cue(
            name=name,
            kind=CueKind.PROPERTY,
            label=axis.label,
            description=f"the images' {one.noun}"
            + (f": they are {one.words[bool(axis.step[0] > 0)]}" if one.words else ""),
            alone=float(_accuracy(ours, theirs, torch.tensor([axis.threshold]))),
            may_be_subject=_may_be_subject(one, known, axis),
        )
        erase = _towards(held_out.pixels, values, ours, others, one, axis.step)
        paste = _towards(held_out.pixels, values, theirs, own, one, axis.step)
        yield Candidate(cue, tested.rows_of(axis.label), erase, paste, axis.sharers)
