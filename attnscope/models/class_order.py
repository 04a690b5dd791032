"""Which of a model's outputs each of the user's class names stands for."""

import re
from collections.abc import Sequence

import numpy as np

type Order = dict[str, int]
MAYBE_MISSING = ("na", "n/a", "nan", "null", "-")
WORDNET_ID = re.compile(r"n\d{8}")
MOST_LEARNED = 128
"""With more classes than this, there are too few images of each to learn their order from."""
RIGHT_ENOUGH = 0.6
"""The classes that a learned order moves must be found this often under it."""


def _by_name(names: Sequence[str], classes: Sequence[str]) -> Order:
    place = {name.casefold(): index for index, name in enumerate(classes)}
    place |= {name: index for index, name in enumerate(classes)}
    return {name: index for name in names if (index := place.get(name, place.get(name.casefold(), -1))) >= 0}


def declared_order(names: Sequence[str], classes: Sequence[str], count: int) -> Order:
    """By the model's own names for its classes, or ImageNet's. A name that is not among them is left out."""
    if count == 1000 and names and all(map(WORDNET_ID.fullmatch, names)) and not _by_name(names, classes):
        from timm.data import ImageNetInfo

        classes = ImageNetInfo().label_names()
    return _by_name(names, classes)


def usual_orders(names: Sequence[str], has_names: bool, count: int) -> list[Order]:
    """The orders that training scripts commonly give to `names`, the likeliest first. There is at least one.

    Numbered classes have two, since torchvision's ImageFolder puts 10 before 2.
    """
    names = sorted(name for name in names if len(names) <= count or name.lower() not in MAYBE_MISSING)
    is_numbered = all(name.isdecimal() for name in names)
    if not has_names and len(names) == count:
        orders = [sorted(names, key=int)] if is_numbered else []
        orders += [] if names in orders else [names]
        return [{name: index for index, name in enumerate(order)} for order in orders]
    return [{name: int(name) for name in names} if is_numbered and all(int(name) < count for name in names) else {}]


def can_be_learned(names: Sequence[str], count: int) -> bool:
    """A few folders may be any of a large model's classes, or none of them."""
    return 2 <= len(names) <= count <= min(2 * len(names), MOST_LEARNED)


def best_order(chances: np.ndarray, names: np.ndarray) -> Order:
    """The order under which [image, class] probabilities fit the images' `names` best."""
    distinct, rows = np.unique(names, return_inverse=True)
    means = np.stack([np.nan_to_num(chances[rows == n]).mean(0) for n in range(len(distinct))])
    outputs = means.argmax(1)
    if len(set(outputs)) < len(outputs):
        from scipy.optimize import linear_sum_assignment

        outputs = linear_sum_assignment(means, maximize=True)[1]
    return dict(zip(distinct.tolist(), outputs.tolist(), strict=True))


def best_label_order(chances: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Order:
    """The order under which [image, output] probabilities best follow [image, name] labels of 0 and 1."""
    from scipy.optimize import linear_sum_assignment

    ours, theirs = (np.nan_to_num(x - np.nan_to_num(x).mean(0)) for x in (labels, chances))
    correlations = ours.T @ theirs / np.outer(*(np.linalg.norm(x, axis=0) for x in (ours, theirs))).clip(1e-12)
    return dict(zip(names, linear_sum_assignment(correlations, maximize=True)[1].tolist(), strict=True))


def _is_right(chances: np.ndarray, names: np.ndarray, order: Order) -> np.ndarray:
    return chances.argmax(1) == [order.get(name, -1) for name in names.tolist()]


def learned_order(chances: np.ndarray, names: np.ndarray, usual: Order) -> Order | None:
    """Another order than `usual`, if the model clearly follows it. Each half of the images tests the other's."""
    order = best_order(chances, names)
    moved = np.isin(names, [name for name, output in order.items() if usual.get(name) != output])
    if not moved.any() or moved.sum() < 2 * len(set(names[moved])):
        return None
    is_odd = np.argsort(np.argsort(names, kind="stable")) % 2 == 1
    right = np.zeros(len(names), bool)
    for half in (is_odd, ~is_odd):
        right[half] = _is_right(chances[half], names[half], best_order(chances[~half], names[~half]))
    before = _is_right(chances, names, usual)
    wins, losses = (right & ~before)[moved].sum(), (before & ~right)[moved].sum()
    return order if right[moved].mean() >= RIGHT_ENOUGH and wins - losses > 2.5 * (wins + losses) ** 0.5 else None
