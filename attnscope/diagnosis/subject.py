"""Declaring that a cue is what the model should look at."""

import os

from attnscope import random_state
from attnscope.errors import InputError, some
from attnscope.store import codec
from attnscope.store.reader import Run, open_run

SPELLINGS = {"color": "colour"}


@random_state.preserved()
def declare_subject(run: Run | str | os.PathLike[str], *cues: str) -> None:
    """Keep in a run that some cues are the subject, and so no shortcut. They replace those declared before.

    Args:
        run: A run, or its folder.
        cues: Their names as the diagnosis gives them, such as "colour" or "mark:dog". With none, nothing is declared.
    """
    opened = open_run(run)
    tested = [cue.name for cue in reliance.cues] if (reliance := opened.reliance()) else []
    names = [SPELLINGS.get(name, name) for name in cues]
    if unknown := [name for name in names if name not in tested]:
        choices = f"Choose from {some(tested, 20)}." if tested else "None was tested in it."
        raise InputError(f"{opened.path} has no cue '{unknown[0]}'. {choices}")
    codec.write_subject(opened.folder.subject, sorted(set(names)))
