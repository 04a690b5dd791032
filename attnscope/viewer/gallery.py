"""Every scored image, filtered and sorted, under its map where it has one."""

import numpy as np
import streamlit as st

from attnscope.drawing.overlays import Head, Shown
from attnscope.drawing.series import SPLIT_NAMES
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import Cell, parts, tiles
from attnscope.schema.capture import HEAD_METRICS
from attnscope.viewer import one_image, runs
from attnscope.viewer.view import View

SHEET, TILE = 18, 162
BY_NAME, MAPS_FIRST = "file", "has_map"


def _head(view: View) -> Head | None:
    layers = view.capture.info.layers
    if not layers or not (layer := view.controls.box("Layer", "layer", ["", *layers], words=lambda x: x or "all")):
        return None
    return Head(layer, view.controls.box("Head", "head", range(layers[layer].heads)))


def _filters(view: View) -> dict[str, str]:
    controls, images = view.controls, view.images
    filters = {"label": controls.of_class(images.true_classes)}
    if "correct" in images.table.metrics:
        filters["said"] = controls.of_class(images.classes, "The model said", "said")
        if images.true_classes:
            filters["outcome"] = controls.box("Answer", "outcome", ["", "right", "wrong"], words=lambda x: x or "all")
    return filters | {"search": controls.search()}


@st.cache_resource(max_entries=32, show_spinner=False)
def _of_layer(_view: View, layer: str, metric: str, split: str, stamp: str) -> np.ndarray:
    """[image, head]: the layer's `metric`. It is cached, since reading it opens every shard."""
    return np.asarray(getattr(_view.capture.layers[layer], metric))


def _values(view: View, metric: str, head: Head | None) -> np.ndarray:
    if head and metric in HEAD_METRICS:
        heads = _of_layer(view, head.layer, metric, view.split, runs.step_stamp(view.run, view.step))
        return view.images.spread(heads[:, head.number])
    return view.images.values(metric)


def _sorted(view: View, head: Head | None) -> tuple[np.ndarray, str, np.ndarray | None]:
    """All rows in the chosen order, the metric that it is by, and its values. Images that lack a value come last."""
    images, words = view.images, {BY_NAME: "File name", MAPS_FIRST: "Those with a map first", "correct": "Right answer"}
    names = [*([MAPS_FIRST] if len(images.capture) < len(images) else []), BY_NAME, *view.capture.metrics]
    metric = view.controls.box("Sort by", "sort", names, words=lambda name: words.get(name, title(name)))
    rows = images.by_name()
    if metric == MAPS_FIRST:
        return rows[np.argsort(images.capture_rows[rows] < 0, kind="stable")], metric, None
    if metric == BY_NAME:
        orders = {"lowest": "A to Z", "highest": "Z to A"}
        order = view.controls.box("Order", "order", list(orders), words=orders.__getitem__)
        return rows[:: 1 if order == "lowest" else -1], metric, None
    order = view.controls.box("Order", "order", ["highest", "lowest"], words="{} first".format)
    values = _values(view, metric, head)
    rows = rows[np.argsort(values[rows] * (1 if order == "lowest" else -1), kind="stable")]
    return rows, metric, values


def _scope(view: View, shown: Shown, head: Head | None) -> str:
    images = view.images
    words = f"Of {images.scored_extent()}{view.at_step}"
    words += f"; a sample of {len(images.capture):,} has maps." if len(images.capture) < len(images) else "."
    if head and not shown:
        return f"{words} The keys of {head.layer} have no place in the image, so its heads have no map."
    return f"{words} The map is that of {head}." if head else words


def _elsewhere(view: View, filters: dict[str, str]) -> list[Cell]:
    """The other splits that have such images."""
    counts = {
        split: view.step_images[split].matching(**filters).sum() for split in view.run.splits if split != view.split
    }
    return [
        Cell(f"{count:,} more among the {SPLIT_NAMES[split]} images", view.selection.link(split=split))
        for split, count in counts.items()
        if count
    ]


def show(view: View) -> None:
    images = view.images
    if key := view.selection.image:
        if (row := images.row_of(key)) is not None:
            one_image.show(view, row)
            return
        view.controls.lacks("image")
    with st.container(horizontal=True):
        filters, head = _filters(view), _head(view)
        shown: Shown = head or view.choose_method()
        if head and view.capture.layers[head.layer].maps is None:
            shown = None
        rows, metric, values = _sorted(view, head)
    rows = rows[images.matching(**filters)[rows]]
    meaning = "" if values is None else f" {title(metric)}: {explain(metric)}"
    st.html(
        parts.aside(_scope(view, shown, head) + meaning)
        + parts.links(_elsewhere(view, filters) if filters["search"] else ())
    )
    rows = rows[view.controls.sheet(len(rows), SHEET)]
    drawn = tiles(images, rows, shown, view.selection.link)
    if values is not None:
        figures = (f"; {title(metric).lower()} {value:.3g}" if not np.isnan(value) else "" for value in values[rows])
        drawn = [tile._replace(caption=tile.caption + figure) for tile, figure in zip(drawn, figures, strict=True)]
    st.html(parts.row(drawn, TILE, least=0.8))
    if (images.capture_rows[rows] < 0).any():
        st.html(parts.aside("Open an image that has no map to see how to get one."))
