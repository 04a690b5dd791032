"""`train`: a recipe on a folder, recorded, checkpointed and resumable."""

import atexit
import os
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from attnscope.engine import guard, ranks
from attnscope.engine.sources import from_entries
from attnscope.errors import InputError, ModelError, RunError
from attnscope.images.preprocess import IMAGENET, Preprocess
from attnscope.loading import files as checkpoints
from attnscope.loading.loaded import Loaded, published
from attnscope.loading.models import load_model
from attnscope.metrics.outputs import balanced_accuracy, log_probabilities
from attnscope.progress import console, counting
from attnscope.store import files, writer
from attnscope.store.folder import Folder, default_place
from attnscope.store.reader import Run
from attnscope.training import data as datasets
from attnscope.training import latency, recipes
from attnscope.training.learner import Learner
from attnscope.training.recorder import PROBES, Recorder


def _check(recipe: recipes.Recipe, epochs: int, augment: str) -> None:
    if augment not in datasets.AUGMENTATIONS:
        raise InputError(f"There is no augmentation '{augment}'. Choose from {', '.join(datasets.AUGMENTATIONS)}.")
    if epochs < 1 or recipe.batch_size < 2 or not recipe.lr > 0 or not min(recipe.weight_decay, recipe.clip) >= 0:
        raise InputError("Training needs an epoch, batches of two, a rate above 0, and no negative decay or clip.")
    for name in ("warmup", "smoothing", "dropout", "drop_path", "attention_dropout"):
        if not 0 <= getattr(recipe, name) < 1:
            raise InputError(f"{name} is a share, from 0 to below 1, not {getattr(recipe, name)}.")


def _teacher(path: str | os.PathLike[str], classes: list[str]) -> Loaded:
    teacher = load_model(path)
    count = len(teacher.classes) or getattr(teacher.model, "num_classes", len(classes))
    if teacher.classes not in ([], classes) or count != len(classes):
        raise ModelError(f"The teacher {path} was trained on other classes than {classes}.")
    return teacher


def _peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(ImportError):  # Windows has no such count.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None


class _Keeper:
    """What the first process does after each epoch: evaluate, save and record."""

    def __init__(self, learner: Learner, recorder: Recorder, arguments: dict[str, Any], state: dict[str, Any]) -> None:
        self.learner, self.recorder, self.state = learner, recorder, state
        data = learner.data
        self._described = (learner.model, learner.recipe.arch, arguments, data.classes, data.train.preprocess)

    def after(self, epoch: int, scalars: dict[str, float], seconds: float) -> dict[str, float]:
        logits, labels = self.learner.held_out_logits().numpy(), np.array(self.learner.data.val.labels)
        correct, loss = (logits.argmax(1) == labels, -log_probabilities(logits)[np.arange(len(labels)), labels].mean())
        scalars |= {"all_val/accuracy": float(correct.mean()), "all_val/loss": float(loss)}
        score = [balanced_accuracy(correct, labels), -float(loss)]
        if score > self.state["best"] and np.isfinite(loss):
            self.state["best"] = score
            checkpoints.save(self.recorder.path / "best.pt", *self._described, epoch=epoch)
            names = np.array([os.fsencode(entry.path) for entry in self.learner.data.val.entries])
            files.write(
                Folder(self.recorder.path).held_out,
                {"logits": logits, "labels": labels, "files": names},
                {"step": epoch},
            )
        self.state |= {"epoch": epoch, "scalars": scalars, "seconds": self.state["seconds"] + seconds}
        training = self.state | {"optimiser": self.learner.optimiser.state_dict()}
        checkpoints.save(self.recorder.path / "last.pt", *self._described, epoch=epoch, training=training)
        return scalars | self.recorder.record(epoch, **scalars)


def train(
    data: str | os.PathLike[str],
    model: str,
    out: str | os.PathLike[str] | None = None,
    epochs: int = 30,
    *,
    pretrained: bool = False,
    augment: str = "basic",
    teacher: str | os.PathLike[str] | None = None,
    masks: str | os.PathLike[str] | None = None,
    seed: int = 0,
    probes: int = PROBES,
    progress: bool = False,
    arguments: dict[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Train a named recipe or any timm model on a folder. Called again after an interruption, it resumes.

    `settings` replace fields of the recipe: lr, weight_decay, batch_size, warmup, clip, smoothing, dropout,
    drop_path, attention_dropout and size. `arguments` go to timm's `create_model`.
    """
    entries, classes = datasets.find(Path(data), Path(masks) if masks else None)
    recipe = recipes.recipe_for(model, pretrained, settings)
    _check(recipe, epochs, augment)
    if unstorable := set(arguments or ()) - checkpoints.ARGUMENTS:
        raise InputError(f"A checkpoint cannot hold the arguments {sorted(unstorable)}.")
    job = asdict(recipe) | {"epochs": epochs, "augment": augment, "pretrained": pretrained, "seed": seed}
    listed = [(entry.path.name, entry.group, entry.split) for entry in entries]
    identity = writer.identity(job, listed, arguments, probes, teacher and Path(teacher).name)
    device = ranks.choose_device()
    if "LOCAL_RANK" in os.environ and not ranks.are_joined():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        ranks.join()
        atexit.register(ranks.leave)
    is_first = ranks.place()[0] == 0
    talks = progress and is_first
    place = out or default_place(f"{model}-{Path(data).stem}", lambda path: writer.is_unfinished(path, identity))
    path = Path(ranks.gathered(place)[0])
    writer.Writer.check_free(path, identity)
    if Folder(path).manifest.exists() and Run(path).state == "finished":
        raise RunError(f"{path} already holds this run, finished. Choose another folder.")

    with ExitStack() as undo:
        undo.enter_context(guard.own_randomness(device))
        torch.default_generator.manual_seed(seed)
        network, arguments = recipes.build(recipe, len(classes), pretrained, arguments or {})
        known = published(network) if pretrained else None
        preprocess = Preprocess((recipe.size, recipe.size), *((known.mean, known.std) if known else IMAGENET))
        images = datasets.load(entries, classes, replace(preprocess, squash=True), augment, talks)
        learner = Learner(device, network, recipe, images, epochs, _teacher(teacher, classes) if teacher else None)
        state: dict[str, Any] = {"epoch": 0, "best": [-1.0], "seconds": 0.0, "scalars": {}}
        if (path / "last.pt").exists():
            saved = checkpoints.read(path / "last.pt")
            network.load_state_dict(saved["state_dict"])
            learner.optimiser.load_state_dict((state := saved["training"]).pop("optimiser"))
        about = {"identity": identity, "model": model, "classes": classes, "recipe": job, "pretrained": pretrained}
        about |= {"leaks": images.leaks[:200], "leak_count": len(images.leaks), "skipped": images.skipped}
        sources = (from_entries(part.entries) for part in (images.train, images.val))
        recording: dict[str, Any] = {
            "probes": probes,
            "preprocess": images.train.preprocess,
            "planned": epochs,
            "about": about,
        }
        recorder = undo.enter_context(Recorder(network, path, *sources, quiet=not talks, **recording))
        if talks:
            console.print(
                f"{len(images.train)} training and {len(images.val)} held-out images in {len(classes)} classes."
            )
            for name, cause in images.skipped.items():
                console.print(f"Skipped {name}: {cause}")
            console.print(
                f"Watch it with: attnscope view {path}"
                + (f"  (resuming after epoch {state['epoch']})" * bool(state["epoch"]))
            )
        if is_first and state["epoch"] not in Folder(path).steps():
            recorder.record(state["epoch"], **state["scalars"])
        keeper = _Keeper(learner, recorder, arguments, state)
        with counting("Training", (epochs - state["epoch"]) * learner.steps, talks) as tick:
            for epoch in range(state["epoch"] + 1, epochs + 1):
                started = time.monotonic()
                scalars = learner.epoch(epoch, seed, tick)
                if is_first:
                    now = keeper.after(epoch, scalars, time.monotonic() - started)
                if talks:
                    console.print(
                        f"epoch {epoch}/{epochs}: accuracy {now.get('train/accuracy', np.nan):.0%} on training probes, "
                        f"{now['all_val/accuracy']:.0%} held out; held-out loss {now['all_val/loss']:.3f}"
                    )
                ranks.gathered()
        if is_first:
            peak, delay = _peak_bytes(device), latency.native(network, (3, *preprocess.size))
            recorder.close(seconds=state["seconds"], peak_bytes=peak, latency_ms=delay, device=device.type)
    ranks.gathered()
    return Run(path)
