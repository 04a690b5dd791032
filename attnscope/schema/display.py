"""Showing results in a notebook."""

from pkgutil import resolve_name

from attnscope import random_state

RENDERER = "attnscope.reporting.notebook:to_html"
"""Given by name, so that the types do not depend on the code that draws them."""


class ShownInNotebooks:
    @random_state.preserved()
    def _repr_html_(self) -> str:
        return resolve_name(RENDERER)(self)
