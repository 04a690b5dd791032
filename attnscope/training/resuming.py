"""Carrying on an interrupted run of `train`, on exactly the images and the split that it began with."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from attnscope.errors import RunError, some
from attnscope.schema.manifest import Manifest, Sample, short_name
from attnscope.schema.run_info import RunIdentity, RunInfo
from attnscope.schema.train_config import TrainConfig
from attnscope.store import hdf5, version1, writer
from attnscope.store.folder import Folder, default_place
from attnscope.store.reader import Run
from attnscope.workflows.probes import FollowedSplit


def _changed(path: Path, what: str) -> RunError:
    return RunError(
        f"{path} cannot be resumed, because its images have changed since it began: {what}. "
        "Put them back as they were, or start a new run in another folder (--out)."
    )


def _is_version_1_of(path: Path, config: TrainConfig, listed: Manifest) -> bool:
    with hdf5.read(Folder(path).run_file) as file:
        return version1.is_run_of(file.about(), config, listed)


def _has_same_settings(path: Path, stored: RunInfo, info: RunInfo, listed: Manifest) -> bool:
    assert info.identity and info.train_config
    if stored.identity is None:
        return _is_version_1_of(path, info.train_config, listed)
    return not replace(info.identity, images=stored.identity.images).differences(stored.identity)


def find_place(out: Path | None, info: RunInfo, listed: Manifest) -> Path:
    """`out` if this job may write there. By default an unfinished run of the same command, or else a new folder."""
    config = info.train_config
    assert config and info.identity

    def is_same_command(path: Path) -> bool:
        stored = writer.unfinished(path)
        if not stored or not stored.train_config or not _has_same_settings(path, stored, info, listed):
            return False
        return stored.identity is None or Path(stored.train_config.data).resolve() == Path(config.data).resolve()

    path = out or default_place(f"{config.model}-{Path(config.data).stem}", is_same_command)
    stored = writer.stored_info(path)
    # The images are compared once they are read, so that those that changed can be named.
    identity: RunIdentity = replace(info.identity, images=stored.identity.images if stored and stored.identity else "")
    is_version_1 = bool(stored and not stored.identity and _has_same_settings(path, stored, info, listed))
    writer.require_room(path, replace(info, identity=identity), is_version_1)
    if stored and Run(path).state == "finished":
        raise RunError(f"{path} already holds this run, finished. Choose another folder.")
    return path


def _same_split(path: Path, stored: Manifest, now: Manifest) -> Manifest:
    """`now` in the order and with the splits of `stored`. Files may have been moved or renamed."""
    is_given = any(sample.split == "val" for sample in now)
    key: Callable[[Sample], object] = lambda x: (x.id, x.target, x.split if is_given else "")  # noqa: E731
    unmatched = defaultdict(list)
    for sample in reversed(now.samples):
        unmatched[key(sample)].append(sample)
    samples, gone = [], []
    for sample in stored:
        if candidates := unmatched[key(sample)]:
            samples.append(replace(candidates.pop(), split=sample.split))
        else:
            gone.append(short_name(sample.path))
    added = sorted({short_name(sample.path) for left in unmatched.values() for sample in left} - set(gone))
    if gone or added:
        changes = {"differ or are gone": gone, "are new": added}
        raise _changed(path, "; ".join(f"these {how}: {some(names)}" for how, names in changes.items() if names))
    return replace(now, samples=samples)


def _split_of_version_1(run: Run, now: Manifest) -> Manifest | None:
    """Version 1 kept only the names of the held-out files, from the first epoch on."""
    if not (best := run.checkpoint_predictions()):
        return None
    if not any(sample.split == "val" for sample in now):
        held_out = {Path(file).resolve() for file in best[1].files}
        now = replace(now, samples=[replace(x, split="val") if Path(x.path).resolve() in held_out else x for x in now])
    if {split: len(rows) for split, rows in now.rows_by_split().items()} != run.info.splits:
        raise _changed(run.path, "some cannot be read, or are not under the paths that the run knows")
    return now


def stored_split(path: Path, now: Manifest) -> Manifest | None:
    """The images as the run at `path` has them split, or None where no run has begun."""
    if not Folder(path).run_file.exists() or not (run := Run(path)).steps:
        return None
    return _same_split(path, run.manifest(), now) if run.info.identity else _split_of_version_1(run, now)


def require_same_probes(path: Path, splits: Mapping[str, FollowedSplit]) -> None:
    """Version 1 kept no ids, so the thumbnails of its probes stand for its images."""
    for name, split in splits.items():
        now = np.stack([split.probes.load(row).signature for row in range(len(split.probes))])
        if not np.array_equal(now, np.asarray(Run(path).load(split=name).arrays["signatures"])):
            raise _changed(path, f"some {name} images look different")
