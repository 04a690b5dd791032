"""See where a vision model looks, and whether it is overfitting, while it trains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from attnscope.errors import AttnscopeError, InputError, ModelError, RunError

if TYPE_CHECKING:
    from attnscope.comparison import compare
    from attnscope.diagnosis import diagnose
    from attnscope.engine.api import capture, capture_run
    from attnscope.images.preprocess import Preprocess
    from attnscope.loading.models import load_model
    from attnscope.records import Capture, Diagnosis, Finding, Layer
    from attnscope.store.reader import Run, open_run
    from attnscope.training.loop import train
    from attnscope.training.recorder import Recorder

__version__ = "0.1.1"
__all__ = [
    "AttnscopeError", "Capture", "Diagnosis", "Finding", "InputError", "Layer", "ModelError", "Preprocess",
    "Recorder", "Run", "RunError", "capture", "capture_run", "compare", "diagnose", "load_model", "open_run",
    "train",
]  # fmt: skip

# Imported on first use, so that reading a run never waits for torch.
_HOMES = {
    "comparison": ("compare",),
    "diagnosis": ("diagnose",),
    "engine.api": ("capture", "capture_run"),
    "images.preprocess": ("Preprocess",),
    "loading.models": ("load_model",),
    "records": ("Capture", "Diagnosis", "Finding", "Layer"),
    "store.reader": ("Run", "open_run"),
    "training.loop": ("train",),
    "training.recorder": ("Recorder",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"attnscope.{home}"), name)
    raise AttributeError(f"module 'attnscope' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
