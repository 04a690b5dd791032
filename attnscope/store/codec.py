"""The typed contents of each kind of file in a run, in any released version."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from attnscope.errors import InputError
from attnscope.schema.audit import Audit
from attnscope.schema.capture import Capture
from attnscope.schema.image_table import Arrays
from attnscope.schema.manifest import Manifest, Region, Sample
from attnscope.schema.predictions import Predictions
from attnscope.schema.run_info import RunInfo
from attnscope.store import hdf5, version1
from attnscope.store.folder import IMAGE_ARRAYS, Folder, is_table
from attnscope.store.stacked import Stacked
from attnscope.store.steps import SplitContents, StepSummary
from attnscope.tasks import TASKS, Target

MANIFEST_COLUMNS = {"ids": "id", "files": "path", "splits": "split", "split_groups": "group"}


def _typed[T](stored: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(stored, kind, str_keys=True)
    except (msgspec.ValidationError, InputError) as error:
        raise hdf5.Malformed(f"its description does not fit the format ({error})") from error


def text_array(texts: list[str]) -> np.ndarray:
    return np.array([text.encode(errors="surrogateescape") for text in texts], "S")


def read_info(path: Path) -> RunInfo:
    with hdf5.read(path) as file:
        return _typed(version1.info(file.about()) if file.version == 1 else file.about(), RunInfo)


def _summary(file: hdf5.Reader) -> StepSummary:
    summary = _typed(version1.summary(file.about()) if file.version == 1 else file.about(), StepSummary)
    if summary.info.task_name not in TASKS:
        raise hdf5.Malformed(f"it is of the task '{summary.info.task_name}', which this attnscope does not know")
    return summary


def read_summary(path: Path) -> StepSummary:
    with hdf5.read(path) as file:
        return _summary(file)


def read_weight_sample(path: Path) -> np.ndarray | None:
    with hdf5.read(path) as file:
        return file.dataset("weight_sample")[:] if file.version > 1 else None


def _check_table(table: Arrays, count: int, info: RunInfo) -> None:
    if any(len(values) != count for values in table.values()) or table["ids"].shape != (count,):
        raise hdf5.Malformed("its columns differ in length")
    if table["labels"].dtype.kind == "i" and table["labels"].max(initial=0) >= max(info.outputs, 2):
        raise hdf5.Malformed("it holds a label that the model has no output for")


def stacked(folder: Folder, step: int, split: str, contents: SplitContents) -> Arrays:
    """Every array of a split's shards, unread."""
    shards = range(len(contents.counts))
    of_images, of_step = ([folder.shard(home, split, n) for n in shards] for home in (None, step))
    return {
        name: Stacked(name, of_images if name in IMAGE_ARRAYS else of_step, contents.counts, shape)
        for name, shape in contents.shapes.items()
    }


def read_capture(folder: Folder, step: int, split: str, expected_id: str = "") -> Capture:
    with hdf5.read(folder.summary(step)) as file:
        summary = _summary(file)
        if expected_id and summary.entry and summary.entry.id != expected_id:
            raise hdf5.Malformed("it is of another run than the log")
        info, contents = summary.info, summary.splits[split]
        table = {name: file.dataset(f"{split}/{name}")[:] for name in contents.table}
        table = version1.table(table) if file.version == 1 else table
        _check_table(table, sum(contents.counts), info)
        if any([layer.heads] != contents.shapes[f"layers/{name}/scatter"] for name, layer in info.layers.items()):
            raise hdf5.Malformed("its layers and its arrays differ in their number of heads")
        arrays = {name: x for name, x in stacked(folder, step, split, contents).items() if not is_table(name)}
        return Capture(arrays | table, split, info, contents.skipped, step, contents.head_means)


def write_predictions(path: Path, predictions: Predictions, step: int) -> None:
    task = predictions.task
    about = {"step": step, "split": predictions.split, "is_sample": predictions.is_sample}
    about |= {"task_name": task.name, "classes": task.classes, "class_order": task.class_order}
    arrays = {name: np.asarray(values) for name, values in predictions.arrays.items()}
    hdf5.write(path, arrays, about | {"arrays": list(arrays)})


def read_predictions(path: Path, run_info: RunInfo) -> tuple[int, Predictions]:
    """The step too. `run_info` serves version 1, whose file held only logits, labels and paths."""
    with hdf5.read(path) as file:
        about, (count, outputs) = file.about(), file.dataset("logits").shape
        if file.version == 1:
            info = replace(run_info, outputs=outputs)
            table = {name: file.dataset(name)[:] for name in ("logits", "labels", "files")}
            _check_table(table := version1.table(table), count, info)
            table |= info.task.per_image(table["logits"], table["labels"])
            return int(about["step"]), Predictions(table, "val", info.task)
        info = _typed(about | {"model": run_info.model, "outputs": outputs}, RunInfo)
        table = {name: file.dataset(name)[:] for name in about["arrays"] if is_table(name)}
        _check_table(table, count, info)
        table["logits"] = Stacked("logits", [path], [count], [outputs])
        return int(about["step"]), Predictions(table, str(about["split"]), info.task, bool(about["is_sample"]))


def read_record[T](path: Path, kind: type[T]) -> T:
    """Of a file that holds one dataclass and no array."""
    with hdf5.read(path) as file:
        return _typed(file.about(), kind)


def read_audit_of_version_1(run_file: Path) -> Audit | None:
    with hdf5.read(run_file) as file:
        stored = version1.audit(file.about()) if file.version == 1 else None
        return None if stored is None else _typed(stored, Audit)


def write_subject(path: Path, cues: list[str]) -> None:
    hdf5.write(path, {}, {"cues": cues})


def read_subject(path: Path) -> list[str]:
    with hdf5.read(path) as file:
        return _typed(file.about()["cues"], list[str])


def write_manifest(path: Path, manifest: Manifest) -> None:
    columns = {name: text_array([getattr(x, field) for x in manifest]) for name, field in MANIFEST_COLUMNS.items()}
    about = {
        "working_folder": str(Path.cwd()),
        "classes": list(manifest.classes),
        "skipped": dict(manifest.skipped),
        "targets": manifest.targets,
        "regions": [sample.region for sample in manifest],
    }
    hdf5.write(path, columns, about)


def read_working_folder(manifest: Path) -> Path:
    """What its relative paths start from."""
    with hdf5.read(manifest) as file:
        return Path(_typed(file.about()["working_folder"], str))


def read_manifest(path: Path) -> Manifest:
    with hdf5.read(path) as file:
        about = file.about()
        columns = {
            field: [text.decode(errors="surrogateescape") for text in file.dataset(name)[:].tolist()]
            for name, field in MANIFEST_COLUMNS.items()
        }
        columns["target"] = _typed(about["targets"], list[Target])
        columns["region"] = _typed(about["regions"], list[Region | None])
        samples = [Sample(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
        return Manifest(samples, _typed(about["classes"], list[str]), _typed(about["skipped"], dict[str, str]))
