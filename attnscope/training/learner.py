"""The optimisation itself: one model, its optimiser and schedule, on however many processes."""

import math
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from timm.data import Mixup
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler

from attnscope.errors import ModelError
from attnscope.loading.loaded import Loaded
from attnscope.training.data import Data
from attnscope.training.recipes import Recipe


def start_accelerator() -> Accelerator:
    if torch.cuda.is_available():
        return Accelerator(mixed_precision="bf16" if torch.cuda.is_bf16_supported(False) else "fp16")
    return Accelerator(cpu=not torch.backends.mps.is_available())


class Learner:
    def __init__(
        self,
        accelerator: Accelerator,
        model: nn.Module,
        recipe: Recipe,
        data: Data,
        epochs: int,
        teacher: Loaded | None,
    ) -> None:
        self.accelerator, self.model, self.recipe, self.data, self.teacher = (accelerator, model, recipe, data, teacher)
        device, world = accelerator.device, accelerator.num_processes
        workers = 0 if device.type == "cpu" else min(max((os.cpu_count() or 1) // world - 1, 0), 8)
        self._loading: dict[str, Any] = {"num_workers": workers, "pin_memory": device.type == "cuda"}
        self._sampler: DistributedSampler[Any] = DistributedSampler(data.train, world, accelerator.process_index)
        # Whole batches only, and even ones: batch norm needs two images, and MixUp pairs them.
        self._batch = max(min(recipe.batch_size // world, len(self._sampler)) // 2 * 2, 2)
        self.steps = max(len(self._sampler) // self._batch, 1)
        if teacher:
            teacher.model.to(device).eval()
            if two_heads := getattr(model, "set_distilled_training", None):
                two_heads(True)
        self._mix = Mixup(0.2, 1.0, prob=0.5, label_smoothing=0, num_classes=len(data.classes))
        optimiser = create_optimizer_v2(model.to(device), recipe.optimiser, recipe.lr, recipe.weight_decay)
        total = epochs * self.steps
        self._schedule = CosineLRScheduler(optimiser, total + 1, warmup_t=math.ceil(recipe.warmup * total))
        self._wrapped, self.optimiser = accelerator.prepare(model, optimiser)

    def _taught(self, images: Tensor) -> Tensor:
        """The teacher's classes, for images brought to its own size and normalisation."""
        assert self.teacher is not None
        ours, theirs = self.data.train.preprocess, self.teacher.preprocess
        mean, std, to_mean, to_std = (
            images.new_tensor(x)[:, None, None] for x in (ours.mean, ours.std, theirs.mean, theirs.std)
        )
        pixels = F.interpolate(images * std + mean, theirs.size, mode="bilinear", antialias=True)
        with torch.no_grad(), self.accelerator.autocast():
            return self.teacher.model((pixels - to_mean) / to_std).argmax(1)

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.data.train.augment == "heavy" and len(images) % 2 == 0:
            images, labels = self._mix(images, labels)
        output = self._wrapped(images)
        own, distilled = output if isinstance(output, tuple) else (output, output)
        loss = F.cross_entropy(own, labels, label_smoothing=self.recipe.smoothing)
        return (loss + F.cross_entropy(distilled, self._taught(images))) / 2 if self.teacher else loss

    def epoch(self, number: int, seed: int, tick: Callable[[int], None]) -> dict[str, float]:
        """Seeded by its number, so that a resumed run goes on exactly as an unbroken one would."""
        set_seed((seed * 100_003 + number) % 2**31, device_specific=True)
        self._sampler.set_epoch(seed * 100_003 + number)
        whole = len(self._sampler) >= self._batch
        loader = DataLoader(self.data.train, self._batch, sampler=self._sampler, drop_last=whole, **self._loading)
        total = torch.zeros((), device=self.accelerator.device)
        self._wrapped.train()
        for step, batch in enumerate(loader, 1):
            self._schedule.step((number - 1) * self.steps + step)
            loss = self._loss(*(x.to(total.device, non_blocking=True) for x in batch))
            self.accelerator.backward(loss)
            if self.recipe.clip:
                self.accelerator.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach()
            # Reading the loss makes a GPU wait, so not at every step.
            if (step % 10 == 0 or step == self.steps) and not self.accelerator.reduce(total).isfinite():
                raise ModelError(f"The loss became NaN or infinite in epoch {number}, by step {step}. Lower --lr.")
            tick(1)
        return {"objective": float(total) / self.steps, "lr": self.optimiser.param_groups[-1]["lr"]}

    def held_out_logits(self) -> Tensor:
        self.model.eval()
        with torch.no_grad():
            loader = DataLoader(self.data.val, self.recipe.batch_size, **self._loading)
            return torch.cat([self.model(images.to(self.accelerator.device)).float().cpu() for images, _ in loader])
