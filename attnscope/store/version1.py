"""Reading what format version 1 wrote as today's types."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from attnscope.schema.image_table import Arrays
from attnscope.schema.manifest import Manifest, short_name
from attnscope.schema.run_info import SettingSource
from attnscope.schema.train_config import TrainConfig
from attnscope.tasks import task_for

SOURCES = {
    "as given": SettingSource.GIVEN,
    "stated": SettingSource.STATED,
    "published": SettingSource.PUBLISHED,
    "ImageNet's": SettingSource.DEFAULT,
}
"""By how version 1's wording of a source begins. All other wordings told of evidence."""


def info(stored: dict[str, Any], outputs: int = 0) -> dict[str, Any]:
    """The JSON of a `RunInfo`. Version 1 kept no path of the data, and no identity that can be checked today."""
    choices = {
        name: {"source": next((v for k, v in SOURCES.items() if text.startswith(k)), "evidence"), "reason": text}
        for name, text in stored["choices"].items()
    }
    config = stored.get("recipe") and stored["recipe"] | {"data": "", "model": stored["model"], "balance": False}
    return stored | {
        "choices": choices,
        "task_name": task_for(outputs).name,
        "outputs": outputs,
        "identity": None,
        "train_config": config,
    }


def audit(stored: dict[str, Any]) -> dict[str, Any] | None:
    """The JSON of an `Audit`. Only `train` compared all the images, and it kept only the first leaks."""
    if (count := stored.get("leak_count")) is None:
        return None
    pairs, among = stored.get("leaks", []), stored["splits"]["val"]
    finding = {
        "name": "near_duplicates",
        "message": f"{count} of {among} held-out images have a near-duplicate in training, which hides overfitting.",
        "value": count / among,
        "threshold": 0,
        "next_step": "Keep all shots of one object in one split. attnscope train does so for a folder with no split.",
        "evidence": [" = ".join(map(short_name, pair)) for pair in pairs[:10]],
    }
    return {"splits": stored["splits"], "leaks": pairs, "findings": [finding] if count else []}


def is_run_of(stored: dict[str, Any], config: TrainConfig, listed: Manifest) -> bool:
    """Whether `train` made the run with these settings, and files of these names and classes."""
    recipe = stored.get("recipe") or {}
    if not recipe or stored["model"] != config.model or any(getattr(config, k, v) != v for k, v in recipe.items()):
        return False
    teacher, has_val = config.teacher and Path(config.teacher).name, any(sample.split == "val" for sample in listed)
    for unsplit in ("train",) if has_val else ("train", "all"):
        files = [(Path(x.path).name, x.target, unsplit if x.split == "train" else x.split) for x in listed]
        facts = repr((recipe, files, config.arguments or None, config.probes, teacher))
        if hashlib.sha256(facts.encode()).hexdigest()[:24] == stored["identity"]:
            return True
    return False


def summary(stored: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a `StepSummary`."""
    (outputs,) = next(iter(stored["splits"].values()))["shapes"].get("logits", [0])
    return stored | {"info": info(stored["info"], outputs)}


def table(stored: Arrays) -> Arrays:
    """Images had no ids, and an output that was not finite was written down as a class."""
    count = len(stored["labels"])
    found = {"ids": np.zeros(count, "S1"), "positions": np.arange(count)} | stored
    if "predicted" in found:
        found["predicted"] = np.where(np.isfinite(found["metrics/confidence"]), found["predicted"], -1)
    return found
