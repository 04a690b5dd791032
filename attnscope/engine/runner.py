"""A model made ready to turn batches of images into arrays."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attnscope.engine import methods
from attnscope.engine.backends import BACKENDS
from attnscope.engine.devices import transfer
from attnscope.engine.forward import Pass
from attnscope.engine.guard import placement
from attnscope.engine.inputs.source import LoadedImage
from attnscope.engine.reduction import weights_for
from attnscope.engine.several_inputs import Beside, stacked
from attnscope.engine.tracing.trace import Focus, plan_for
from attnscope.errors import InputError, ModelError, first_line
from attnscope.schema.capture import HEAD_METRICS
from attnscope.schema.image_table import Arrays
from attnscope.tasks import Task, task_for
from attnscope.tasks.segmentation import Segmentation

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
TENSOR_FLOAT_SLACK = 50
"""By default PyTorch convolves in TensorFloat-32 on a GPU, so two correct kernels agree this much less."""
type Waiting = Callable[[], Arrays]
MAX_ATTENTION_BYTES = 1 << 30


def _batch_size(device: torch.device, has_attention: bool, is_low: bool, shape: tuple[int, ...]) -> int:
    if device.type == "cpu":  # It is fastest while activations stay in its cache, and a CNN's first ones are large.
        usual = 8 if has_attention else 4
    elif device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > 32 << 30:
        # A batch should outlast the time that Python takes to queue it, and large cards are quick.
        with_attention = 256 if is_low else 128
        usual = with_attention if has_attention else 512
    else:
        usual = 128
    return min(max(usual * 224 * 224 // (shape[1] * shape[2]), 1), max(usual, 128))


class Engine:
    """A model that is traced and ready for batches. Use it inside `guard.borrowed(model)`."""

    def __init__(
        self,
        model: nn.Module,
        shape: tuple[int, ...],
        asked: Sequence[str] | None = None,
        full_attention: bool = False,
        precision: str = "float32",
        batch_size: int | None = None,
        focus: Focus | None = None,
        example: LoadedImage | None = None,
        label_classes: int = 0,
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision '{precision}'. Choose from {', '.join(PRECISIONS)}.")
        self.model, self.shape, self.focus = model, shape, focus or Focus()
        self.plan = plan_for(model, shape, self.focus, example, label_classes)
        self._example_beside = example.beside if example else ()
        self.device, self.dtype = placement(model)
        self.methods, notes = methods.choose(self.plan, asked)
        if self.focus.layer is not None and not any(methods.METHODS[name].reads_layer for name in self.methods):
            self.methods.append("gradcam")
        self.added: list[str] = []
        """Those of `methods` that came by `add_class_map`."""
        self.notes = self.plan.notes() + notes
        self.full_attention, self.precision = full_attention, precision
        self.batch_size = batch_size or _batch_size(self.device, bool(self.plan.sites), precision != "float32", shape)
        is_dense = self.plan.logits and self.plan.logits.is_dense
        self.task: Task = (Segmentation if is_dense else task_for(self.plan.outputs))(self.plan.outputs)
        """What the model's outputs alone suggest, until the caller knows the targets."""
        self.fast_path_dropped = ""
        """Why a backend was tried and not kept."""
        self._failures: dict[str, str] = {}
        self._weights = weights_for(self.plan, self.device)
        self._backend: AbstractContextManager[object] | None = None
        if self.bytes_per_image() > MAX_ATTENTION_BYTES:
            raise ModelError(
                f"Full attention would take {self.bytes_per_image() / 2**30:.1f} GiB for each image, past the "
                "limit of 1 GiB. Capture without it, or at a smaller size."
            )
        is_unasked = self.methods[:1] == ["gradcam"] and "gradcam" not in methods.normalised(asked)
        if is_unasked and self.plan.layers and not self._works_unasked("gradcam"):  # Attention is still there.
            self.methods.remove("gradcam")

    @property
    def is_fast(self) -> bool:
        return self._backend is not None

    @property
    def takes_images_alone(self) -> bool:
        """Otherwise `logits` and `start` also need each item's other inputs, as `beside`."""
        return not self._example_beside

    def plain(self) -> "Engine":
        """The same, without a fast path."""
        engine = copy.copy(self)
        engine._backend = None
        return engine

    def failure_of(self, name: str) -> str:
        """Why a method that suits the model's layers fails when it is run, or nothing."""
        try:
            self._try(torch.zeros(1, *self.shape), None, [name])
        except (ModelError, RuntimeError) as error:
            return first_line(error)
        return ""

    def _works_unasked(self, name: str) -> bool:
        """Nobody asked for this map, so a failure is only noted."""
        if name not in self._failures:
            self._failures[name] = failure = self.failure_of(name)
            self.notes += [f"No {name}: {failure}"] if failure else []
        return not self._failures[name]

    def add_class_map(self) -> None:
        """Also make the best class map that the model can give."""
        name = methods.class_map(self.plan)
        if name is not None and name not in self.methods and self._works_unasked(name):
            self.methods.append(name)
            self.added.append(name)

    def bytes_per_image(self) -> int:
        per_head = [
            (layout, len(HEAD_METRICS) + layout.keys.count * (1 + self.full_attention * layout.queries.count))
            for layout in self.plan.layers.values()
        ]
        return 4 * (self.plan.outputs + sum(layout.groups.order.shape[1] * values for layout, values in per_head))

    def speed_up(self, sample: Tensor, images: int, is_checked: bool = False) -> None:
        """Take a backend if it will pay for `images` images and gives the plain path's result on `sample`.

        `is_checked` says that it has done so for this model, with earlier weights.
        """
        backend = next((backend for backend in BACKENDS if backend.suits(self.model, self.device, images)), None)
        if backend is None or self.dtype != torch.float32:
            return
        if is_checked:
            self._backend = backend.make()
            return
        precision = self.precision
        try:
            self.fast_path_dropped = self._disagreement(backend.make(), sample)
        except Exception as error:  # Whatever the model does that the backend cannot, the plain path still can.
            self.fast_path_dropped = f"it failed on this model ({first_line(error)})"
        self.precision = precision
        if self.fast_path_dropped:
            self._backend = None

    def _disagreement(self, backend: AbstractContextManager[object], sample: Tensor) -> str:
        """Switch to `backend`, and return how its result differs from the plain path's, or nothing."""
        own = [name for name in self.methods if methods.METHODS[name].needs]
        is_coarse = self.device.type == "cuda" and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        tolerance = 1e-4 * (TENSOR_FLOAT_SLACK if is_coarse else 1)
        precision, self.precision = self.precision, "float32"
        plain = self._try(sample, None, own)
        self._backend = backend
        quick = self._try(sample, plain.get("targets"), own)
        if precision != self.precision:  # Too coarse to compare, but its kernels must exist.
            self.precision = precision
            self._try(sample, None, own)
        for name, expected in plain.items():
            allowed = tolerance * (1 if name == "logits" else 10) * expected.abs().max()
            if not (quick[name] - expected).abs().max() <= allowed:
                return f"its {name} differed from the model's own"
        return ""

    def _try(self, images: Tensor, targets: Tensor | None, names: Sequence[str]) -> dict[Any, Tensor]:
        return self._once(images, stacked([self._example_beside] * len(images)), targets, names, False)

    def _on_their_images(self, arrays: dict[Any, Tensor]) -> dict[Any, Tensor]:
        """Each attention layer's maps over the image that it works on, where several lie side by side."""
        flat: dict[str, Tensor] = {}
        for names, x in arrays.items():
            flat.update(zip(names, x, strict=True) if isinstance(names, tuple) else {names: x})
        for site in self.plan.sites:
            if (name := f"layers/{site.name}/maps") in flat and site.image is not None:
                width, after = flat[name].shape[-1], self.plan.image_count - 1 - site.image
                flat[name] = nn.functional.pad(flat[name], (site.image * width, after * width))
        return flat

    def _once(
        self, images: Tensor, beside: Beside, targets: Tensor | None, names: Sequence[str], layers: bool
    ) -> dict[Any, Tensor]:
        needs = {need for name in names for need in methods.METHODS[name].needs}
        if layers:
            needs |= {"metrics", "full"} if self.full_attention else {"metrics"}
        # A copy, because some models write to their input, and tensors from inference_mode cannot join a graph.
        images = transfer.upload(images, self.device).to(self.dtype, copy=True)
        beside = tuple(x.to(self.device, self.dtype if x.is_floating_point() else None, copy=True) for x in beside)
        targets = None if targets is None else transfer.upload(targets, self.device)
        low = PRECISIONS[self.precision]
        with self._backend or nullcontext(), torch.autocast(self.device.type, low, enabled=low is not None):
            done = Pass(self.model, self.plan, self.task, self._weights, needs).run(images, targets, beside)
        found = self._on_their_images(done.arrays) if self.plan.image_count > 1 else done.arrays
        found |= {f"maps/{name}": methods.METHODS[name].compute(done).detach() for name in names}
        if self.plan.logits is not None:
            found |= {"logits": done.logits, "targets": done.targets}
        return found

    def logits(self, images: Tensor, beside: Beside = ()) -> np.ndarray:
        """[image, output], from a pass that keeps nothing else."""
        return self.start(images, names=(), layers=False, beside=beside)()["logits"]

    def start(
        self,
        images: Tensor,
        targets: Tensor | None = None,
        names: Sequence[str] | None = None,
        layers: bool = True,
        tick: Callable[[int], None] = lambda images: None,
        beside: Beside = (),
    ) -> Waiting:
        """Queue the work for `images`. What is returned waits for it, so a GPU need not idle meanwhile."""
        waiting: list[Waiting] = []
        position = 0
        while position < len(images):
            batch = slice(position, min(position + self.batch_size, len(images)))
            try:
                chosen = None if targets is None else targets[batch]
                others = tuple(x[batch] for x in beside)
                found = self._once(images[batch], others, chosen, self.methods if names is None else names, layers)
            except RuntimeError as error:
                if not transfer.is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise ModelError(f"{self.device} has too little memory for even one image.") from error
                self.batch_size = max(min(self.batch_size, len(images)) // 2, 1)
                continue
            waiting.append(transfer.download(found, self.device))
            tick(batch.stop - position)
            position = batch.stop

        def finish() -> Arrays:
            parts = [part() for part in waiting]
            return parts[0] if len(parts) == 1 else {k: np.concatenate([part[k] for part in parts]) for k in parts[0]}

        return finish
