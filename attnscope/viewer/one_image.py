"""One image: every map, layer and head, and its course through training."""

import shlex

import numpy as np
import streamlit as st
from markupsafe import Markup

from attnscope.drawing import captions, overlays, series
from attnscope.metrics.table import explain, title
from attnscope.reporting.markup import Cell, Tile, parts
from attnscope.viewer.view import View

LARGE, MEDIUM, SMALL = 336, 104, 88


def _without_a_map(view: View, row: int) -> None:
    info, file, (picture,) = view.capture.info, view.images.file(row), view.images.draw([row])
    opening = f"This image has no stored map: only {view.images.mapped_extent()} got maps."
    path = str(view.images.folder / file).encode(errors="replace").decode()
    st.html(parts.row([Tile(picture, "image" if picture else "the run keeps no copy of it")], 224))
    if file and not picture:
        st.html(parts.text(f"{opening} Its file is not at {path}, or has changed since it was scored."))
        return
    st.html(parts.text(f"{opening} To make one:"))
    if file and info.train_config:
        command, remark = ["attnscope", "capture", str(view.run.folder.best_checkpoint), path], "the best step's"
        st.code(shlex.join(command).encode(errors="replace").decode(), "bash", wrap_lines=True)
    else:
        index = view.images.table.arrays["positions"][row]
        images = repr(path) if file else f"torch.utils.data.Subset(dataset, [{index}])"
        st.code(f"attnscope.capture(model, {images})", "python", wrap_lines=True)
        remark = "your model's present"
    more = "More images get maps in a run with a higher --probes, or a Recorder's probes=."
    st.html(parts.aside(f"That uses {remark} weights. {more}"))


def _every_map(view: View, row: int, place: int) -> None:
    """`place` is the image's row in the capture."""
    images, capture = view.images, view.capture
    drawn = [Tile(images.draw([row])[0], "; ".join(filter(None, ("image", overlays.mask_remark(capture, place)))))]
    for method in capture.maps:
        words = " for ".join(filter(None, (method, images.explained(row, method))))
        if capture.metrics[f"{method}.empty"][place]:
            words += ": empty, with no positive part"
        drawn.append(Tile(images.draw([row], method)[0], words))
    st.html(parts.row(drawn, 224))


def _filmstrip(view: View, row: int) -> None:
    st.html(parts.title("Over training"))
    method = view.choose_method(series.method_over_steps(view.run.curves(), view.capture))
    frames = [
        Tile(
            overlays.draw(capture, [row], method, MEDIUM)[0],
            captions.at_step(capture, row, method),
            href=view.selection.link(step=None if capture.step == view.steps[-1] else capture.step),
        )
        for capture in series.with_map(view.run, view.steps, view.split, method, 9)
    ]
    st.html(parts.row(frames, MEDIUM))


def _images_beside(maps: np.ndarray, width: int) -> tuple[int, int]:
    """Of images side by side, how many lie left and right of the one that a layer's [head, y, x] `maps` fill."""
    totals = np.nansum(maps, (0, 1)).reshape(-1, width).sum(1)
    return int(totals.argmax()), len(totals) - 1 - int(totals.argmax())


def _picker(view: View, row: int, grid: tuple[int, int], chosen: tuple[int, int], beside: tuple[int, int]) -> Markup:
    """The image under a link for each patch."""
    patch = Markup('<a href="{}" class="{}" aria-label="row {}, column {}"></a>')
    patches = (
        patch.format(
            view.selection.link(patch_x=round((x + 0.5) / grid[1], 3), patch_y=round((y + 0.5) / grid[0], 3)),
            "as-chosen" if (y, x) == chosen else "",
            y,
            x,
        )
        for y, x in np.ndindex(grid)
    )
    source = overlays.data_uri(overlays.draw(view.capture, [row], None, LARGE)[0])
    left, right = (count / (sum(beside) + 1) for count in beside)
    style = f"grid-template-columns: repeat({grid[1]}, 1fr); left: {left:.1%}; right: {right:.1%}"
    cells = Markup('<div style="{}">{}</div>').format(style, Markup().join(patches))
    return Markup('<div class="as-picker"><img src="{}" alt="">{}</div>').format(source, cells)


def _cell(share: float | None, count: int) -> int:
    """Of `count` in a line, the one at that `share` of its length. By default the middle one."""
    return min(int(count * (share if share is not None and 0 <= share <= 1 else 0.5)), count - 1)


def _patch(view: View, row: int) -> None:
    capture, layouts = view.capture, view.capture.info.layers
    stored = [
        name
        for name, layer in capture.layers.items()
        if layer.attention is not None and layouts[name].query_grid and layouts[name].key_grid
    ]
    if not stored:
        st.caption("To click a patch and see what it attends to, capture with `--full-attention`.")
        return
    st.html(parts.title("What a patch attends to"))
    with st.container(horizontal=True):
        name = view.controls.box("Layer", "patch_layer", stored)
        head = view.controls.box("Head", "patch_head", range(layouts[name].heads))
    layout = layouts[name]
    grid = layout.query_grid
    assert grid is not None
    y, x = _cell(view.selection.patch_y, grid[0]), _cell(view.selection.patch_x, grid[1])
    looks = capture.arrays[f"layers/{name}/attention"][row, head, layout.query_prefix + y * grid[1] + x]
    heat = looks[layout.key_prefix :].reshape(layout.key_grid)
    beside = _images_beside(capture.arrays[f"layers/{name}/maps"][row], heat.shape[1])
    heat = np.pad(heat, [(0, 0), np.multiply(beside, heat.shape[1])])
    caption = f"From row {y}, column {x}. {looks[: layout.key_prefix].sum():.0%} goes to prefix tokens."
    with st.container(horizontal=True):
        st.html(_picker(view, row, grid, (y, x), beside), width=LARGE)
        st.html(parts.row([Tile(overlays.draw(capture, [row], heat[None], LARGE)[0], caption)], LARGE), width=LARGE)


def _every_head(view: View, row: int) -> None:
    capture = view.capture
    image, strips = overlays.picture(capture.arrays["pictures"][row], SMALL), []
    for name, layer in capture.layers.items():
        if layer.maps is not None:
            heads = [
                Tile(
                    overlays.overlay(image, heat),
                    f"head {n}",
                    href=view.selection.link(page="Heads", layer=name, head=n),
                )
                for n, heat in enumerate(layer.maps[row])
            ]
            strips.append(parts.row(heads, SMALL, name))
    st.html(parts.title("Every layer and head") + (Markup().join(strips) or parts.note(" ".join(capture.notes))))


def show(view: View, row: int) -> None:
    images, capture, place = view.images, view.capture, int(view.images.capture_rows[row])
    back = parts.links([Cell("Back to the gallery", view.selection.link(image=""))])
    st.html(back + parts.title(images.table.image_name(row)) + parts.text(images.caption(row) + view.at_step))
    if place < 0:
        _without_a_map(view, row)
    else:
        _every_map(view, row, place)
        if len(view.steps) > 1 and capture.maps:
            _filmstrip(view, place)
        if capture.layers:
            _patch(view, place)
            _every_head(view, place)
    values = {name: images.values(name)[row] for name in capture.metrics if not name.endswith(("correct", ".empty"))}
    st.html(parts.table([], [[title(name), f"{x:.3g}", explain(name)] for name, x in values.items() if np.isfinite(x)]))
