"""Widgets that show the selection in the URL, and change it there."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attnscope.drawing.names import shortened
from attnscope.reporting.markup import Cell, parts
from attnscope.viewer.selection import PARAMETERS, Selection

LETTER, BOX_PADDING, LONGEST_NAME = 7.2, 62, 36
"""The first two in pixels."""
FIRST_VALUE = {
    "selectbox": "index",
    "radio": "index",
    "select_slider": "value",
    "text_input": "value",
    "multiselect": "default",
    "segmented_control": "default",
}
"""By widget, the argument that says what it shows at first."""


def current() -> Selection:
    return Selection.from_query({name: st.query_params.get_all(name) for name in st.query_params})


def go(**changes: Any) -> None:
    """Change some fields of the selection. For callbacks, which run before the page is drawn."""
    st.query_params.from_dict(current().changed(**changes).query())


def bind[T](widget: Callable[..., Any], name: str, value: T, changed: Callable[[T], None], /, **settings: Any) -> None:
    """Draw a widget that shows `value`. One that shows something else is replaced by a new one.

    To set its state instead would be lost on a browser that is still loading it, which would then report a change.
    """
    replaced = st.session_state.setdefault("replaced", Counter())
    if st.session_state.get(f"{name} {replaced[name]}", value) != value:
        replaced[name] += 1
    key, argument = f"{name} {replaced[name]}", FIRST_VALUE[widget.__name__]
    settings[argument] = settings["options"].index(value) if argument == "index" and value is not None else value

    def on_change() -> None:
        if st.session_state[key] != value:
            changed(st.session_state[key])

    widget(key=key, on_change=on_change, **settings)


class Controls:
    """For one drawing of a page. A choice that cannot be met is named in `notices`, and never replaced in silence."""

    def __init__(self, selection: Selection, notices: DeltaGenerator) -> None:
        self.selection, self.notices = selection, notices

    def lacks(self, field: str) -> None:
        name = PARAMETERS.get(field, field).removeprefix("patch_")
        forget = Cell("Drop it", self.selection.link(**{field: getattr(Selection, field)}))
        message = f"There is no {name} '{getattr(self.selection, field)}' here, so that choice is not applied."
        self.notices.html(parts.note(message, "overfitting", [forget]))

    def value[T](self, field: str, options: Sequence[T], default: T | None = None) -> T:
        """The field's value if it is one of `options`. Otherwise the `default`, or else the first."""
        wanted = getattr(self.selection, field)
        if wanted != getattr(Selection, field):
            if wanted in options:
                return wanted
            self.lacks(field)
        return options[0] if default is None else default

    def choose[T](
        self,
        widget: Callable[..., Any],
        label: str,
        field: str,
        options: Sequence[T],
        default: T | None = None,
        key: str = "",
        **settings: Any,
    ) -> T:
        """A widget for one of `options`. A `default` is left out of the URL, so it may move, as the last step does."""
        value = self.value(field, options, default)

        def changed(new: T) -> None:
            go(**{field: getattr(Selection, field) if new == default else new})

        bind(widget, key or field, value, changed, label=label, options=options, **settings)
        return value

    def box[T](
        self, label: str, field: str, options: Sequence[T], default: T | None = None, words: Callable[[T], str] = str
    ) -> T:
        """A select box as wide as its options, each of which is shown as `words` gives it."""
        names = dict(zip(options, shortened(list(map(words, options)), LONGEST_NAME), strict=True))
        width = round(BOX_PADDING + LETTER * min(max(map(len, [label, *names.values()])), LONGEST_NAME))
        key = f"{field} {hash(tuple(names.items()))}"  # The browser would keep the old text over new options.
        return self.choose(st.selectbox, label, field, options, default, key, format_func=names.get, width=width)

    def of_class(self, classes: Sequence[str], label: str = "Class", field: str = "label") -> str:
        """Empty for all classes. There is no box where there are none."""
        if not classes:
            return self.value(field, [""])
        return self.box(label, field, ["", *classes], words=lambda name: name or "all classes")

    def search(self) -> str:
        text = self.selection.search
        settings = {"label": "Find by name", "placeholder": "part of a file name", "width": 190}
        bind(st.text_input, "search", text, lambda new: go(search=new), **settings)
        return text

    def sheet(self, count: int, size: int, noun: str = "images") -> slice:
        """The part of `count` things that is on screen."""
        last = max(-(-count // size) - 1, 0)
        number = min(max(self.selection.sheet or 0, 0), last)
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Previous", disabled=number == 0, on_click=go, kwargs={"sheet": number - 1 or None})
            st.button("Next", disabled=number == last, on_click=go, kwargs={"sheet": number + 1})
            shown = f"{number * size + 1:,} to {min((number + 1) * size, count):,} of {count:,} {noun}"
            st.text(shown if count else f"No {noun} match.")
        return slice(number * size, (number + 1) * size)
