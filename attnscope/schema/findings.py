"""What a diagnosis hands back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from attnscope.schema.display import ShownInNotebooks


class Picture(NamedTuple):
    jpeg: bytes
    caption: str


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run, how far, and what to do about it."""

    name: str
    message: str
    value: float
    threshold: float
    next_step: str
    evidence: tuple[str, ...] = ()
    """The images or heads that show it, in words."""
    images: tuple[str, ...] = ()
    """The ids of the images that show it."""
    remedy: dict[str, Any] = field(default_factory=dict)
    """The next step as changes to a `TrainConfig`, where it can be put so."""
    is_urgent: bool = True
    """False for what is true of nearly every run's first epochs, which a Recorder does not print."""
    pictures: dict[str, list[Picture]] = field(default_factory=dict, repr=False)
    """Each row, under the sentence that it shows."""
    heads: tuple[tuple[str, int], ...] = ()
    """The layer and number of each head that shows it."""

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Forecast:
    heading: str
    """Either "collapse", or "scatter" for attention that stays spread out."""
    probability: float
    """That the run ends collapsed."""
    step: int
    """The step that it was made from."""

    def sentence(self) -> str:
        course = "heading for collapse" if self.heading == "collapse" else "staying spread out"
        chance = min(max(self.probability, 0.01), 0.99)
        return f"Forecast from step {self.step}: attention is {course} (chance of collapse {chance:.0%})."


@dataclass(frozen=True)
class Diagnosis(ShownInNotebooks):
    """The verdict on a run at one step, with its findings."""

    verdict: str
    """One of "healthy", "shortcut", "overfitting", "underfitting", "diverged" or "not_enough_data"."""
    summary: str
    pattern: str | None = None
    """One of "scattered", "collapsed" or "selective". None for a model without attention."""
    gap: float | None = None
    """The training score minus the held-out one. For classes, the score is balanced accuracy."""
    gap_interval: tuple[float, float] | None = None
    onset_step: int | None = None
    best_step: int | None = None
    """The step with the highest held-out score."""
    heads: dict[str, list[str]] = field(default_factory=dict)
    """Each head's pattern, by layer."""
    forecast: Forecast | None = None
    findings: list[Finding] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    step: int = 0
    """The step that was judged."""
    best_checkpoint: str | None = None
    """The name of the file that holds the best step's weights, where one is known."""
    sample_size: int | None = None
    """How many images of a split some steps were scored on, where that was a sample."""
    memorisation: dict[str, float] = field(default_factory=dict)
    """By layer, the part of the gap that goes when its attention is frozen. Measured where a run ends overfitting."""
    notes: list[str] = field(default_factory=list)
    """What was measured of the attention, in sentences."""

    def best_sentence(self) -> str:
        """Which steps the figures are of, and how far the curves can be trusted."""
        if self.best_step is None:
            return ""
        saved = f", saved as {self.best_checkpoint}" if self.best_checkpoint else ""
        text = f"The verdict is of step {self.step}. Best step: {self.best_step} (highest held-out score){saved}."
        if self.sample_size:
            sample = f"a sample of {self.sample_size:,} images in one split or both"
            text += f" Other steps rest on {sample}, so the curves and the onset are approximate."
        return text
