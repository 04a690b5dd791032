"""Progress bars and notices, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from attnscope import random_state

with random_state.preserved():
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def counting(label: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """A progress bar, as a function that advances it. A log file gets only its label."""
    if not shown or (not console.is_terminal and not console.is_jupyter):
        if shown:
            console.print(f"{label}{f' ({total:,})' if total else ''}")
        yield lambda count: None
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
