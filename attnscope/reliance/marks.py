"""Marks that recur in a class's images."""

from typing import Any


def candidates(*arguments: Any) -> list[Any]:
    return []
