"""The optimisation itself: one model, its optimiser and schedule, on however many processes."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import Mixup
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DistributedSampler

from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.tracing import model_output
from attnscope.errors import ModelError
from attnscope.models.loaded import Loaded
from attnscope.schema.train_config import TrainConfig
from attnscope.training import fast_paths
from attnscope.training.batches import Loader, PixelBatches
from attnscope.training.objectives import Objective


class Diverged(ModelError):
    def __str__(self) -> str:
        return f"{self.args[0]} Lower --lr."


class Learner:
    """It keeps no setting for the whole process, so it can run before or after any other trainer."""

    def __init__(
        self,
        device: torch.device,
        model: nn.Module,
        optimiser: str,
        config: TrainConfig,
        batches: PixelBatches,
        objective: Objective,
        teacher: Loaded | None,
    ) -> None:
        self.device, self.model, self.config, self.teacher = device, model, config, teacher
        self.objective = objective
        self._preprocess = batches.images.preprocess
        self._rank, world = ranks.place()
        rows: Any = range(len(batches.manifest))
        self._sampler: DistributedSampler[Any] = DistributedSampler(rows, world, self._rank)
        # Whole batches only, and even ones: batch norm needs two images, and MixUp pairs them.
        self._batch = max(min(config.batch_size // world, len(self._sampler)) // 2 * 2, 2)
        self.steps = max(len(self._sampler) // self._batch, 1)
        self._loader = Loader(batches, self._batch, device)
        if teacher:
            teacher.model.to(device).eval()
            if two_heads := getattr(model, "set_distilled_training", None):
                two_heads(True)
        self._mix = Mixup(0.2, 1.0, prob=0.5, label_smoothing=0, num_classes=self._batch)
        self._layout = fast_paths.layout(model, config.size, device)
        fusing: dict[str, Any] = {"fused": True} if optimiser == "adamw" and device.type in ("cpu", "cuda") else {}
        self.optimiser = create_optimizer_v2(model.to(device), optimiser, config.lr, config.weight_decay, **fusing)
        total = config.epochs * self.steps
        self._schedule = CosineLRScheduler(self.optimiser, total + 1, warmup_t=math.ceil(config.warmup * total))
        self._wrapped = nn.parallel.DistributedDataParallel(model) if ranks.are_joined() else model
        self._low = fast_paths.low_precision(model, device)
        self._scaler = torch.amp.GradScaler(enabled=self._low == torch.float16)

    def _taught(self, images: Tensor) -> Tensor:
        """The teacher's classes, for images brought to its own size and normalisation."""
        assert self.teacher is not None
        ours, theirs = self._preprocess, self.teacher.preprocess
        mean, std, to_mean, to_std = (
            images.new_tensor(x)[:, None, None] for x in (ours.mean, ours.std, theirs.mean, theirs.std)
        )
        pixels = F.interpolate(images * std + mean, theirs.size, mode="bilinear", antialias=True)
        with torch.no_grad():
            return model_output.tensors(self.teacher.model((pixels - to_mean) / to_std))[0].argmax(1)

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        targets = self.objective.targets(labels)
        if self.config.augment == "heavy" and len(images) == self._batch:
            # Each image is its own class to the mixer, which so tells how much of each it took, for any task.
            images, shares = self._mix(images, torch.arange(len(images), device=images.device))
            targets = shares @ self.objective.as_rows(targets)
        output = self._wrapped(images)
        own, distilled = output if isinstance(output, tuple) else (output, output)
        loss = self.objective.loss(own, targets)
        return (loss + F.cross_entropy(distilled, self._taught(images))) / 2 if self.teacher else loss

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss."""
        self.optimiser.zero_grad()
        with fast_paths.autocast(self.device, self._low):
            loss = self._loss(images.contiguous(memory_format=self._layout), labels)
        self._scaler.scale(loss).backward()
        if self.config.clip:
            self._scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss.detach()

    def epoch(self, number: int, tick: Callable[[int], None]) -> dict[str, float]:
        """Seeded by its number, so that a resumed run goes on exactly as an unbroken one would."""
        seed = self.config.seed * 100_003 + number
        guard.set_seed(own := seed % 2**31 + self._rank, self.device)
        self._sampler.set_epoch(seed)
        whole = len(self._sampler) >= self._batch
        order = self.objective.epoch_rows(seed)
        loader = self._loader(BatchSampler([order[n] for n in self._sampler], self._batch, drop_last=whole), own)
        total = torch.zeros((), device=self.device)
        self._wrapped.train()
        for step, batch in enumerate(loader, 1):
            self._schedule.step((number - 1) * self.steps + step)
            total += self._step(*batch)
            # Reading the loss makes a GPU wait, so not at every step.
            if (step % 10 == 0 or step == self.steps) and not all(ranks.gathered(bool(total.isfinite()))):
                raise Diverged(f"The loss became NaN or infinite in epoch {number}, by step {step}.")
            tick(1)
        return {"objective": float(total) / self.steps, "lr": self.optimiser.param_groups[-1]["lr"]}
