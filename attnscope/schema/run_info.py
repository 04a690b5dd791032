"""What made a capture or a run."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from attnscope.schema.manifest import Manifest
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.train_config import TrainConfig
from attnscope.tasks import TASKS, Task


class RunKind(StrEnum):
    CAPTURE = "capture"
    TRAINING = "training"


class SettingSource(StrEnum):
    GIVEN = "given"
    STATED = "stated"
    """By the checkpoint."""
    EVIDENCE = "evidence"
    """Worked out from the weights or the images."""
    PUBLISHED = "published"
    """By the architecture's authors."""
    DEFAULT = "default"


@dataclass(frozen=True)
class Choice:
    """Where a setting came from."""

    source: SettingSource
    reason: str
    """For people to read. No code does."""
    rival: str = ""
    """The flag for another value that the evidence does not rule out."""

    @property
    def is_certain(self) -> bool:
        return self.source in (SettingSource.GIVEN, SettingSource.STATED)


AS_GIVEN = Choice(SettingSource.GIVEN, "as given")
AS_STATED = Choice(SettingSource.STATED, "stated by the checkpoint")


@dataclass(frozen=True)
class Rival:
    """Another reading of the files that the model fits about as well, and how it would move the two scores."""

    flags: str
    train_shift: float
    held_out_shift: float


@dataclass(frozen=True)
class LayerInfo:
    """How an attention layer's tokens lie: prefix tokens first, then a grid row by row."""

    heads: int
    windows: int
    query_prefix: int
    query_grid: tuple[int, int] | None
    key_prefix: int
    key_grid: tuple[int, int] | None


class InputStatistics(NamedTuple):
    """Of the values that a split feeds the model."""

    low: float
    high: float
    mean: float
    std: float


@dataclass(frozen=True)
class RunIdentity:
    """What a job must share with a run to carry it on."""

    model: str
    """A digest of the weights, or of their shapes where they are being trained."""
    images: str
    """The digest of a `Manifest`."""
    settings: dict[str, Any]

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:24]

    def differences(self, stored: "RunIdentity") -> list[str]:
        """What the run with the identity `stored` has in place of ours, in words."""
        found = ["another model"] if stored.model != self.model else []
        found += ["other images"] if stored.images != self.images else []
        if stored.settings.keys() != self.settings.keys():
            return [*found, "another kind of job"]
        for name, value in self.settings.items():
            if json.dumps(theirs := stored.settings[name]) != json.dumps(value):
                found.append(
                    f"other {name}"
                    if len(f"{theirs}{value}") > 40 or "" in (theirs, value)
                    else f"{name} {theirs} and not {value}"
                )
        return found


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """The model, how its input was made, and the job. A run's files hold it as JSON."""

    model: str
    preprocess: Preprocess = field(default_factory=Preprocess)
    choices: dict[str, Choice] = field(default_factory=dict)
    """By setting: "architecture", "weights", "classes", and those of `preprocess.SETTINGS`."""
    reads_files: bool = True
    """False where the user's own code prepared the images, so that of `preprocess` only the size holds."""
    is_input_confirmed: bool = True
    """False where attnscope read the files by a guess that nothing bears out."""
    rivals: list[Rival] = field(default_factory=list)
    data: str = ""
    """The name of the folder or list."""
    has_regions: bool = False

    task_name: str = "multiclass"
    outputs: int = 0
    """How many values the model gives for one image. 0 for a model with no head."""
    classes: list[str] = field(default_factory=list)
    class_order: dict[str, int] = field(default_factory=dict)

    parameters: int = 0
    convolutions: int = 0
    layers: dict[str, LayerInfo] = field(default_factory=dict)
    gradcam_layer: str | None = None
    """Of several branches, each one's, with " + " between them."""
    output: str | None = None
    """The key, or the name of the function, that the user chose the scores by."""
    image_inputs: list[str] = field(default_factory=list)
    """Where the model takes several inputs, the names of the images that lie side by side in pictures and maps."""
    images_mix: bool = False
    notes: list[str] = field(default_factory=list)
    """What could not be given, and why."""
    precision: str = "float32"
    device: str = "cpu"
    fast_path: bool = False
    fast_path_dropped: str = ""
    """Why the fast path was tried and not kept."""
    versions: dict[str, str] = field(default_factory=dict)

    kind: RunKind = RunKind.CAPTURE
    identity: RunIdentity | None = None
    """None for a capture in memory, and for a run of format version 1."""
    splits: dict[str, int] = field(default_factory=dict)
    """How many images each has."""
    class_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By split and class, where that is known without reading the images."""
    inputs: dict[str, InputStatistics] = field(default_factory=dict)
    augmented: list[str] = field(default_factory=list)
    """The splits whose random transforms could not be turned off."""
    fits_if_normalised: bool = False
    """Whether the model fits a Recorder's images clearly better once they are normalised."""
    has_other_targets: bool = False
    """Whether the data set's items hold more that could be the target than what was taken for it."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Files that were left out before the first step, with the cause."""
    planned: int | None = None
    """The step that training was to end at."""
    checkpoints: dict[int, str] = field(default_factory=dict)
    """By step, the file's name, where the run was made from a folder of checkpoints."""
    train_config: TrainConfig | None = None

    @property
    def task(self) -> Task:
        return TASKS[self.task_name](self.outputs, self.classes, self.class_order)

    def of_images(self, manifest: Manifest) -> "RunInfo":
        """With what a manifest tells."""
        has_regions = any(sample.region for sample in manifest)
        return replace(self, data=manifest.name, has_regions=has_regions, skipped=dict(manifest.skipped) | self.skipped)

    def is_certain(self, setting: str) -> bool:
        return setting in self.choices and self.choices[setting].is_certain

    def choosing(self, setting: str, choice: Choice | None) -> "RunInfo":
        return replace(self, choices=self.choices | {setting: choice}) if choice else self

    def __getitem__(self, name: str) -> Any:
        """A field as the run's files hold it."""
        return json.loads(json.dumps(asdict(self)[name]))
