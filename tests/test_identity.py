"""An image is told by its content, and two experiments never become one."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Dataset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import attnscope
from attnscope import Recorder, RunError
from attnscope.data import synthetic
from tests.support import contents, interrupted_after, resnet, vit
from tests.test_recorder import noise

SMALL = {"model": "resnet-mini", "epochs": 3, "size": 32, "batch_size": 8, "probes": 4}


def resized(side):
    return transforms.Compose([transforms.Resize((side, side)), transforms.ToTensor()])


class InMemory(Dataset):
    """Gives no file names."""

    def __init__(self, folder, side):
        self.items, self.prepare = list(ImageFolder(folder)), resized(side)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.prepare(self.items[index][0]), self.items[index][1]


def test_an_id_holds_across_folders_names_and_sizes(data):
    shutil.copytree(data / "images/val", "moved")
    for file in list(Path("moved").rglob("*.jpg")):
        file.rename(file.with_name(f"x{file.name}"))
    forms = [(data / "images/val", 32), ("moved", 48), (ImageFolder("moved", resized(24)), 24)]
    first, *others = (attnscope.capture(resnet(), images, size=side).ids for images, side in forms)
    assert len(set(first)) == 40
    assert others == [first] * 2
    small, large = (attnscope.capture(resnet(), InMemory("moved", side)).ids for side in (16, 48))
    assert len(set(small)) == 40
    assert small == large


@given(st.integers(0, 7), st.integers(0, 7), st.integers(0, 7), st.integers(0, 7))
def test_tensors_have_one_id_only_if_they_are_equal(y, x, other_y, other_x):
    images = torch.zeros(2, 3, 8, 8)
    images[0, :, y, x] = images[1, :, other_y, other_x] = 1
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 2, 2), torch.nn.Flatten(), torch.nn.Linear(32, 2))
    first, second = attnscope.capture(model, images).ids
    assert (first == second) == ((y, x) == (other_y, other_x))


def test_namesakes_in_two_data_sets_are_different_images():
    for name, seed in (("a", 1), ("b", 2)):
        synthetic.write(Path(name), Path("masks"), 5, 32, seed)
        for number, file in enumerate(sorted(Path(name).rglob("*.jpg"))):
            (file.parent / "images").mkdir(exist_ok=True)
            file.rename(file.parent / f"images/{number % 5}.jpg")
    for run, images in (("one", "a"), ("again", "a"), ("other", "b")):
        attnscope.capture_run(resnet(), attnscope.list_images(images, splits="val"), run, size=32)
    assert "the same 20" in attnscope.compare("one", "again").remarks[0]
    assert "the same" not in attnscope.compare("one", "other").remarks[0].replace("not the same", "")


def test_tensors_that_were_resized_beforehand_are_still_one_data_set(data):
    def record(name, folder, side):
        images, labels = map(torch.stack, zip(*((x, torch.tensor(y)) for x, y in InMemory(folder, side)), strict=True))
        with Recorder(resnet(), name, val=TensorDataset(images, labels)) as recorder:
            recorder.record(1)

    record("small", data / "images/val", 24)
    record("large", data / "images/val", 48)
    record("other", data / "images/train", 48)
    assert "the same 40" in attnscope.compare("small", "large").remarks[0]
    assert "the same 40" not in attnscope.compare("small", "other").remarks[0]


def train_epoch(model, images, rate=0.02):
    for _ in range(3):
        rows = torch.randperm(len(images))[:8]
        model.zero_grad()
        F.cross_entropy(model(images.tensors[0][rows]), images.tensors[1][rows]).backward()
        torch.optim.SGD(model.parameters(), rate).step()


@pytest.fixture
def begun():
    """A run of steps 0 to 3, its images, and the model at each step."""
    model, images, models = vit(), noise(), []
    with Recorder(model, "run", images, images, quiet=True) as recorder:
        for step in range(4):
            if step:
                train_epoch(model, images)
            recorder.record(step)
            models.append(copy.deepcopy(model))
    return images, models


@pytest.mark.parametrize("first_step", [0, 2, 10])
@pytest.mark.parametrize("has_same_seed", [False, True])
def test_a_second_model_never_joins_the_first_and_the_first_still_opens(begun, first_step, has_same_seed):
    images, models = begun
    before = attnscope.open_run("run").history()
    with Recorder(model := models[0] if has_same_seed else vit(), "run", images, images) as recorder:
        train_epoch(model, images, 0.005)
        recorder.record(first_step)
    first = attnscope.open_run("run/earlier/1")
    assert attnscope.open_run("run").steps == [first_step]
    assert (first.whole_steps(), first.state, first.damaged) == ([0, 1, 2, 3], "finished", {})
    assert first.history().equals(before)


@pytest.mark.parametrize(("steps", "rate"), [([2], 0.01), ([0, 1, 2], 0.04)])
def test_a_second_run_from_the_same_seed_never_joins_the_first_at_a_later_step(steps, rate):
    start, images = vit(), noise()
    for recorded, lr in ((steps, 0.005), ([3], rate)):
        torch.manual_seed(0)
        with Recorder(model := copy.deepcopy(start), "run", images, images, quiet=True) as recorder:
            for step in range(max(recorded) + 1):
                if step:
                    train_epoch(model, images, lr)
                if step in recorded:
                    recorder.record(step)
            recorder.close(finished=False)
    assert (attnscope.open_run("run").steps, attnscope.open_run("run/earlier/1").steps) == ([3], steps)


@pytest.mark.parametrize("loads_first", [True, False])
def test_a_model_that_is_loaded_and_trained_on_carries_on(begun, loads_first):
    images, models = begun
    with Recorder(model := models[3] if loads_first else vit(), "run", images, images) as recorder:
        model.load_state_dict(models[3].state_dict())
        train_epoch(model, images)
        recorder.record(4)
    assert attnscope.open_run("run").steps == [0, 1, 2, 3, 4]


def test_going_on_from_an_earlier_checkpoint_sets_aside_what_it_never_went_through(begun):
    images, models = begun
    with Recorder(models[1], "run", images, images) as recorder:
        train_epoch(models[1], images)
        recorder.record(4)
    shutil.move("run/earlier/1", "elsewhere")
    run, branch = attnscope.open_run("run"), attnscope.open_run("elsewhere")
    assert (run.whole_steps(), list(run.history().index), run.damaged) == ([0, 1, 4], [0, 1, 4], {})
    assert (branch.whole_steps(), list(branch.history().index), branch.damaged) == ([2, 3], [0, 1, 2, 3], {})


def spoil(file):
    file.write_bytes(b"no image")


def rewrite(file):
    Image.open(file).rotate(90).save(file)


def add(file):
    Image.open(file).rotate(90).save(file.with_name(f"new-{file.name}"))


def relabel(file):
    file.rename(file.parents[1] / "good" / file.name)


@pytest.mark.parametrize("change", [spoil, rewrite, add, relabel, Path.unlink])
@pytest.mark.parametrize("out", ["run", None])
def test_a_run_is_not_resumed_on_images_that_changed(data, change, out):
    shutil.copytree(data / "images/train", "set")
    with interrupted_after(1):
        attnscope.train("set", out=out, **SMALL)
    change(file := min(Path("set/dent").iterdir()))
    before = contents(out or "runs")
    with pytest.raises(RunError, match=f"images have changed.*{file.name}"):
        attnscope.train("set", out=out, **SMALL)
    assert contents(out or "runs") == before


def test_a_resumed_run_keeps_its_split_when_files_are_renamed_and_moved(data):
    shutil.copytree(data / "images/train", "set")
    whole = attnscope.train("set", out="whole", **SMALL)
    with interrupted_after(1):
        attnscope.train("set", out="run", **SMALL)
    for number, file in enumerate(sorted(Path("set").rglob("*.jpg"))):
        file.rename(file.with_name(f"{99 - number}.jpg"))
    run = attnscope.train(shutil.move("set", "moved"), out="run", **SMALL)
    assert run.predictions().ids == whole.predictions().ids
    np.testing.assert_array_equal(np.asarray(run.predictions().logits), np.asarray(whole.predictions().logits))


def test_other_settings_are_named(data):
    with interrupted_after(1):
        attnscope.train(data, out="run", **SMALL)
    with pytest.raises(RunError, match=r"lr 0\.002 and not 0\.5"):
        attnscope.train(data, out="run", lr=0.5, **SMALL)


def test_without_its_checkpoint_a_run_starts_again_and_the_old_one_is_kept(data):
    with interrupted_after(2):
        attnscope.train(data, out="run", **SMALL)
    Path("run/last.pt").unlink()
    best = Path("run/best.pt").read_bytes()
    assert attnscope.train(data, out="run", **SMALL).whole_steps() == [0, 1, 2, 3]
    assert attnscope.open_run("run/earlier/1").whole_steps() == [0, 1, 2]
    assert Path("run/earlier/1/best.pt").read_bytes() == best


def test_a_run_holds_all_that_is_needed_to_train_it_again(runs):
    run = attnscope.open_run(runs / "resnet")
    again = attnscope.train(**run.info.train_config.options())
    assert (again.info.identity, again.manifest()) == (run.info.identity, run.manifest())
    np.testing.assert_array_equal(np.asarray(again.load().logits), np.asarray(run.load().logits))


def test_one_recorder_whose_model_starts_afresh_keeps_the_two_apart():
    model, images = vit(), noise()
    with Recorder(model, "run", images, images, quiet=True) as recorder:
        for step in range(6):
            if step == 3:
                model.load_state_dict(vit().state_dict())
            train_epoch(model, images)
            recorder.record(step)
    assert (attnscope.open_run("run").steps, attnscope.open_run("run/earlier/1").steps) == ([3, 4, 5], [0, 1, 2])


def test_steps_that_a_copy_left_from_another_run_are_named_and_not_used(begun):
    images, _ = begun
    shutil.copytree("run", "laptop")
    with Recorder(vit(), "run", images, images, quiet=True) as recorder:
        for step in (0, 1):
            recorder.record(step)
    shutil.copytree("run", "laptop", dirs_exist_ok=True)
    with pytest.warns(attnscope.DamageWarning):
        found = attnscope.diagnose("laptop")
    assert (found.step, found.findings[-1].name) == (1, "damaged_files")


def test_a_notebook_cell_that_is_run_again_takes_over_its_folder():
    images = noise()
    Recorder(vit(), "run", images, images).record(0)
    kept = Recorder(vit(), "run", images, images)
    kept.record(0)
    again = Recorder(vit(), "run", images, images)
    assert again.record(0) and not again.failures and not kept.record(1)
