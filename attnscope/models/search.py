"""Working out how a model's training read its images, from how well the model fits them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from attnscope.engine import guard
from attnscope.engine.inputs.source import Source
from attnscope.errors import InputError
from attnscope.models import candidates
from attnscope.models.candidates import Change, Traits
from attnscope.models.loaded import Loaded
from attnscope.models.published import built_for
from attnscope.models.readings import GLANCE, IMAGES, Examples, Fits, FitsInBatches, evidence_in
from attnscope.progress import counting
from attnscope.schema.manifest import HELD_OUT, Manifest
from attnscope.schema.preprocess import SETTINGS, Preprocess
from attnscope.schema.run_info import Choice, Rival, SettingSource
from attnscope.tasks.task import Answers

ROUNDS = ((12, 4, 0.3), (32, 2, 0.12), (IMAGES, 1, 0.0))
"""A race among readings: each round's images, how many challengers go on, and how far behind the best they may be."""
MOST_SWEEPS = 3
NORM_IMAGES = 24
INFORMED, MEMORISED = 0.9, 0.5
"""The loss, over a blind guess's, below which a model knows something of the labels, and knows them well."""
CLOSE = 0.08
"""A reading whose cost is within this of the best one's is not ruled out."""
NORMS_WEIGHT, LEAVING_PROCESSOR = 0.6, 0.1
NORMS_AGREE, NORMS_FROZEN = 0.3, 0.6
"""Distances from the batch norms' statistics: of the right reading, and of norms that were never trained on it."""
ODD_CROP = 0.8
"""Few scripts keep less, and a search that ends there has often made up for a wrong size."""
LAGGING = 0.5
"""The loss with each batch's own statistics, over that with the stored ones, below which those lag behind training."""
BY_LOSS = Choice(SettingSource.EVIDENCE, "the best fit to the labelled images")
BY_NORMS = Choice(SettingSource.EVIDENCE, "closest to the batch norms' stored statistics")
CORE = ("size", "resize", "normalisation")
"""With these stated, the input counts as known."""


@dataclass(frozen=True)
class Outcome:
    preprocess: Preprocess
    choices: dict[str, Choice]
    keeps_processor: bool
    is_confirmed: bool
    rivals: tuple[Rival, ...] = ()

    @classmethod
    def of(cls, reading: Loaded, is_confirmed: bool, rivals: Iterable[Rival] = ()) -> "Outcome":
        return cls(reading.preprocess, reading.choices, reading.processor is not None, is_confirmed, tuple(rivals))

    def applied_to(self, loaded: Loaded) -> Loaded:
        processor = loaded.processor if self.keeps_processor else None
        return replace(loaded, preprocess=self.preprocess, choices=self.choices, processor=processor)


class _Search:
    def __init__(
        self, loaded: Loaded, fits: Fits, traits: Traits, open_settings: set[str], tick: Callable[[int], None]
    ) -> None:
        self.start = self.best = loaded
        self.fits, self.examples, self.open, self._tick = fits, fits.examples, open_settings, tick
        self.stored = fits
        """With the batch norms' stored statistics, as the run is scored. `fits` may come to use others."""
        self.traits = traits
        self.has_trained_norms = False
        """Whether the batch norms' statistics are of these images."""
        self.by_norms: set[str] = set()
        self.raced: dict[Preprocess, tuple[Loaded, int]] = {}
        """Each reading that was tried, with the most images that it was tried on."""

    def _readings(self, changes: Iterable[Change]) -> list[Loaded]:
        """Those that differ from the best, and only in open settings."""
        readings = {}
        for change in changes:
            with suppress(InputError):  # such as the crop of a tiny image
                reading = self.best.trying(**change)
                readings[reading.preprocess] = reading
        differences = ((x, set(read.differences(self.best.preprocess))) for read, x in readings.items())
        return [reading for reading, names in differences if names and names <= self.open]

    def cost(self, reading: Loaded, count: int) -> float:
        """Lower for a likelier reading: by the loss, by the first third of the batch norms, and by how common it is."""
        self._tick(1)
        self.raced[reading.preprocess] = reading, max(count, self.raced.get(reading.preprocess, (0, 0))[1])
        cost = self.fits.misfit(reading, max(count, min(2 * len(set(self.examples.manifest.target_names)), 32)))
        if self.has_trained_norms and count > ROUNDS[0][0] and cost < np.inf:
            distance = self.fits.norm_distance(reading, count, max(len(self.fits.norms) // 3, 1))
            cost += NORMS_WEIGHT * np.log(min(distance, 10) + 0.01)
        cost += LEAVING_PROCESSOR if self.start.processor and not reading.processor else 0
        return cost + candidates.rarity(reading.preprocess, self.start.preprocess, self.traits)

    def race(self, changes: Iterable[Change]) -> bool:
        """Take the likeliest reading, and say whether that is a new one."""
        left = self._readings(changes)
        for count, kept, slack in ROUNDS:
            costs = {x.preprocess: self.cost(x, count) for x in left}
            limit = min(self.cost(self.best, count) + slack, 1e9) if left else 0
            left = sorted((x for x in left if costs[x.preprocess] < limit), key=lambda x: costs[x.preprocess])[:kept]
        self.best = left[0] if left else self.best
        return bool(left)

    def take_exact_statistics(self, training: Manifest) -> None:
        """In place of the examples' own mean and deviation, where those won."""
        if "normalisation" in self.best.preprocess.differences(self.start.preprocess) and not candidates.is_listed(
            self.best.preprocess
        ):
            del self.raced[self.best.preprocess]
            options = [
                self.best.trying(**change) for change in candidates.exact_statistics(self.best.preprocess, training)
            ]
            self.best = min(options, key=lambda reading: self.cost(reading, IMAGES))

    def colours(self, with_rare: bool) -> list[Change]:
        """Every open choice of levels, channels and normalisation."""
        read, found = self.best.preprocess, []
        levels = list(candidates.levels(read, self.examples, self.traits)) if "levels" in self.open else []
        channels = list(candidates.channels(read, self.traits)) if with_rare and "channels" in self.open else []
        for first, second in product([{}, *levels], channels or [{}]):
            options = candidates.normalisations(replace(read, **first, **second), self.examples, with_rare)
            found += [first | second | third for third in ([{}, *options] if "normalisation" in self.open else [{}])]
        return found

    def nearest_to_norms(
        self, changes: Iterable[Change], layers: int | None, count: int = NORM_IMAGES
    ) -> list[tuple[float, Loaded]]:
        readings = [self.best, *self._readings(changes)]
        # The first layer's statistics hardly depend on the size, so small images do.
        small = (
            {"size": (64, 64)}
            if layers == 1 and min(self.best.preprocess.size) > 64 and not built_for(self.best.model)
            else {}
        )
        return sorted(
            ((self.fits.norm_distance(x.trying(**small), count, layers), x) for x in readings), key=lambda x: x[0]
        )

    def _take_by_norms(self, reading: Loaded) -> None:
        self.by_norms |= set(reading.preprocess.differences(self.best.preprocess))
        self.best = reading

    def follow_norms(self, changes: Iterable[Change], layers: int | None) -> None:
        """Take the reading that is nearest to the batch norms' statistics, if it clearly is."""

        def nearer(share: float, changes: Iterable[Change], count: int) -> list[tuple[float, Loaded]]:
            ranked = self.nearest_to_norms(changes, layers, count)
            now = next(distance for distance, reading in ranked if reading is self.best)
            return [(distance, reading) for distance, reading in ranked if distance < share * now]

        hopeful = [vars(reading.preprocess) for _, reading in nearer(0.9, changes, GLANCE)]
        if hopeful and (ranked := nearer(0.6, hopeful, NORM_IMAGES)) and ranked[0][0] < 0.5:
            self._take_by_norms(ranked[0][1])

    def race_colours(self) -> bool:
        if self.has_trained_norms:  # which rule most of them out at the cost of one layer
            ranked = self.nearest_to_norms(self.colours(with_rare=True), 1)
            return self.race(vars(x.preprocess) for distance, x in ranked[:6] if distance < ranked[0][0] + 0.25)
        changed = self.race(candidates.levels(self.best.preprocess, self.examples, self.traits))
        changed |= self.race(candidates.normalisations(self.best.preprocess, self.examples, with_rare=True))
        return self.race(candidates.channels(self.best.preprocess, self.traits)) or changed

    def is_informed(self, limit: float = INFORMED) -> bool:
        losses = self.fits.losses(self.best, 32)
        return losses is not None and float(losses.mean()) < limit

    def without_labels(self, trusts_norms: bool) -> None:
        self.best, self.by_norms = self.start, set()
        if trusts_norms and self.fits.norms:
            self.follow_norms(self.colours(with_rare=False), 1)
            uncropped = {"crop": 1.0} if "crop" in self.open else {}
            self.follow_norms((change | uncropped for change in candidates.coarse_sizes(self.traits)), None)

    def with_labels(self, in_batches: Fits) -> None:
        if self.fits.norms:
            usual = self.nearest_to_norms(self.colours(with_rare=False), 1)[0]
            rare = self.nearest_to_norms(self.colours(with_rare=True), 1)[0]
            # The images' own statistics come near to any batch norm's, so they must come nearer.
            self.has_trained_norms = usual[0] < 1.25 * NORMS_FROZEN or rare[0] < NORMS_AGREE
            if self.has_trained_norms:
                self._take_by_norms(rare[1] if rare[0] < 0.5 * usual[0] else usual[1])
        self.sweep()
        stored, own = (fits.losses(self.best, 32) for fits in (self.fits, in_batches if self.fits.norms else self.fits))
        if stored is not None and own is not None and own.mean() < LAGGING * stored.mean():
            self.fits, self.raced, self.has_trained_norms = in_batches, {}, True
            self.sweep()

    def sweep(self) -> None:
        """From coarse to fine, and again while anything changes."""
        traits = self.traits
        self.race({"squash": squash, "crop": 1.0} for squash in (True, False) if not traits.is_square)
        for sweep in range(MOST_SWEEPS):
            is_unsettled = sweep == 0 or not self.is_informed() or self.best.preprocess.crop < ODD_CROP
            changed = [is_unsettled and self.race(candidates.coarse_sizes(traits))]
            changed.append(self.race_colours())
            if not any(changed) and not self.is_informed() and sweep:
                return
            changed.append(self.race(candidates.file_options(traits)))
            changed.append(self.race(candidates.nearby_sizes(self.best.preprocess)))
            changed.append(self.race(candidates.framings(self.best.preprocess, traits)))
            changed.append(self.race(candidates.crops_at_the_same_scale(self.best.preprocess)))
            changed.append(self.race(candidates.oblong_sizes(self.best.preprocess, traits)))
            changed.append(self.race(candidates.filters()))
            if not any(changed[1 if sweep else 2 :]) or sweep == MOST_SWEEPS - 1:
                while self.is_informed(MEMORISED) and self.race(candidates.exact_sizes(self.best.preprocess)):
                    self.race(candidates.filters())
                return

    def margins(self) -> list[tuple[float, Loaded]]:
        """Each other reading, with how much higher its cost is, the closest first. One that gives the same is none."""
        found = []
        for reading, count in list(self.raced.values()):
            ours, theirs = self.fits.logits(self.best, count), self.fits.logits(reading, count)
            if ours is not None and theirs is not None and not np.allclose(ours, theirs, atol=1e-4):
                # One that lost an early round did so by more than the images' noise.
                margin = self.cost(reading, count) - self.cost(self.best, count)
                found.append((margin if count > ROUNDS[0][0] * 2 else max(margin, CLOSE), reading))
        return sorted(found, key=lambda pair: pair[0])


def _flags(reading: Loaded, beside: Loaded) -> str:
    return " ".join(map(reading.preprocess.as_flags, reading.preprocess.differences(beside.preprocess)))


def _with_choices(search: _Search, margins: list[tuple[float, Loaded]], is_informed: bool) -> Loaded:
    best, choices = search.best, dict(search.start.choices)
    for name in search.open:
        others = [(margin, x) for margin, x in margins if name in x.preprocess.differences(best.preprocess)]
        if is_informed and others:
            margin, nearest = others[0]
            choices[name] = replace(BY_LOSS, rival=_flags(nearest, best) if margin < CLOSE else "")
        elif name in search.by_norms:
            choices[name] = BY_NORMS
    return replace(best, choices=search.start.choices if best.processor else choices)


def _is_confirmed(search: _Search, margins: list[tuple[float, Loaded]], is_informed: bool) -> bool:
    """Whether the best reading is the right one, and not just the least wrong of those that were tried."""
    best = search.best
    losses = search.fits.losses(best, IMAGES)
    has_learned = is_informed and losses is not None and losses.mean() < 0.6
    if best.has_guessed_head:
        return False
    if best.processor or not search.open & set(CORE):
        return True
    if "crop" in search.open and best.preprocess.crop < ODD_CROP:
        return False
    if search.fits is not search.stored and "normalisation" in search.open:
        return False  # A batch's own statistics hide the normalisation, and the stored ones may be pretraining's.
    distance = search.fits.norm_distance(best, 32)
    if distance < NORMS_FROZEN:
        return distance < NORMS_AGREE * (1 if has_learned else 2 / 3)
    kinds = set(CORE) if search.fits.norms else {"normalisation"}
    others = (
        margin
        for margin, x in margins
        if kinds & set(x.preprocess.differences(best.preprocess)) and not _is_akin(x, best)
    )
    return bool(has_learned and min(others, default=np.inf) >= CLOSE)


def _is_akin(first: Loaded, second: Loaded) -> bool:
    """Whether two readings differ only in normalisations that are nearly the same."""
    ours, theirs = first.preprocess, second.preprocess
    is_close = np.allclose(ours.mean, theirs.mean, atol=0.1) and np.allclose(ours.std, theirs.std, rtol=0.25)
    return ours.differences(theirs) == ["normalisation"] and bool(is_close)


def _score(fits: Fits, reading: Loaded, like: Fits) -> float:
    logits, trained = fits.logits(reading, len(fits.examples)), like.logits(reading, IMAGES)
    assert logits is not None and trained is not None
    task = like.task(trained)
    labels = task.labels(fits.examples.manifest.targets)
    known = task.is_labelled(labels)
    return (
        task.score(Answers(labels[known], task.per_image(logits, labels)["predicted"][known])).mean
        if known.any()
        else 0.0
    )


def _rivals(search: _Search, margins: list[tuple[float, Loaded]], manifest: Manifest, task: str | None) -> list[Rival]:
    """How the scores would move under the two closest readings that the loss does not rule out."""
    rows = manifest.rows_by_split()
    close = [reading for margin, reading in margins[:2] if margin < CLOSE]
    held_out = next((rows[split] for split in HELD_OUT if split in rows), None)
    if not close or not held_out or "train" not in rows:
        return []
    if not len(examples := Examples(manifest.take(held_out), search.best.preprocess, 128)):
        return []
    sides = (search.stored, Fits(search.best, examples, list(dict.fromkeys(manifest.targets)), task))
    base = [_score(fits, search.best, search.stored) for fits in sides]
    shifts = ([_score(fits, x, search.stored) - own for fits, own in zip(sides, base, strict=True)] for x in close)
    return [Rival(_flags(reading, search.best), *shift) for reading, shift in zip(close, shifts, strict=True)]


def settle(loaded: Loaded, images: Source, task: str | None, trusts_norms: bool, progress: bool) -> Outcome:
    """The reading of `images` that the model fits best, in every setting that is not stated.

    With no labels, the batch norms' statistics decide only if `trusts_norms`: for a model in memory they are often
    those of other images.
    """
    # A processor that is saved with a model is often not what its training used.
    open_settings = {
        name
        for name in SETTINGS
        if not (choice := loaded.choices.get(name))
        or not choice.is_certain
        or (loaded.processor and choice.source == SettingSource.STATED)
    }
    open_settings -= {"size"} if built_for(loaded.model) else set()
    is_known = not open_settings & set(CORE) or loaded.is_published or not images.is_files
    is_known &= not loaded.has_guessed_head
    targets = list(dict.fromkeys(images.manifest.targets))
    has_labels = len(set(targets) - {None}) > 1
    if not open_settings or loaded.is_published or not images.is_files or not (has_labels or trusts_norms):
        return Outcome.of(loaded, is_known)
    examples = Examples(evidence_in(images.manifest), loaded.preprocess, IMAGES if has_labels else NORM_IMAGES)
    if not len(examples) or not open_settings - (traits := Traits.of(examples)).idle_settings():
        return Outcome.of(loaded, is_known)
    with guard.borrowed(loaded.model), counting("Working out the preprocessing", None, progress) as tick:
        fits = Fits(loaded, examples, targets if has_labels else [], task)
        search = _Search(loaded, fits, traits, open_settings, tick)
        if search.fits.losses(loaded, ROUNDS[0][0]) is not None:
            search.with_labels(FitsInBatches(loaded, examples, targets, task))
            search.take_exact_statistics(evidence_in(images.manifest))
        if not (is_informed := search.is_informed()):
            search.without_labels(trusts_norms)
        margins = search.margins() if is_informed else []
        is_confirmed = (
            has_labels and "train" in images.manifest.rows_by_split() and _is_confirmed(search, margins, is_informed)
        )
        rivals = _rivals(search, margins, images.manifest, task)
    return Outcome.of(_with_choices(search, margins, is_informed), is_confirmed, rivals)
