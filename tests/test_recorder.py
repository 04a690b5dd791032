"""The Recorder tells the truth about training, and never changes it."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import attnscope
from attnscope import InputError, Recorder
from attnscope.engine.runner import Engine
from tests.support import python, resnet, vit


def noise(count=16, classes=4):
    return TensorDataset(torch.randn(count, 3, 32, 32), torch.arange(count) % classes)


def trained(make, recording, wrap=lambda model: model, autocast=False):
    torch.manual_seed(0)
    network, train, val = make(drop_rate=0.2).train(), noise(), noise()
    next(network.children()).eval()
    model, loader = wrap(network), DataLoader(train, 8, shuffle=True)
    optimiser = torch.optim.AdamW(model.parameters())
    recorder = Recorder(model, "run", loader, val, methods=["gradcam"]) if recording else None
    for epoch in range(2):
        for number, (images, labels) in enumerate(loader):
            with torch.autocast("cpu", enabled=autocast):
                loss = F.cross_entropy(model(images), labels)
                if recorder and number == 0:  # between forward and backward
                    recorder.record(2 * epoch, loss=loss)
            loss.backward()
            if recorder and number == 1:  # with live gradients
                recorder.record(2 * epoch + 1)
            optimiser.step()
            optimiser.zero_grad()
    if recorder:
        recorder.close()
        assert not recorder.failures
    return [*network.state_dict().values(), torch.rand(1)]


@pytest.mark.parametrize("make", [vit, resnet])
@pytest.mark.parametrize("how", [{}, {"autocast": True}, {"wrap": lambda m: torch.compile(m, backend="aot_eager")}])
def test_weights_end_bit_identical(make, how):
    assert all(map(torch.equal, trained(make, False, **how), trained(make, True, **how)))
    assert attnscope.open_run("run").steps == [0, 1, 2, 3]


def test_weights_end_bit_identical_under_ddp():
    Path("job.py").write_text(
        "import torch\n"
        "from tests.test_recorder import resnet, trained\n"
        "torch.distributed.init_process_group('gloo')\n"
        "ends = [trained(resnet, on, torch.nn.parallel.DistributedDataParallel) for on in (False, True)]\n"
        "print(all(map(torch.equal, *ends)))\n"
        "torch.distributed.destroy_process_group()\n"
    )
    assert python("job.py", ranks=2).count("True") == 2
    assert attnscope.open_run("run").steps == [0, 1, 2, 3]


def test_loss_is_plain_and_unaugmented_on_both_splits(data):
    plain = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    augmenting = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.9), plain])
    model, train = resnet(drop_rate=0.5).train(), ImageFolder(data / "images/train", augmenting)
    with Recorder(model, "run", train, ImageFolder(data / "images/val", plain)) as recorder:
        logged = recorder.record(5, lr=0.25)
    assert train.transform is augmenting
    for split in ("train", "val"):
        images, labels = next(iter(DataLoader(ImageFolder(data / "images" / split, plain), 100)))
        logits = model.eval()(images)
        assert logged[f"{split}/loss"] == pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-4)
        assert logged[f"{split}/accuracy"] == pytest.approx((logits.argmax(1) == labels).float().mean().item())
    assert attnscope.open_run("run").history().loc[5, "lr"] == 0.25


def test_probes_are_balanced():
    labels = torch.tensor([0] * 90 + [1] * 10)
    with Recorder(resnet(), "run", TensorDataset(torch.randn(100, 3, 32, 32), labels), probes=12) as recorder:
        recorder.record(0)
    assert np.bincount(attnscope.open_run("run").load().labels).tolist() == [6, 6]


def test_a_restart_carries_on_and_going_back_loses_nothing(data):
    model = vit()
    for steps in ([0, 1, 2], [3], [2]):
        with Recorder(model, "run", data / "images/train", data / "images/val") as recorder:
            for step in steps:
                recorder.record(step)
        assert attnscope.open_run("run").steps == list(range(steps[-1] + 1))
    assert attnscope.open_run("run/earlier/1").steps == [2, 3]
    with pytest.raises(attnscope.RunError, match="another model"):
        Recorder(resnet(), "run", data / "images/train", data / "images/val")


@pytest.mark.parametrize(
    ("where", "name", "error"),
    [(os, "fsync", OSError(errno.ENOSPC, "No space left")), (Engine, "_once", torch.OutOfMemoryError("memory"))],
)
def test_a_failure_is_loud_and_training_goes_on(monkeypatch, capsys, where, name, error):
    def fail(*_):
        raise error

    with Recorder(model := vit().train(), "run", noise(), noise()) as recorder:
        with monkeypatch.context() as broken:
            broken.setattr(where, name, fail)
            assert recorder.record(0) == {}
        assert model.training
        recorder.record(1)
    assert "step 0 FAILED" in capsys.readouterr().err
    assert attnscope.open_run("run").steps == [1]


def test_a_nan_model_is_named_once_and_asks_to_stop(capsys):
    with Recorder(model := vit(), "run", noise(), noise()) as recorder:
        recorder.record(0)
        assert not recorder.should_stop
        model.blocks[0].attn.qkv.weight.data.fill_(torch.nan)
        recorder.record(1)
        recorder.record(2)
        assert recorder.should_stop
    assert capsys.readouterr().err.count("Diverged") == 1
    assert attnscope.diagnose("run").verdict == "diverged"


def test_bad_classes_are_named_at_once():
    with pytest.raises(InputError, match="one class"):
        Recorder(vit(), "run", noise(classes=1), noise())
    with pytest.raises(InputError, match="differ between the splits"):
        Recorder(vit(), "run", noise(classes=3), noise())
    assert not Path("run").exists()


def test_scalars_reach_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("board") as board, Recorder(vit(), "run", noise(), noise(), log=board) as recorder:
        logged = recorder.record(7)
    (event,) = EventAccumulator("board").Reload().Scalars("val/scatter")
    assert (event.step, event.value) == pytest.approx((7, logged["val/scatter"]))


@pytest.mark.parametrize("namespace", ["lightning.pytorch", "pytorch_lightning"])
def test_training_in_lightning(namespace):
    from attnscope.training.lightning import RecorderCallback

    lightning = pytest.importorskip(namespace)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = vit(drop_rate=0.2).train()

        def training_step(self, batch, _):
            return F.cross_entropy(self.net(batch[0]), batch[1])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    def fit(*callbacks):
        torch.manual_seed(0)
        logger = lightning.loggers.CSVLogger("logs", version=len(callbacks))
        trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=list(callbacks), logger=logger)
        trainer.fit(task := Task(), DataLoader(noise(), 8, shuffle=True), DataLoader(noise(), 8))
        return task.state_dict().values()

    assert all(map(torch.equal, fit(), fit(RecorderCallback("run"))))
    run = attnscope.open_run("run")
    assert (run.steps, run.splits, run.state) == ([0, 1, 2], ["val", "train"], "finished")
    assert "attnscope/val/scatter" in Path("logs/lightning_logs/version_1/metrics.csv").read_text()


def test_training_in_the_transformers_trainer():
    import transformers

    from attnscope.training.transformers import RecorderCallback

    def fit(recording):
        torch.manual_seed(0)
        settings = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_dropout_prob": 0.1}
        model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, num_labels=4, **settings))
        train, val = ([{"pixel_values": x, "labels": int(y)} for x, y in noise()] for _ in range(2))
        arguments = transformers.TrainingArguments("out", num_train_epochs=2, use_cpu=True, save_strategy="no")
        trainer = transformers.Trainer(model, arguments, train_dataset=train, eval_dataset=val)
        if recording:
            trainer.add_callback(RecorderCallback(trainer, "run"))
        trainer.train()
        assert any("attnscope/val/loss" in line for line in trainer.state.log_history) == recording
        return model.state_dict().values()

    assert all(map(torch.equal, fit(False), fit(True)))
    assert attnscope.open_run("run").steps == [0, 1, 2]


class Stateful(torch.utils.data.Dataset):
    """It augments from a generator of its own, and keeps what it has made."""

    def __init__(self):
        self.images, self.random, self.cache = noise(), np.random.default_rng(0), {}

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        image, label = self.images[row]
        return self.cache.setdefault(row, image * self.random.uniform(0.5, 1.5)), label


def test_a_data_sets_own_generator_and_cache_are_left_as_found():
    with Recorder(resnet(), "run", train := Stateful(), noise(), quiet=True) as recorder:
        recorder.record(0)
    assert not train.cache and train.random.random() == np.random.default_rng(0).random()
