"""Fitting the trials into the time: which are tried, at what size, and for how many epochs."""

import math
import time
from dataclasses import dataclass, field, replace
from itertools import takewhile

import torch

from attnscope.engine.tracing import model_output
from attnscope.errors import InputError, ModelError, first_line
from attnscope.improving.candidates import Candidate
from attnscope.schema.improvement import Trial, TrialState
from attnscope.schema.train_config import TrainConfig
from attnscope.training import fast_paths, recipes

ROUNDS = (0.25, 0.5, 1.0)
"""The share of its epochs that a trial has had after each."""
TIMED_IMAGES = 16
OVERHEAD, SECONDS_PER_RECORD = 1.25, 0.2
"""What augmentation and the optimiser add to a pass, and what recording adds to an epoch."""
FEWEST_EPOCHS = 5
ONE_TRIAL = 0.45
"""The share of the time up to which a trial gets larger images or a larger model."""


def survivors(trials: int) -> tuple[int, ...]:
    """How many take part in each round."""
    return trials, min(max(math.ceil(trials / 2), 2), trials), min(2, trials)


@dataclass
class Costs:
    """Timed on noise, on the device that will train."""

    device: torch.device
    training_images: int
    scored_images: int
    _known: dict[tuple[object, ...], float] = field(default_factory=dict)

    def _seconds_per_image(self, config: TrainConfig) -> float:
        """Weights are downloaded here, so that no time is kept for a trial that cannot have them."""
        model = recipes.build(recipes.recipe_for(config.model, False).arch, config, 2)[0].to(self.device)
        count = TIMED_IMAGES if self.device.type == "cpu" else config.batch_size
        images, times = torch.randn(count, 3, config.size, config.size, device=self.device), []
        images = images.contiguous(memory_format=fast_paths.layout(model, config.size, self.device))
        for _ in range(2):
            started = time.monotonic()
            with fast_paths.autocast(self.device, fast_paths.low_precision(model, self.device)):
                total = model_output.tensors(model(images))[0].sum()
            total.backward()
            total.item()  # which waits for a GPU
            times.append(time.monotonic() - started)
        return min(times) / count

    def of_epoch(self, config: TrainConfig) -> float:
        """In seconds."""
        if (key := (config.model, config.size, config.conv_stem, config.pretrained, config.mimetic)) not in self._known:
            self._known[key] = self._seconds_per_image(config)
        images = self.training_images + self.scored_images / 3 + 2 * config.probes
        return OVERHEAD * self._known[key] * images + SECONDS_PER_RECORD


def _fewest_epochs(config: TrainConfig) -> int:
    """With fewer, a trial says too little of its remedy."""
    return min(config.epochs, FEWEST_EPOCHS if config.pretrained else max(FEWEST_EPOCHS, 2 * config.epochs // 3))


def _longest_race(seconds: list[float]) -> float:
    """If the dearest trials survive. `seconds` are those of each whole trial."""
    dearest, shares = sorted(seconds, reverse=True), zip((0, *ROUNDS), ROUNDS, survivors(len(seconds)), strict=False)
    return sum((after - before) * sum(dearest[:count]) for before, after, count in shares)


def _epochs(configs: list[TrainConfig], costs: Costs, seconds: float) -> list[int]:
    """The most that each can have. The dearest trial gives way first."""
    epochs, each = [config.epochs for config in configs], list(map(costs.of_epoch, configs))
    while _longest_race(whole := [count * cost for count, cost in zip(epochs, each, strict=True)]) > seconds:
        epochs[whole.index(max(whole))] -= 1
    return epochs


def _fit(configs: list[TrainConfig], costs: Costs, seconds: float) -> bool:
    return all(n >= _fewest_epochs(x) for n, x in zip(_epochs(configs, costs, seconds), configs, strict=True))


def _choice(candidate: Candidate, others: list[TrainConfig], costs: Costs, seconds: float) -> TrainConfig | None:
    """The dearest that fits beside the `others`."""
    first, *dearer = candidate.choices
    if not _fit([*others, first], costs, seconds):
        return None
    fitting = takewhile(lambda x: _fit([x], costs, ONE_TRIAL * seconds) and _fit([*others, x], costs, seconds), dearer)
    return [first, *fitting][-1]


def _cheapest(trials: list[Trial], costs: Costs, seconds: float) -> list[Trial]:
    """Where none fits, one is still tried for the epochs that there is time for."""
    cheapest = sorted(trials, key=lambda trial: costs.of_epoch(trial.config))[:1]
    if cheapest and (each := costs.of_epoch(cheapest[0].config)) > seconds:
        raise InputError(
            f"On this machine one epoch of the cheapest trial takes about {each:,.0f} seconds. "
            f"Give --minutes {math.ceil(4 * FEWEST_EPOCHS * each / 60)} or more."
        )
    return cheapest


def plan(candidates: list[Candidate], costs: Costs, seconds: float) -> list[Trial]:
    """Candidates are taken in their order, each if it leaves the earlier ones enough epochs."""
    trials, chosen = list[Trial](), list[Trial]()
    for candidate in candidates:
        trials.append(trial := Trial(candidate.name, candidate.choices[0], state=TrialState.SKIPPED))
        try:
            if config := _choice(candidate, [x.config for x in chosen], costs, seconds):
                trial.config = config
                chosen.append(trial)
        except (ModelError, RuntimeError, AssertionError) as error:  # Not every model takes every size.
            trial.state, trial.note = TrialState.FAILED, first_line(error)
    chosen = chosen or _cheapest([trial for trial in trials if not trial.note], costs, seconds)
    for trial, epochs in zip(chosen, _epochs([x.config for x in chosen], costs, seconds), strict=True):
        trial.config, trial.state = replace(trial.config, epochs=epochs), TrialState.RUNNING
    return trials
