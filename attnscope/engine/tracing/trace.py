"""One traced pass on noise, from which a model's `Plan` is made."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from attnscope.engine.devices.transfer import is_out_of_memory
from attnscope.engine.guard import placement
from attnscope.engine.several_inputs import Beside, CallForm, Example, Parameters, stacked
from attnscope.engine.tracing import heads, model_output
from attnscope.engine.tracing.layout import ImagesMix, Layout, NoLayout, attention_layout, channel_axis
from attnscope.engine.tracing.places import Merges, Place, first_tensor
from attnscope.engine.tracing.plan import AttentionSite, Plan
from attnscope.engine.tracing.provenance import BLOCKED, MASKED_BELOW, NONE, Provenance, union
from attnscope.engine.tracing.spans import WHOLE, Span
from attnscope.engine.tracing.tap import Fused, Tap, Written
from attnscope.engine.tracing.target_layers import Features, Grids
from attnscope.errors import InputError, ModelError, first_line, some

Plans = WeakKeyDictionary[nn.Module, tuple[object, Plan]]
TO_ARRAYS, TO_NUMBERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}, {Tensor.item, Tensor.__index__, Tensor.__int__}


@dataclass(frozen=True)
class Focus:
    """What is explained, and where. None leaves it to the trace."""

    output: model_output.Output = None
    layer: str | None = None
    plans: Plans = field(default_factory=Plans, init=False, compare=False, repr=False)
    """Those that hold the function `output`, which may hold the model, and would keep it alive in a lasting cache."""

    def __post_init__(self) -> None:
        if not (isinstance(self.output, str | int | None) or callable(self.output)):
            raise InputError(f"output is a key, an index or a function, not a {type(self.output).__name__}.")
        if not isinstance(self.layer, str | None):
            raise InputError(f"layer is a name from named_modules(), not a {type(self.layer).__name__}.")

    @property
    def output_name(self) -> str | None:
        if callable(self.output):
            return getattr(self.output, "__name__", type(self.output).__name__) + "()"
        return None if self.output is None else str(self.output)


class _Frame(NamedTuple):
    """A module's call that is under way."""

    module: str
    call: int
    merges_before: int
    operations_before: int


class _Indices(TorchFunctionMode):
    """Tells the provenance when values that could order the tokens leave torch."""

    def __init__(self, provenance: Provenance) -> None:
        super().__init__()
        self._provenance = provenance

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in TO_ARRAYS or (func in TO_NUMBERS and args[0].dtype == torch.int64):
            self._provenance.has_left_torch |= self._provenance.follows(args[0])
        return func(*args, **(kwargs or {}))


class _Trace:
    """Follows the `image`-th of an item's images through one pass."""

    def __init__(self, images: Tensor, image: int, form: CallForm | None) -> None:
        self.provenance, self.plan, self.image = Provenance(images), Plan(form), image
        self.flow = self.provenance.flow
        self.stack: list[_Frame] = []
        self.calls: Counter[str] = Counter()
        self.merges = 0
        self.features: list[Features] = []
        self.refusal: InputError | None = None
        """Why the layer that the user chose gives no map of this image."""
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
        self.stack.append(_Frame(name, self.calls[name], self.merges, self.flow.count))
        self.calls[name] += 1
        self.flow.running = name

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        frame = self.stack.pop()
        self.flow.running = self.stack[-1].module if self.stack else ""
        with self.aside():
            if name and (found := self._features(Place(name, frame.call), first_tensor(output))):
                self.features.append(replace(found, is_handed_on=found.node.index < frame.operations_before))

    def merged(self, result: Tensor, operands: Any) -> Tensor:
        """Keeps where two grids join, as in a residual sum that no module returns."""
        with self.aside():
            if self.stack and (node := self.flow.node(result)) and len(node.parents) > 1:
                name, call, before, _ = self.stack[-1]
                if found := self._features(Place(name, call, self.merges - before), result):
                    grids = [x for x in tree_leaves(operands) if self.flow.node(x) and x.ndim == result.ndim]
                    cells = [x.numel() // max(x.shape[found.channel_axis], 1) for x in grids]
                    self.features += [found] if cells.count(found.codes.numel()) > 1 else []
        self.merges += 1
        return result

    def _features(self, place: Place, tensor: Any) -> Features | None:
        if not (node := self.flow.node(tensor)) or tensor.ndim < 3 or not tensor.numel():
            return None
        with torch._C._DisableTorchDispatch():  # This runs for every module, and each step would go through Python.
            if (axis := channel_axis(codes := self.provenance.codes(tensor))) is None:
                return None
            return Features(place, node, self.flow.count, axis, codes.select(axis, 0).clone(), self.provenance.size)

    def _add_site(self, depth: int, layout: Layout | None, refusal: str, image: int | None) -> None:
        module = self.stack[-1].module if self.stack else ""
        repeats = sum(site.module == module for site in self.plan.sites)
        name = (module.replace("/", "|") or "model") + (f"#{repeats + 1}" if repeats else "")
        self.plan.sites.append(AttentionSite(name, module, depth, layout, refusal, image))

    def _passes_over(self, *operands: Tensor) -> bool:
        if is_apart := not any(map(self.flow.node, operands)):
            self._add_site(0, None, "it does not see the image", None)
        return is_apart

    def _mark_attention(self, result: Tensor, values: Tensor) -> None:
        if node := self.flow.node(result):
            node.values, node.module = self.flow.node(values), self.plan.sites[-1].module

    def _frame(self, values: Tensor) -> Span:
        return node.frame if (node := self.flow.node(values)) else WHOLE

    def _add(
        self, queries: Tensor, values: Tensor, allowed: Tensor | None, depth: int, frame: Span, refusal: str = ""
    ) -> None:
        keys, layout = union(values, [-1])[..., 0].expand(*queries.shape[:-1], -1), None
        parts = (torch.tensor(queries.shape), torch.tensor(frame), queries, keys, allowed)
        key = b"".join(part.contiguous().numpy().tobytes() for part in parts if part is not None)
        try:
            if not refusal:
                size = self.provenance.size
                layout = self._layouts.get(key) or attention_layout(queries, keys, allowed, size, frame)
                self._layouts[key] = layout
        except NoLayout as reason:
            refusal = str(reason)
            self.plan.images_mix |= isinstance(reason, ImagesMix)
        self._add_site(depth, layout, refusal, self.image)

    def fused(self, call: Fused, run: Callable[[], Tensor]) -> Tensor:
        codes = self.provenance.codes
        with self.aside():
            result, bias = run(), call.bias()
            if self._passes_over(call.query, call.key, call.value):
                return result
            queries = call.spread(union(codes(call.query), [-1]))
            depth = self.provenance.depth(call.query, call.key, call.value)
            allowed = None if bias is None else (bias > MASKED_BELOW).cpu()
            self._add(queries[..., 0], call.spread(codes(call.value)), allowed, depth, self._frame(call.value))
            self.provenance.assign(result, queries, depth + 1)
            self.flow.add("attention", (call.query, call.key, call.value), result)
            self._mark_attention(result, call.value)
        return result

    def written(self, call: Written, run: Callable[[], Tensor]) -> Tensor:
        result = run()
        with self.aside():
            if self._passes_over(call.weights, call.values):
                return result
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
            self._add(union(codes, [-1])[..., 0], values, codes != BLOCKED, depth, self._frame(call.values), refusal)
            self.provenance.deepen(result, depth + 1)
            self._mark_attention(result, call.values)
            if matrix := self.flow.node(call.weights):
                matrix.is_attention = True
        return result

    def run(self, model: nn.Module, images: list[Tensor], beside: Beside) -> tuple[Any, Tap]:
        """The model's output, and the tap that saw it made."""
        with ExitStack() as undo:
            for name, module in model.named_modules():
                undo.enter_context(module.register_forward_pre_hook(partial(self.enter, name)))
                undo.enter_context(module.register_forward_hook(partial(self.leave, name)))
            try:
                with self.provenance, _Indices(self.provenance), Tap(self) as tap, Merges(self.merged):
                    return self.plan.call(model, images, beside), tap
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                failure = f"The model fails on images of shape {list(images[0].shape[1:])}: {first_line(error)}"
                if not self.plan.form and (takes := Parameters.of(model)).required > 1:
                    failure += f". Give {some(list(takes.names[: takes.required]))} together, in tuples or dicts."
                raise ModelError(failure) from error

    def find_target_layers(self, scores: Tensor, output: Any, layer: str | None, model: nn.Module) -> None:
        node = self.flow.node(scores)
        assert node is not None
        grids = Grids(self.features, node)
        no_features = heads.pixel_scores(output, self.flow) | heads.anchor_scores(node)
        found, is_partial, self.plan.bypasses_attention = grids.last(no_features)
        if layer is None and found and is_partial:
            self.plan.remarks.append("Grad-CAM leaves out a branch of the model that holds no grid of features.")
        if layer is not None and not (found := grids.named(layer)):
            self.refusal = grids.refusal(layer, dict(model.named_modules()))
        self.plan.target_layers = [found]


def _mixes(model: nn.Module, plan: Plan, images: list[Tensor], beside: Beside) -> bool:
    """Whether an image's output depends on the other images in its batch."""
    outputs = (plan.call(model, [x[rows] for x in images], beside) for rows in ([0, 1], [0, 0]))
    first, second = (model_output.tensors(output)[0][0] for output in outputs)
    return not torch.allclose(first, second, rtol=0, atol=1e-5 * float(first.abs().max()))


def _traced(model: nn.Module, trace: _Trace, images: list[Tensor], beside: Beside, focus: Focus, classes: int) -> Plan:
    plan, (output, tap) = trace.plan, trace.run(model, images, beside)
    plan.images_mix = plan.images_mix and _mixes(model, plan, images, beside)
    plan.has_class_token = not any(
        getattr(module, "reg_token", None) is not None and getattr(module, "cls_token", None) is None
        for module in model.modules()
    )
    plan.target_layers = [[]]
    if focus.output is not None:
        with trace.provenance:
            scores = model_output.pick(output, focus.output)
        if plan.image_count > 1 and not trace.flow.node(scores):  # It may rest on the item's other images.
            return plan
        plan.logits = heads.chosen(scores, focus.output, trace.flow, tap.unsquashed)
    elif isinstance(head := heads.find(model, output, trace.flow, tap.unsquashed, classes), heads.Head):
        plan.logits, scores = head, model_output.pick(output, head.output)
        plan.remarks += [head.note] if head.note else []
    else:
        plan.returns, plan.head_doubt = model_output.choices(model_output.named(output)), head or ""
        plan.remarks += [f"No class is explained: {head}."] if head else []
        return plan
    last = plan.image_sites[-1].layout if plan.image_sites else None
    only_pools = last is not None and not last.unmapped and not last.queries.grid
    plan.head_reads_prefix = only_pools or (bool(plan.sites) and bool((trace.provenance.codes(scores) == NONE).all()))
    trace.find_target_layers(scores, output, focus.layer, model)
    return plan


def _joined(plans: list[Plan]) -> Plan:
    """One plan, from one for each of an item's images."""

    def merit(site: AttentionSite) -> tuple[bool, ...]:
        return bool(site.layout and not site.layout.unmapped), bool(site.layout), site.image is not None

    if len(heads := {plan.logits.output: plan.logits for plan in plans if plan.logits}) > 1:
        raise InputError(f"The model has several heads: {some(list(map(str, heads)))}. Choose one with output=.")
    return replace(
        plans[0],
        sites=[max(sites, key=merit) for sites in zip(*(plan.sites for plan in plans), strict=True)],
        logits=next(iter(heads.values()), None),
        target_layers=[plan.target_layers[0] for plan in plans],
        remarks=list(dict.fromkeys(remark for plan in plans for remark in plan.remarks)),
    )


def _plan(model: nn.Module, shape: tuple[int, ...], focus: Focus, example: Example | None, classes: int) -> Plan:
    device, dtype = placement(model)
    images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    if example and callable(focus.output):  # A detector finds nothing in noise.
        images = torch.stack([example.values, example.values.flip(1)])
    form, beside = (example.form, stacked([example.beside] * 2)) if example else (None, ())
    beside = tuple(x.to(device, dtype if x.is_floating_point() else None) for x in beside)
    plans, refusals = [], []
    for image in range(len(form.images) if form else 1):
        apart = Plan(form).apart(images.to(device, dtype, copy=True))
        trace = _Trace(apart[image], image, form)
        plans.append(_traced(model, trace, apart, beside, focus, classes))
        refusals += [trace.refusal] if trace.refusal else []
    plan = _joined(plans)
    if focus.layer is not None and not plan.branches:
        raise next(iter(refusals), InputError(f"A layer is chosen for Grad-CAM, but {plan.why_no_head()}."))
    if form and plan.branches:
        lacking = [name for name, found in zip(form.images, plan.target_layers, strict=True) if not found]
        plan.remarks += [f"No Grad-CAM for {some(lacking)}: no chosen layer holds its features."] if lacking else []
    if form and any(x.ndim == 4 for x in beside):
        plan.remarks.append(f"Only the inputs that are shaped like {form.images[0]} get maps.")
    return plan


_plans = Plans()


def plan_for(
    model: nn.Module,
    shape: tuple[int, ...],
    focus: Focus | None = None,
    example: Example | None = None,
    label_classes: int = 0,
) -> Plan:
    """Traced once, and again when the input, the focus or the model's structure or settings change.

    `example` is an item of that shape, and `label_classes` the number of classes that the labels have.
    """
    focus = focus or Focus()
    structure = [
        (id(module), [value for value in vars(module).values() if isinstance(value, int | float | str | None)])
        for module in model.modules()
    ]
    inputs = (shape, example.form, [x.shape for x in example.beside]) if example else (shape, None, [])
    key = (inputs, focus.output, focus.layer, label_classes, structure, [x.shape for x in model.parameters()])
    plans = focus.plans if callable(focus.output) else _plans
    if model not in plans or plans[model][0] != key:
        with torch.no_grad():
            plans[model] = (key, _plan(model, shape, focus, example, label_classes))
    return plans[model][1]
