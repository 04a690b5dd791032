"""What a data set tells of its images without being read."""

import copy
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from attnscope.engine.inputs.items import TARGET_KEYS, as_target, image_and_label
from attnscope.engine.several_inputs import ONE_IMAGE, Parameters
from attnscope.schema.manifest import Manifest, Sample

MOST_COPIED_BYTES = 1 << 24
"""Of a larger cache, the array that marks its filled rows is still copied."""


def _of_targets(labels: Any, classes: Sequence[Any] = ()) -> Manifest:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    samples = [Sample(target=label if type(label) is int else as_target(label)) for label in labels]
    return Manifest(samples, list(map(str, classes)))


def _of_torchvision(dataset: Any) -> Manifest | None:
    """`ImageFolder` and the many data sets that follow its conventions."""
    is_folder = isinstance(getattr(dataset, "samples", None), list) and hasattr(dataset, "loader")
    stated = (getattr(dataset, name, None) for name in ("targets", "labels", "_labels"))
    labels = [row[1] for row in dataset.samples] if is_folder else next((x for x in stated if x is not None), None)
    if not isinstance(labels, Sized) or isinstance(labels, dict) or len(labels) != len(dataset):
        return None
    manifest = _of_targets(labels, getattr(dataset, "classes", ()))
    if change := getattr(dataset, "target_transform", None):
        changed = _of_targets(list(map(change, labels)))  # type: ignore[call-overload]
        is_same = Manifest(manifest.samples).target_names == changed.target_names
        manifest = replace(changed, classes=manifest.classes if is_same else ())
    if not is_folder:
        return manifest
    rows = zip(manifest, dataset.samples, strict=True)
    return replace(manifest, samples=[replace(sample, path=str(row[0])) for sample, row in rows])


def _of_table(dataset: Any) -> Manifest | None:
    """A `Dataset` of the datasets library."""
    column = next((key for key in TARGET_KEYS if key in getattr(dataset, "column_names", ())), None)
    if column is None or not hasattr(dataset, "with_format"):
        return None
    return _of_targets(dataset.with_format(None)[column][:], getattr(dataset.features[column], "names", ()))


def _of_wrapper(dataset: Any, takes: Parameters) -> Manifest | None:
    """A data set that holds one other of its own length, to give it a transform. It may not keep the files' order."""
    inner = [x for x in getattr(dataset, "__dict__", {}).values() if isinstance(x, Dataset) and isinstance(x, Sized)]
    if len(inner) != 1 or len(inner[0]) != len(dataset):
        return None
    stated = describe(inner[0], takes)
    return replace(stated, samples=[Sample(target=sample.target) for sample in stated])


def private_copy(dataset: Any) -> Any:
    """A copy with its own lists, dicts and small arrays, so that reading changes no counter or cache."""
    if (
        not isinstance(dataset, Dataset)
        or isinstance(dataset, list | dict)
        or hasattr(dataset, "__del__")
        or not hasattr(dataset, "__dict__")
    ):
        return dataset
    own = object.__new__(type(dataset))
    for name, value in vars(dataset).items():
        if type(value) is list and value and isinstance(value[0], Dataset):
            value = list(map(private_copy, value))
        if type(value) in (Tensor, np.ndarray) and value.nbytes <= MOST_COPIED_BYTES:
            value = value.clone() if isinstance(value, Tensor) else value.copy()
        vars(own)[name] = copy.copy(value) if isinstance(value, list | dict | set) else private_copy(value)
    return own


def describe(dataset: Any, takes: Parameters = ONE_IMAGE) -> Manifest:
    """The files, targets and classes that `dataset` lists. A target that is read later has the last word."""
    reads = type(dataset).__getitem__
    if reads is Subset.__getitem__:
        return describe(dataset.dataset, takes).take(map(int, dataset.indices))
    if reads is ConcatDataset.__getitem__:
        parts = [describe(part, takes) for part in dataset.datasets]
        classes = parts[0].classes if all(part.classes == parts[0].classes for part in parts) else ()
        return Manifest([sample for part in parts for sample in part], classes)
    if isinstance(dataset, TensorDataset) and (labels := image_and_label(dataset.tensors, takes)[1]) is not None:
        return _of_targets(labels)
    if type(dataset) in (list, tuple):
        return _of_targets([image_and_label(item, takes)[1] for item in dataset])
    found = _of_torchvision(dataset) or _of_table(dataset) or _of_wrapper(dataset, takes)
    return found or Manifest([Sample()] * len(dataset), list(map(str, getattr(dataset, "classes", ()))))
