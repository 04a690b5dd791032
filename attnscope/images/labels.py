"""Matching the user's class names to a model's outputs."""

from collections.abc import Iterable, Sequence


def label_indices(groups: Iterable[str], classes: Sequence[str] | None, count: int) -> dict[str, int]:
    """The output that each name stands for. A name that cannot be placed is left out, never guessed."""
    names = sorted(set(groups) - {""})
    if classes:
        place = {name.casefold(): index for index, name in enumerate(classes)}
        place |= {name: index for index, name in enumerate(classes)}
        matched = {n: place.get(n, place.get(n.casefold(), -1)) for n in names}
        if any(index >= 0 for index in matched.values()):
            return {name: index for name, index in matched.items() if index >= 0}
    if all(name.isdecimal() for name in names) and all(int(name) < count for name in names):
        return {name: int(name) for name in names}
    if not classes and len(names) == count:  # the order in which torchvision's ImageFolder numbers them
        ordered = sorted(names, key=int) if all(name.isdecimal() for name in names) else names
        return {name: index for index, name in enumerate(ordered)}
    return {}
