"""attnscope capture"""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attnscope.cli import importing, options
from attnscope.errors import InputError, first_line


def _output(text: str | None) -> Any:
    """The key, or the function that it names."""
    if text is None or ":" not in text:
        return text
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--output {text} names no function: {first_line(error)}.") from error
    finally:
        sys.path.remove(str(Path.cwd()))


def capture(
    model: Annotated[
        str, Argument(help="A checkpoint, a folder of checkpoints, a model folder, or a timm or hub name.")
    ],
    images: Annotated[Path, Argument(help="A file, a folder, class folders, train/ and val/, or a CSV list.")],
    out: Annotated[Path | None, Option(help="The run folder. By default a new one under runs/.")] = None,
    arch: Annotated[str | None, Option(help="A timm name, torchvision/NAME or package.module:factory.")] = None,
    method: Annotated[
        list[str] | None, Option(help="gradcam, chefer, hirescam... or rollout for attention alone.")
    ] = None,
    target: Annotated[str | None, Option(help="The class to explain, or 'label'. By default the predicted.")] = None,
    output: Annotated[
        str | None, Option(help="The scores: a key or index into the model's output, or package.module:function.")
    ] = None,
    layer: Annotated[str | None, Option(help="The module for Grad-CAM. By default each branch's last grid.")] = None,
    masks: options.Masks = None,
    full_attention: Annotated[bool, Option("--full-attention", help="Keep every attention matrix.")] = False,
    faithfulness: Annotated[bool, Option("--faithfulness", help="Rank the maps by deletion and insertion.")] = False,
    stability: Annotated[
        bool, Option("--stability", help="Measure stability across views on 64 images, though fewer would do.")
    ] = False,
    weights: Annotated[str | None, Option(help="Which weights of a checkpoint, such as model_ema.")] = None,
    size: Annotated[str | None, Option(help="The input size: 224, or HEIGHTxWIDTH.")] = None,
    resize: Annotated[str | None, Option(help="squash both sides to the size, or crop the middle.")] = None,
    crop: Annotated[
        float | None, Option(help="The share that is kept: 0.875 for Resize(256), CenterCrop(224).")
    ] = None,
    interpolation: Annotated[str | None, Option(help="bilinear, bicubic, nearest, lanczos or opencv.")] = None,
    gray: Annotated[bool | None, Option("--gray/--no-gray", help="Make the images grey.")] = None,
    bgr: Annotated[bool | None, Option("--bgr/--no-bgr", help="Give the channels in OpenCV's order.")] = None,
    mean: Annotated[str | None, Option(help="The normalisation's mean, such as 0.5,0.5,0.5.")] = None,
    std: Annotated[str | None, Option(help="The normalisation's deviation.")] = None,
    levels: Annotated[str | None, Option(help="Black and white in deep files: LOW,HIGH, window or minmax.")] = None,
    bands: Annotated[str | None, Option(help="Which bands of a TIFF the model gets, such as 4,3,2.")] = None,
    upright: Annotated[bool | None, Option("--upright/--no-upright", help="Apply the EXIF orientation.")] = None,
    on_white: Annotated[bool | None, Option("--on-white/--no-on-white", help="Lay transparency on white.")] = None,
    classes: Annotated[str | None, Option(help="A,B,...: the classes in the order of the model's outputs.")] = None,
    task: options.Task = None,
    splits: options.Splits = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    precision: Annotated[str, Option(help="float32, bfloat16 or float16.")] = "float32",
    device: Annotated[str | None, Option(help="By default CUDA, MPS or the CPU, whichever is there.")] = None,
    batch_size: Annotated[int | None, Option(help="By default it suits the device.")] = None,
) -> None:
    """Capture attention, Grad-CAM and their metrics for a model on some images.

    What no flag says of the preprocessing and the class order is worked out from the images, and printed.
    """
    with importing.without_collection():
        from attnscope.cli import printing
        from attnscope.data import listing
        from attnscope.store import writer

    # Mistakes that can be named before the seconds that torch takes to import.
    if out and not Path(model).is_dir():
        writer.refuse_a_whole_capture(out)
    manifest = listing.list_images(
        images,
        masks,
        splits=splits,
        file_column=file_column,
        label_column=label_column,
        split_column=split_column,
        group_column=group_column,
    )
    sides = options.numbers(size, "--size", int)
    means, deviations = options.numbers(mean, "--mean", float), options.numbers(std, "--std", float)
    is_first = int(os.environ.get("RANK", 0)) == 0
    if is_first:
        printing.listed(manifest)
        printing.notice(f"Loading {model}")
    with importing.without_collection():
        import attnscope.models.loading  # noqa: F401
        from attnscope.reporting.export import contact_sheet
        from attnscope.workflows.capture import capture_run

    run = capture_run(
        model,
        manifest,
        out,
        ranks=int(os.environ.get("WORLD_SIZE", 1)) > 1,
        arch=arch,
        methods=method,
        target=target,
        output=_output(output),
        layer=layer,
        full_attention=full_attention,
        stability=stability or "quick",
        faithfulness=faithfulness,
        weights=weights,
        precision=precision,
        device=device,
        batch_size=batch_size,
        progress=True,
        size=(sides[0], sides[-1]) if sides else None,
        resize=resize,
        crop=crop,
        interpolation=interpolation,
        gray=gray,
        bgr=bgr,
        levels=levels if levels and levels.isalpha() else options.numbers(levels, "--levels", float),
        bands=options.numbers(bands, "--bands", int),
        upright=upright,
        on_white=on_white,
        classes=classes.split(",") if classes else None,
        task=task,
        mean=means,
        std=deviations,
        before_checks=lambda run: printing.captured(run, contact_sheet(run)),
    )
    if is_first:
        printing.checked(run)
