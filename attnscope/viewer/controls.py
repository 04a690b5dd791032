"""Controls that several pages share."""

import numpy as np
import streamlit as st

from attnscope.schema.capture import Capture
from attnscope.viewer.selection import choose, chosen, go


def method(capture: Capture) -> str | None:
    return choose(st.selectbox, "Map", "map", list(capture.maps), resets=(), width=150) if capture.maps else None


def of_class(capture: Capture) -> np.ndarray:
    """[image]: whether it is of the class that the user chose."""
    names, numbers = np.unique(capture.arrays["groups"], return_inverse=True)
    labels = ["all", *(name.decode(errors="replace") or "none" for name in names)]
    picked = choose(st.selectbox, "Class", "class", range(len(labels)), format_func=labels.__getitem__, width=160)
    return (numbers == picked - 1) | (picked == 0)


def sheet(rows: np.ndarray, size: int) -> np.ndarray:
    """The part of `rows` that is on screen."""
    count = max(-(-len(rows) // size), 1)
    number = chosen("sheet", range(count))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Previous", disabled=number == 0, on_click=go, kwargs={"sheet": number - 1})
        st.button("Next", disabled=number == count - 1, on_click=go, kwargs={"sheet": number + 1})
        shown = f"{number * size + 1:,} to {min((number + 1) * size, len(rows)):,} of {len(rows):,}"
        st.text(shown if len(rows) else "No image matches.")
    return rows[number * size : (number + 1) * size]
