"""Long names, cut so that they still differ."""

from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

CONTEXT = 3
"""So many letters are kept before the place where a name parts from the one most like it."""


def _cut(name: str, shared: int, length: int) -> str:
    """`shared` is how many of its first letters another name has too."""
    if len(name) <= length:
        return name
    head = length // 3
    tail = length - head - 1
    if shared < head or shared - CONTEXT >= len(name) - tail:
        return f"{name[:head]}…{name[-tail:]}"
    if shared < length - CONTEXT:
        return f"{name[: length - 1]}…"
    return f"{name[:head]}…{name[shared - CONTEXT :][: tail - 1]}…"


def shortened(names: Sequence[str], length: int) -> list[str]:
    """Each of `names` in at most `length` letters. Those that would then look alike stay whole."""
    shared = dict.fromkeys(names, 0)
    for pair in pairwise(sorted(shared)):
        for name in pair:
            shared[name] = max(shared[name], len(commonprefix(pair)))  # noqa: RUF071 (these are no paths)
    owners: dict[str, list[str]] = {}
    for name, count in shared.items():
        owners.setdefault(_cut(name, count, length), []).append(name)
    short = {group[0]: text for text, group in owners.items() if len(group) == 1}
    return [short.get(name, name) for name in names]
