"""Errors that a user can act on. Each message names the file, the cause and the way out."""

from collections.abc import Mapping


class AttnscopeError(Exception):
    """The base of every error that attnscope raises on purpose."""


class InputError(AttnscopeError):
    """Images, labels, masks or options cannot be used."""


class ModelError(AttnscopeError):
    """A model or checkpoint cannot be loaded, or cannot give what was asked for."""


class RunError(AttnscopeError):
    """A run folder cannot be read or written."""


class DamagedFile(RunError):
    """One file of a run is missing, or does not hold what was written to it."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = str(path), cause

    def __str__(self) -> str:
        return f"{self.path} {self.cause}."


class DamageWarning(UserWarning):
    """A file of a run is damaged or missing, and the rest was read without it."""


def no_usable_image(causes: Mapping[str, object]) -> InputError:
    """`causes` are by the images' names."""
    return InputError(f"No image can be used. {some([f'{name}: {why}' for name, why in causes.items()], 1)}.")


def holds_a_run(path: object, which: str = "") -> RunError:
    return RunError(f"{path} already holds a run{which and f' {which}'}. Choose another folder.")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def some(names: list[str], most: int = 5) -> str:
    """A list for a message: 'a, b, c and 7 more'."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
