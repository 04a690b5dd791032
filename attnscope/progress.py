"""Progress bars and notices, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from attnscope import random_state

with random_state.preserved():
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_SECONDS = 20


def _logging(label: str, total: int | None) -> Callable[[int], None]:
    done, printed = 0, monotonic()
    console.print(f"{label}{f' ({total:,})' if total else ''}")

    def advance(count: int) -> None:
        nonlocal done, printed
        done += count
        if monotonic() - printed >= LOG_SECONDS:
            console.print(f"{label}: {done:,} {f'of {total:,}' if total else 'steps so far'}")
            printed = monotonic()

    return advance


@contextmanager
def counting(label: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """A progress bar, as a function that advances it. A log file gets a line now and then."""
    if not shown or (not console.is_terminal and not console.is_jupyter):
        yield _logging(label, total) if shown else lambda count: None
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
