"""A folder of checkpoints becomes one run, with a step for each."""

import copy
import json
from pathlib import Path

import pytest
import torch
import transformers
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import attnscope
from attnscope.models import checkpoint_folders
from attnscope.workflows import replay
from tests.support import close, lively, resnet

FLAGS = {"size": 32, "resize": "squash", "mean": [0.5], "std": [0.5]}


def held_out(data):
    return torch.stack(
        [x for x, _ in ImageFolder(data / "images/val", T.Compose([T.ToTensor(), T.Normalize(0.5, 0.5)]))]
    )


def course(count):
    """Models whose weights wander on from one to the next, as in training."""
    models = [resnet()]
    while len(models) < count:
        models.append(copy.deepcopy(models[-1]))
        for parameter in models[-1].parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
    return models


def saved(name, wrap=lambda weights, epoch: weights):
    Path("saved").mkdir()
    models = dict(zip((2, 9, 10), course(3), strict=True))
    for epoch, model in models.items():
        torch.save(wrap(model.state_dict(), epoch), Path("saved", name.format(epoch=epoch, other=99 - epoch)))
    return models


def as_lightning_does(weights, epoch):
    return {"epoch": epoch, "global_step": 5 * epoch, "state_dict": {f"model.{k}": v for k, v in weights.items()}}


@pytest.mark.parametrize(
    "layout",
    [
        ("epoch_{epoch}_acc0.{other}.pth",),
        ("resnet18_{epoch}.pt",),
        ("{epoch}epoch_{other}acc.pt",),
        ("{other}.pt", lambda weights, epoch: {"model": weights, "epoch": epoch}),
        ("epoch={epoch}-step={other}.ckpt", as_lightning_does),
    ],
)
def test_each_checkpoint_is_the_step_of_its_epoch(data, layout):
    models = saved(*layout)
    run = attnscope.capture_run("saved", data / "images", **FLAGS)
    assert run.steps == list(models)
    for epoch, model in models.items():
        close(run.predictions(epoch).logits, model(held_out(data)))
    found = attnscope.diagnose(run)
    assert found.best_checkpoint == layout[0].format(epoch=found.best_step, other=99 - found.best_step)


def test_a_trainers_output_folder(data):
    shape = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    models = {}
    for epoch in (1, 2):
        models[epoch] = lively(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=4, **shape)))
        models[epoch].save_pretrained(folder := Path("out", f"checkpoint-{50 * epoch}"))
        (folder / "trainer_state.json").write_text(json.dumps({"epoch": float(epoch), "global_step": 50 * epoch}))
    run = attnscope.capture_run("out", data / "images", **FLAGS)
    for epoch, model in models.items():
        close(run.predictions(epoch).logits, model(held_out(data)).logits)


def test_an_interrupted_replay_goes_on_where_it_stopped(data, monkeypatch):
    models, put, loaded = saved("epoch{epoch}.pt"), replay._put_weights, []

    def once_interrupted(prepared, path, *rest):
        loaded.append(path.stem)
        if len(loaded) == 2:
            raise KeyboardInterrupt
        put(prepared, path, *rest)

    monkeypatch.setattr(replay, "_put_weights", once_interrupted)
    with pytest.raises(KeyboardInterrupt):
        attnscope.capture_run("saved", data / "images", **FLAGS)
    run = attnscope.capture_run("saved", data / "images", **FLAGS)
    assert loaded == ["epoch2", "epoch9", "epoch9", "epoch10"] and len(list(Path("runs").iterdir())) == 1
    assert (run.steps, run.state) == (list(models), "finished")


def test_what_has_no_place_in_the_order_is_listed():
    models = saved("epoch{epoch}.pt")
    torch.save(models[9].state_dict(), "saved/best.pt")
    Path("saved/epoch11.pt").write_bytes(b"cut short")
    found = checkpoint_folders.find(Path("saved"))
    assert list(found.by_step) == [2, 9, 10]
    assert found.skipped.keys() == {"saved/best.pt", "saved/epoch11.pt"} and "epoch9" in found.skipped["saved/best.pt"]


def found_among(names):
    """The names are in the order of training."""
    for name, model in zip(names.split(), course(len(names.split())), strict=True):
        Path("saved", name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), Path("saved", name))
    Path("saved/config.json").write_text('{"lr": 0.001}')
    return checkpoint_folders.find(Path("saved"))


@pytest.mark.parametrize(
    "names",
    [
        "lr1e-03_epoch1.pt lr1e-05_epoch2.pt lr1e-04_epoch10.pt",
        "epoch_2/model.pt epoch_10/model.pt",
        "weights.01-0.90.pt weights.02-0.50.pt weights.10-0.70.pt",
        "epoch_3.pt epoch_6.pt final.pt",
    ],
)
def test_the_order_is_that_of_training(names):
    assert list(found_among(names).names.values()) == names.split()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("model_fold0.pt model_fold1.pt", "several trainings"),
        ("a_epoch1.pt a_epoch2.pt b_epoch2.pt", "several trainings"),
        ("stage1_epoch4.pt stage1_epoch8.pt stage2_epoch3.pt stage2_epoch6.pt", "do not follow each other"),
        ("epoch0_iter300.pt epoch1_iter100.pt epoch1_iter400.pt epoch2_iter200.pt", "do not follow each other"),
        ("model_acc61.pt model_acc74.pt model_acc70.pt", "tell an epoch"),
    ],
)
def test_an_order_that_is_in_doubt_is_refused(names, cause):
    with pytest.raises(attnscope.ModelError, match=cause):
        found_among(names)
