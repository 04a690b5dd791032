"""See where a vision model looks, and whether it is overfitting, while it trains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from attnscope import random_state, version
from attnscope.errors import AttnscopeError, DamageWarning, InputError, ModelError, RunError

if TYPE_CHECKING:
    from attnscope.auditing import audit
    from attnscope.comparison import compare
    from attnscope.data.listing import list_images
    from attnscope.diagnosis import diagnose
    from attnscope.diagnosis.evaluation import evaluate
    from attnscope.diagnosis.subject import declare_subject
    from attnscope.improving import improve
    from attnscope.models.loading import load_model
    from attnscope.schema.audit import Audit
    from attnscope.schema.capture import Capture, Layer
    from attnscope.schema.findings import Diagnosis, Finding
    from attnscope.schema.improvement import Improvement
    from attnscope.schema.manifest import Manifest, Region, Sample
    from attnscope.schema.predictions import Predictions
    from attnscope.schema.preprocess import Preprocess
    from attnscope.schema.run_info import RunInfo
    from attnscope.schema.train_config import TrainConfig
    from attnscope.store.reader import Run, open_run
    from attnscope.tasks import Task
    from attnscope.training.mimetic import mimetic_init
    from attnscope.training.loop import train
    from attnscope.workflows.capture import capture, capture_run
    from attnscope.workflows.recorder import Recorder

__version__ = version.VERSION
__all__ = [
    "AttnscopeError", "Audit", "Capture", "DamageWarning", "Diagnosis", "Finding", "Improvement", "InputError", "Layer",
    "Manifest", "ModelError", "Predictions", "Preprocess", "Recorder", "Region", "Run", "RunError", "RunInfo", "Sample",
    "Task", "TrainConfig", "audit", "capture", "capture_run", "compare", "declare_subject", "diagnose", "evaluate",
    "improve", "list_images", "load_model", "mimetic_init", "open_run", "train",
]  # fmt: skip

# Imported on first use, so that reading a run never waits for torch.
_HOMES = {
    "auditing": ("audit",),
    "comparison": ("compare",),
    "data.listing": ("list_images",),
    "diagnosis": ("diagnose",),
    "diagnosis.evaluation": ("evaluate",),
    "diagnosis.subject": ("declare_subject",),
    "improving": ("improve",),
    "models.loading": ("load_model",),
    "schema.audit": ("Audit",),
    "schema.capture": ("Capture", "Layer"),
    "schema.findings": ("Diagnosis", "Finding"),
    "schema.improvement": ("Improvement",),
    "schema.manifest": ("Manifest", "Region", "Sample"),
    "schema.predictions": ("Predictions",),
    "schema.preprocess": ("Preprocess",),
    "schema.run_info": ("RunInfo",),
    "schema.train_config": ("TrainConfig",),
    "store.reader": ("Run", "open_run"),
    "tasks": ("Task",),
    "training.mimetic": ("mimetic_init",),
    "training.loop": ("train",),
    "workflows.capture": ("capture", "capture_run"),
    "workflows.recorder": ("Recorder",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with random_state.preserved():
                return getattr(import_module(f"attnscope.{home}"), name)
    raise AttributeError(f"module 'attnscope' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
