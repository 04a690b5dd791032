"""attnscope train and attnscope improve"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnscope.cli import importing, options

RECIPE = "By default the recipe's."


def train(
    data: Annotated[Path, Argument(help="Class folders, train/ and val/ of class folders, or a CSV list.")],
    model: Annotated[str, Option(help="A recipe (vit-s, vit-b, resnet50, hybrid, vit-mini...) or any timm name.")],
    out: Annotated[Path | None, Option(help="The run folder. By default a new one under runs/.")] = None,
    epochs: int = 30,
    pretrained: Annotated[bool, Option("--pretrained", help="Start from the published weights.")] = False,
    augment: Annotated[str, Option(help="none, basic, or heavy (RandAugment, erasing, MixUp, CutMix).")] = "basic",
    teacher: Annotated[Path | None, Option(help="A checkpoint to distil from, as DeiT does.")] = None,
    size: Annotated[int | None, Option(help=f"The input size. {RECIPE}")] = None,
    batch_size: Annotated[int | None, Option(help=f"Over all processes. {RECIPE}")] = None,
    lr: Annotated[float | None, Option(help=f"The learning rate. {RECIPE}")] = None,
    weight_decay: Annotated[float | None, Option(help=RECIPE)] = None,
    warmup: Annotated[float | None, Option(help=f"As a share of the run. {RECIPE}")] = None,
    clip: Annotated[float | None, Option(help=f"The largest gradient norm, or 0 for none. {RECIPE}")] = None,
    smoothing: Annotated[float | None, Option(help=f"Label smoothing. {RECIPE}")] = None,
    dropout: Annotated[float | None, Option(help=RECIPE)] = None,
    drop_path: Annotated[float | None, Option(help=RECIPE)] = None,
    attention_dropout: Annotated[float | None, Option(help=RECIPE)] = None,
    mimetic: Annotated[bool, Option("--mimetic", help="Start a ViT's attention on neighbouring patches.")] = False,
    conv_stem: Annotated[bool, Option("--conv-stem", help="Give a ViT a convolutional stem and mean pooling.")] = False,
    blank: Annotated[str | None, Option(help="Paint over LEFT,TOP,RIGHT,BOTTOM, as shares of the sides.")] = None,
    method: Annotated[list[str] | None, Option(help="One more map: gradcam, chefer, legrad, hirescam...")] = None,
    masks: options.Masks = None,
    task: options.Task = None,
    classes: Annotated[str | None, Option(help="The order of the outputs: A,B. By default alphabetical.")] = None,
    balance: Annotated[bool, Option(help="Draw rare classes as often as common ones.")] = True,
    splits: options.Splits = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    probes: Annotated[int, Option(help="How many images of each split get maps.")] = 96,
    seed: int = 0,
) -> None:
    """Train a model and record it. The same command resumes an interrupted run."""
    with importing.without_collection():
        from attnscope.cli import printing
        from attnscope.diagnosis import diagnose
        from attnscope.training.loop import train as run_training

    try:
        run = run_training(
            data, model, out, epochs, pretrained=pretrained, augment=augment, teacher=teacher, masks=masks, seed=seed,
            probes=probes, size=size, batch_size=batch_size, lr=lr, weight_decay=weight_decay, warmup=warmup, clip=clip,
            smoothing=smoothing, dropout=dropout, drop_path=drop_path, attention_dropout=attention_dropout,
            task=task, balance=balance, splits=splits, file_column=file_column, label_column=label_column,
            split_column=split_column, group_column=group_column, mimetic=mimetic, conv_stem=conv_stem,
            blank=options.numbers(blank, "--blank", float), classes=classes.split(",") if classes else None,
            methods=method, progress=True,
        )  # fmt: skip
    except KeyboardInterrupt:
        printing.notice("Stopped. Every finished epoch is kept, and the same command resumes.")
        raise
    if int(os.environ.get("RANK", 0)) == 0:
        printing.diagnosis(diagnose(run), run)
        printing.say(f"\nCheckpoints: {run.path / 'best.pt'} and last.pt")
        printing.suggest("view", run.path)


def improve(
    run: Annotated[Path, Argument(help="A run of train, of a Recorder or of a capture, with labelled files.")],
    minutes: Annotated[float, Option(help="How long all the trials may take together.")] = 5,
    out: Annotated[Path | None, Option(help="The folder for the trials and best.pt. By default RUN-improved.")] = None,
    keep_architecture: Annotated[bool, Option("--keep-architecture", help="Leave the layers as they are.")] = False,
    pretrained: Annotated[bool, Option(help="Try published weights, which are downloaded.")] = True,
) -> None:
    """Try remedies on a run's own split, and keep the best checkpoint. The same command resumes."""
    with importing.without_collection():
        from attnscope import improving
        from attnscope.cli import printing

    try:
        found = improving.improve(
            run, minutes, out, keep_architecture=keep_architecture, pretrained=pretrained, progress=True
        )
    except KeyboardInterrupt:
        printing.notice("Stopped. Every finished epoch is kept, and the same command resumes.")
        raise
    printing.improvement(found)
