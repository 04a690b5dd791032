"""One traced pass on noise, which finds a model's attention layers, their layouts, and where Grad-CAM goes."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope.engine.devices.transfer import is_out_of_memory
from attnscope.engine.guard import placement
from attnscope.engine.tracing import model_output
from attnscope.engine.tracing.layout import (
    FeatureLayout,
    ImagesMix,
    Layout,
    NoLayout,
    attention_layout,
    channel_axis,
    feature_layout,
)
from attnscope.engine.tracing.provenance import BLOCKED, MASKED_BELOW, NONE, Provenance, union
from attnscope.engine.tracing.tap import Fused, Tap, Written
from attnscope.errors import ModelError, first_line, some


@dataclass(frozen=True)
class AttentionSite:
    """One attention computation."""

    name: str
    module: str
    depth: int
    layout: Layout | None
    refusal: str = ""


@dataclass(frozen=True)
class TargetLayer:
    """The output of a module, the `call`-th time that it runs."""

    module: str
    call: int
    layout: FeatureLayout


@dataclass(eq=False)
class Plan:
    """What one traced pass found out about a model."""

    sites: list[AttentionSite] = field(default_factory=list)
    logits: int | None = None
    """Which of the output's tensors holds the logits."""
    outputs: int = 0
    """How many logits an image gets."""
    target_layer: TargetLayer | None = None
    has_class_token: bool = True
    head_reads_prefix: bool = False
    images_mix: bool = False

    @property
    def layers(self) -> dict[str, Layout]:
        return {site.name: site.layout for site in self.sites if site.layout}

    def why_no_chain(self) -> str:
        """Why attention cannot be followed from the last layer back to the image, or nothing if it can."""
        if not self.sites:
            return "the model has no softmax attention"
        if any(not site.layout or site.layout.unmapped for site in self.sites):
            return "not every attention layer can be placed on the image"
        if any(site.depth != index for index, site in enumerate(self.sites)):
            return "the attention layers run side by side, not one after another"
        return ""

    def notes(self) -> list[str]:
        reasons: dict[tuple[str, str], list[str]] = {}
        for site in self.sites:
            if not site.layout or site.layout.unmapped:
                key = ("No attention picture for", site.layout.unmapped) if site.layout else ("Left out", site.refusal)
                reasons.setdefault(key, []).append(site.name)
        return [f"{what} {some(names, 2)}: {why}." for (what, why), names in reasons.items()]


class _Features(NamedTuple):
    """A module's output that may be a grid of features."""

    module: str
    call: int
    channel_axis: int
    codes: Tensor
    """Of one channel."""
    attention_before: int
    """How many attention computations had run by then."""


class _Trace:
    def __init__(self, images: Tensor) -> None:
        self.provenance, self.plan = Provenance(images), Plan()
        self.stack: list[str] = []
        self.called: list[nn.Module] = []
        self.calls: Counter[str] = Counter()
        self.features: list[_Features] = []
        self._layouts: dict[bytes, Layout] = {}

    @contextmanager
    def aside(self) -> Iterator[None]:
        self.provenance.paused = True
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self.provenance.paused = False

    def enter(self, name: str, *_: Any) -> None:
        self.stack.append(name)

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        self.stack.pop()
        self.called.append(module)
        output = output[0] if type(output) in (tuple, list) and output else output
        with self.aside():
            if name and self.provenance.follows(output) and output.ndim >= 3:
                codes = self.provenance.codes(output)
                if (axis := channel_axis(codes)) is not None:
                    channel = codes.select(axis, 0).clone()
                    self.features.append(_Features(name, self.calls[name], axis, channel, len(self.plan.sites)))
        self.calls[name] += 1

    def _add(self, queries: Tensor, values: Tensor, allowed: Tensor | None, depth: int, refusal: str = "") -> None:
        keys, layout = union(values, [-1])[..., 0].expand(*queries.shape[:-1], -1), None
        parts = (torch.tensor(queries.shape), queries, keys, allowed)
        key = b"".join(part.contiguous().numpy().tobytes() for part in parts if part is not None)
        try:
            if not refusal:
                layout = self._layouts.get(key) or attention_layout(queries, keys, allowed, self.provenance.size)
                self._layouts[key] = layout
        except NoLayout as reason:
            refusal = str(reason)
            self.plan.images_mix |= isinstance(reason, ImagesMix)
        module = self.stack[-1] if self.stack else ""
        repeats = sum(site.module == module for site in self.plan.sites)
        name = (module.replace("/", "|") or "model") + (f"#{repeats + 1}" if repeats else "")
        self.plan.sites.append(AttentionSite(name, module, depth, layout, refusal))

    def fused(self, call: Fused, run: Callable[[], Tensor]) -> Tensor:
        codes = self.provenance.codes
        with self.aside():
            result, bias = run(), call.bias()
            queries = call.spread(union(codes(call.query), [-1]))
            depth = self.provenance.depth(call.query, call.key, call.value)
            allowed = None if bias is None else (bias > MASKED_BELOW).cpu()
            self._add(queries[..., 0], call.spread(codes(call.value)), allowed, depth)
            self.provenance.assign(result, queries, depth + 1)
        return result

    def written(self, call: Written, run: Callable[[], Tensor]) -> Tensor:
        result = run()
        with self.aside():
            weights, codes = (call.arrange(call.weights).float(), call.arrange(self.provenance.codes(call.weights)))
            values = call.arrange_values(self.provenance.codes(call.values))
            refusal = ""
            if weights.min() < 0 or (weights.sum(-1) - 1).abs().max() > 0.02:
                refusal = "the matrix that multiplies its values has rows that are not probabilities"
            elif torch.broadcast_shapes(weights.shape[:-2], values.shape[:-2]) != weights.shape[:-2]:
                refusal = "one matrix is shared between images or heads"
            depth = self.provenance.depth(call.weights, call.values)
            if refusal:
                codes, values = codes[..., :1, :1], torch.tensor([[NONE]])
            self._add(union(codes, [-1])[..., 0], values, codes != BLOCKED, depth, refusal)
            self.provenance.deepen(result, depth + 1)
        return result

    def find_target_layer(self) -> TargetLayer | None:
        """The last feature grid that the output depends on."""
        features = self.features
        if self.plan.head_reads_prefix:  # After the last attention, nothing reads the grid any more.
            inside = self.plan.sites[-1].module + "."
            features = [found for found in features if found.attention_before < len(self.plan.sites)]
            features = [found for found in features if not found.module.startswith(inside)]
        for name, call, axis, codes, _ in reversed(features):
            try:
                return TargetLayer(name, call, feature_layout(codes, axis, self.provenance.size))
            except NoLayout:
                continue
        return None


def _mixes(model: nn.Module, images: Tensor) -> bool:
    """Whether an image's output depends on the other images in its batch."""
    first, second = (model_output.tensors(model_output.call(model, x))[0][0] for x in (images, images[[0, 0]]))
    return not torch.allclose(first, second, rtol=0, atol=1e-5 * float(first.abs().max()))


def _trace(model: nn.Module, shape: tuple[int, ...]) -> Plan:
    device, dtype = placement(model)
    images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    trace = _Trace(images)
    with ExitStack() as undo:
        for name, module in model.named_modules():
            undo.enter_context(module.register_forward_pre_hook(partial(trace.enter, name)))
            undo.enter_context(module.register_forward_hook(partial(trace.leave, name)))
        try:
            with trace.provenance, Tap(trace):
                output = model_output.call(model, images)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise ModelError(f"The model fails on images of shape {list(shape)}: {first_line(error)}") from error
    plan = trace.plan
    plan.images_mix = plan.images_mix and _mixes(model, images)
    plan.has_class_token = not any(
        getattr(module, "reg_token", None) is not None and getattr(module, "cls_token", None) is None
        for module in model.modules()
    )
    plan.logits = model_output.find_logits(model, output, trace.called, 2)
    if plan.logits is not None:
        logits = model_output.tensors(output)[plan.logits]
        plan.outputs = logits.numel() // 2
        last = plan.sites[-1].layout if plan.sites else None
        only_pools = last is not None and not last.unmapped and not last.queries.grid
        from_prefix = bool(plan.sites) and bool((trace.provenance.codes(logits) == NONE).all())
        plan.head_reads_prefix = from_prefix or only_pools
        plan.target_layer = trace.find_target_layer()
    return plan


_plans: "weakref.WeakKeyDictionary[nn.Module, tuple[object, Plan]]" = weakref.WeakKeyDictionary()


def plan_for(model: nn.Module, shape: tuple[int, ...]) -> Plan:
    """Traced once, and again when the input's shape or the model's structure or settings change."""
    structure = [
        (id(module), [value for value in vars(module).values() if isinstance(value, int | float | str | None)])
        for module in model.modules()
    ]
    key = (shape, structure, [parameter.shape for parameter in model.parameters()])
    if model not in _plans or _plans[model][0] != key:
        with torch.no_grad():
            _plans[model] = (key, _trace(model, shape))
    return _plans[model][1]
