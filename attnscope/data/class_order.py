"""Matching the user's class names to a model's outputs."""

from collections.abc import Iterable, Sequence


def label_orders(targets: Iterable[str], classes: Sequence[str] | None, count: int) -> list[dict[str, int]]:
    """The output that each name stands for. A name that cannot be placed is left out, never guessed.

    Numbered classes may have a second reading, since torchvision's ImageFolder puts 10 before 2.
    """
    names = sorted(set(targets) - {""})
    if classes:
        place = {name.casefold(): index for index, name in enumerate(classes)}
        place |= {name: index for index, name in enumerate(classes)}
        matched = {n: place.get(n, place.get(n.casefold(), -1)) for n in names}
        if any(index >= 0 for index in matched.values()):
            return [{name: index for name, index in matched.items() if index >= 0}]
    is_numbered = all(name.isdecimal() for name in names)
    if not classes and len(names) == count:
        orders = [sorted(names, key=int)] if is_numbered else []
        orders += [] if names in orders else [names]
        return [{name: index for index, name in enumerate(order)} for order in orders]
    return [{name: int(name) for name in names} if is_numbered and all(int(name) < count for name in names) else {}]
