"""A model made ready to turn batches of images into arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from attnscope.engine import fast, methods
from attnscope.engine.forward import Pass
from attnscope.engine.guard import placement
from attnscope.engine.plan import plan_for
from attnscope.engine.reduce import Weights
from attnscope.errors import InputError, ModelError
from attnscope.records import HEAD_METRICS, Arrays

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
# A processor is fastest while a batch's activations stay in its cache.
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 8 * 224 * 224, 128 * 224 * 224
FAST_FROM_IMAGES, FAST_FROM_PARAMETERS = 24, 1_000_000
MAX_ATTENTION_BYTES = 1 << 30


class Engine:
    """Use it inside `guard.borrowed(model)`."""

    def __init__(
        self,
        model: nn.Module,
        shape: tuple[int, ...],
        asked: Sequence[str] | None = None,
        full_attention: bool = False,
        precision: str = "float32",
        batch_size: int | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision '{precision}'. Choose from {', '.join(PRECISIONS)}.")
        self.model, self.shape, self.plan = model, shape, plan_for(model, shape)
        self.device, self.dtype = placement(model)
        self.methods, notes = methods.choose(self.plan, asked)
        self.notes = self.plan.notes() + notes
        self.full_attention, self.precision = full_attention, precision
        pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        if self.device.type == "cpu" and not self.plan.sites:
            pixels //= 2  # A CNN's first layers are large.
        self.batch_size = batch_size or min(max(pixels // (shape[1] * shape[2]), 1), 128)
        shared = {
            layout: Weights(layout, self.plan.has_class_token, self.device) for layout in set(self.plan.layers.values())
        }
        self._weights = [shared[site.layout] if site.layout else None for site in self.plan.sites]
        self._fast: AbstractContextManager[object] = nullcontext()
        if self.bytes_per_image() > MAX_ATTENTION_BYTES:
            raise ModelError(
                f"Full attention would take {self.bytes_per_image() / 2**30:.1f} GiB for each image, past the "
                "limit of 1 GiB. Capture without it, or at a smaller size."
            )

    @property
    def is_fast(self) -> bool:
        return isinstance(self._fast, fast.Fast)

    def bytes_per_image(self) -> int:
        per_head = [
            (layout, len(HEAD_METRICS) + layout.keys.count * (1 + self.full_attention * layout.queries.count))
            for layout in self.plan.layers.values()
        ]
        return 4 * (self.plan.classes + sum(layout.groups.order.shape[1] * values for layout, values in per_head))

    def speed_up(self, sample: Tensor, images: int) -> None:
        """Take the fast path if it will pay for `images` images and gives the plain path's result on `sample`."""
        is_large = sum(parameter.numel() for parameter in self.model.parameters()) >= FAST_FROM_PARAMETERS
        is_suited = self.device.type == "cpu" and self.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        if not (is_large and is_suited and images >= FAST_FROM_IMAGES):
            return
        own = [name for name in self.methods if methods.METHODS[name].needs]
        precision, self.precision = self.precision, "float32"
        try:
            self._fast = survey = fast.Survey()
            plain = self._once(sample, None, own, False)
            self._fast = fast.Fast(survey)
            quick = self._once(sample, plain.get("targets"), own, False)
            agrees = all(
                (quick[name] - x).abs().max() <= (1e-4 if name == "logits" else 1e-3) * x.abs().max()
                for name, x in plain.items()
            )
        except Exception:  # Whatever the model does that the fast path cannot, the plain path still can.
            agrees = False
        self.precision, self._fast = precision, self._fast if agrees else nullcontext()

    def _once(self, images: Tensor, targets: Tensor | None, names: Sequence[str], layers: bool) -> dict[str, Tensor]:
        needs = {need for name in names for need in methods.METHODS[name].needs}
        if layers:
            needs |= {"metrics", "full"} if self.full_attention else {"metrics"}
        # A copy, because some models write to their input, and tensors from inference_mode cannot join a graph.
        images = images.to(self.device, self.dtype, non_blocking=True, copy=True)
        low = PRECISIONS[self.precision]
        with self._fast, torch.autocast(self.device.type, low, enabled=low is not None):
            done = Pass(self.model, self.plan, self._weights, needs).run(images, targets)
        found = {f"maps/{name}": methods.METHODS[name].compute(done).detach() for name in names} | done.arrays
        if self.plan.logits is not None:
            found |= {"logits": done.logits, "targets": done.targets}
        return found

    def start(
        self, images: Tensor, targets: Tensor | None = None, names: Sequence[str] | None = None, layers: bool = True
    ) -> Callable[[], Arrays]:
        """Queue the work for `images`. What is returned waits for it, so a GPU need not idle meanwhile."""
        parts: list[dict[str, Tensor]] = []
        position = 0
        while position < len(images):
            batch = slice(position, position + self.batch_size)
            try:
                chosen = None if targets is None else targets[batch]
                found = self._once(images[batch], chosen, self.methods if names is None else names, layers)
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise ModelError(f"{self.device} has too little memory for even one image.") from error
                self.batch_size = max(min(self.batch_size, len(images)) // 2, 1)
                continue
            parts.append({name: x.to("cpu", non_blocking=x.is_cuda) for name, x in found.items()})
            position = batch.stop
        copied = torch.cuda.current_stream(self.device).record_event() if self.device.type == "cuda" else None

        def finish() -> Arrays:
            if copied:
                copied.synchronize()
            return {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}

        return finish
