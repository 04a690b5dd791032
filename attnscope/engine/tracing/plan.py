"""What is known of a model before it sees the images: its attention layers, its head, and where Grad-CAM goes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from attnscope.engine.several_inputs import Beside, CallForm
from attnscope.engine.tracing import model_output
from attnscope.engine.tracing.heads import Head
from attnscope.engine.tracing.layout import Layout
from attnscope.engine.tracing.target_layers import TargetLayer
from attnscope.errors import ModelError, some


@dataclass(frozen=True)
class AttentionSite:
    """One attention computation."""

    name: str
    module: str
    depth: int
    layout: Layout | None
    refusal: str = ""
    image: int | None = 0
    """Which of an item's images it works on. None for attention that sees no image, such as a text encoder's."""


@dataclass(eq=False)
class Plan:
    """What one traced pass found out about a model."""

    form: CallForm | None = None
    """None for a model that takes one image."""
    sites: list[AttentionSite] = field(default_factory=list)
    logits: Head | None = None
    """Where in the output the scores are."""
    target_layers: list[list[TargetLayer]] = field(default_factory=list)
    """For each of an item's images, one for each branch."""
    has_class_token: bool = True
    head_reads_prefix: bool = False
    bypasses_attention: bool = False
    images_mix: bool = False
    remarks: list[str] = field(default_factory=list)
    returns: str = ""
    """The outputs of a model with no head, for a message."""
    head_doubt: str = ""
    """Why an output that has the shape of scores is not taken for them."""

    @property
    def outputs(self) -> int:
        """How many logits an image gets."""
        return self.logits.width if self.logits else 0

    @property
    def image_count(self) -> int:
        """How many images of an item lie side by side."""
        return len(self.form.images) if self.form else 1

    @property
    def branches(self) -> list[TargetLayer]:
        return [layer for layers in self.target_layers for layer in layers]

    @property
    def target_layer(self) -> TargetLayer | None:
        """The last branch's."""
        return next(reversed(self.branches), None)

    @property
    def image_sites(self) -> list[AttentionSite]:
        return [site for site in self.sites if site.image is not None]

    @property
    def layers(self) -> dict[str, Layout]:
        return {site.name: site.layout for site in self.sites if site.layout}

    def apart(self, images: Tensor) -> list[Tensor]:
        """The images that lie side by side."""
        return [x.contiguous() for x in images.chunk(self.image_count, 3)] if self.image_count > 1 else [images]

    def call(self, model: nn.Module, images: Sequence[Tensor], beside: Beside) -> Any:
        if self.form is None:
            return model_output.call(model, images[0])
        if len(images) + len(beside) != len(self.form.names):
            raise ModelError(f"The model takes {some(list(self.form.names))}, and cannot run on images alone.")
        args, kwargs = self.form.arguments(images, beside)
        return model(*args, **kwargs, **model_output.size_options(model, images[0]))

    def why_no_head(self) -> str:
        if self.logits:
            return ""
        if self.head_doubt:
            return self.head_doubt
        return f"the model has no classification head (--output or output= can make scores of {self.returns})"

    def why_no_chain(self) -> str:
        """Why attention cannot be followed from the last layer back to the image, or nothing if it can."""
        sites = self.image_sites
        if not sites:
            return "the model has no softmax attention"
        if self.image_count > 1:
            return "the model takes several images"
        if any(not site.layout or site.layout.unmapped for site in sites):
            return "not every attention layer can be placed on the image"
        if self.bypasses_attention:
            return "a branch of the model runs beside its attention"
        if any(site.depth != index for index, site in enumerate(sites)):
            return "the attention layers run side by side, not one after another"
        return ""

    def notes(self) -> list[str]:
        reasons: dict[tuple[str, str], list[str]] = {}
        for site in self.sites:
            if not site.layout or site.layout.unmapped:
                key = ("No attention picture for", site.layout.unmapped) if site.layout else ("Left out", site.refusal)
                reasons.setdefault(key, []).append(site.name)
        return [f"{what} {some(names, 2)}: {why}." for (what, why), names in reasons.items()] + self.remarks
