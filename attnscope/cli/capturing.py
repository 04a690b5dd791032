"""attnscope capture"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attnscope.errors import InputError, RunError


def _numbers(text: str | None, flag: str, kind: type) -> tuple[Any, ...] | None:
    try:
        return None if text is None else tuple(kind(part) for part in text.replace("x", ",").split(","))
    except ValueError as error:
        raise InputError(f"{flag} takes numbers with commas between them, not '{text}'.") from error


def capture(
    model: Annotated[str, Argument(help="A checkpoint, a model folder, or a timm or hub name.")],
    images: Annotated[Path, Argument(help="A file, a folder, class folders, train/ and val/, or a CSV list.")],
    out: Annotated[Path | None, Option(help="The run folder. By default a new one under runs/.")] = None,
    arch: Annotated[str | None, Option(help="A timm name, torchvision/NAME or package.module:factory.")] = None,
    method: Annotated[list[str] | None, Option(help="One more map: gradcam, chefer, legrad, hirescam...")] = None,
    target: Annotated[str | None, Option(help="The class to explain, or 'label'. By default the predicted.")] = None,
    masks: Annotated[Path | None, Option(help="A folder of masks, named like the images.")] = None,
    full_attention: Annotated[bool, Option("--full-attention", help="Keep every attention matrix.")] = False,
    faithfulness: Annotated[bool, Option("--faithfulness", help="Rank the maps by deletion and insertion.")] = False,
    weights: Annotated[str | None, Option(help="Which weights of a checkpoint, such as model_ema.")] = None,
    size: Annotated[str | None, Option(help="The input size: 224, or HEIGHTxWIDTH.")] = None,
    mean: Annotated[str | None, Option(help="The normalisation's mean, such as 0.5,0.5,0.5.")] = None,
    std: Annotated[str | None, Option(help="The normalisation's deviation.")] = None,
    precision: Annotated[str, Option(help="float32, bfloat16 or float16.")] = "float32",
    device: Annotated[str | None, Option(help="By default CUDA, MPS or the CPU, whichever is there.")] = None,
    batch_size: Annotated[int | None, Option(help="By default it suits the device.")] = None,
) -> None:
    """Capture attention, Grad-CAM and their metrics for a model on some images."""
    from attnscope.cli import printing
    from attnscope.data import listing
    from attnscope.store.folder import Folder

    # Mistakes that can be named before the seconds that torch takes to import.
    if out and Folder(out).steps():
        raise RunError(f"{out} already holds a run. Choose another folder.")
    listing.find(images, masks)
    sides = _numbers(size, "--size", int)
    means, deviations = _numbers(mean, "--mean", float), _numbers(std, "--std", float)
    is_first = int(os.environ.get("RANK", 0)) == 0
    if is_first:
        printing.notice(f"Loading {model}")
    from attnscope.workflows.capture import capture_run

    run = capture_run(
        model,
        images,
        out,
        ranks=int(os.environ.get("WORLD_SIZE", 1)) > 1,
        arch=arch,
        methods=method,
        target=target,
        masks=masks,
        full_attention=full_attention,
        stability=True,
        faithfulness=faithfulness,
        weights=weights,
        precision=precision,
        device=device,
        batch_size=batch_size,
        progress=True,
        size=(sides[0], sides[-1]) if sides else None,
        mean=means,
        std=deviations,
    )
    if is_first:
        from attnscope.reporting.export import contact_sheet

        printing.captured(run, contact_sheet(run))
