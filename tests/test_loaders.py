"""The Recorder and its callbacks score the images that the user's own loop does, prepared as it prepares them."""

import os
import tracemalloc

import lightning.pytorch as lightning
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder

import attnscope
from attnscope import Recorder
from attnscope.training.lightning import RecorderCallback
from tests.support import close, resnet

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
PIXELS = torch.rand(80, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(80) % 4
TRAIN, VAL = list(range(44)), list(range(44, 80))


def normalised(images):
    return (images - 0.4) / 0.2


def noisy(images):
    return images + 0.3 * torch.randn_like(images)


def recorded(model, train, val):
    with Recorder(model, "run", train, val, probes=8, quiet=True) as recorder:
        recorder.record(1)
    assert not recorder.failures
    return attnscope.open_run("run")


def assert_scores(run, model, **images_by_split):
    """The run's last step has the model's outputs on exactly these images, in any order."""
    for split, images in images_by_split.items():
        with torch.no_grad():
            close(np.sort(run.predictions(split=split).logits, 0), model.eval()(images).sort(0).values)
    assert not run.info.augmented


def assert_scores_normalised(run, model):
    assert_scores(run, model, train=normalised(PIXELS[TRAIN]), val=normalised(PIXELS[VAL]))


class EveryOther(torch_data.Sampler):
    """Half of its rows in each epoch."""

    def __init__(self, rows):
        self.rows, self.epoch = rows, 0

    def __iter__(self):
        self.epoch += 1
        return iter(self.rows[self.epoch % 2 :: 2])


def weighted(rows):
    return torch_data.WeightedRandomSampler([1 + row % 3 if row in rows else 0 for row in range(80)], 20)


@pytest.mark.parametrize(
    "choice",
    [
        lambda rows: {"sampler": rows, "batch_size": 8},
        lambda rows: {"sampler": np.array(rows), "batch_size": 8},
        lambda rows: {"sampler": torch_data.SubsetRandomSampler(rows), "batch_size": 8, "drop_last": True},
        lambda rows: {"sampler": weighted(rows), "batch_size": 8},
        lambda rows: {"sampler": EveryOther(rows), "batch_size": 8},
        lambda rows: {"batch_sampler": [rows[:10], rows[10:]]},
    ],
)
def test_a_sampler_decides_which_images_a_split_has(choice):
    whole, model = TensorDataset(normalised(PIXELS), LABELS), resnet()
    train, val = (DataLoader(whole, **choice(rows)) for rows in (TRAIN, VAL))
    assert_scores_normalised(recorded(model, train, val), model)
    assert getattr(train.sampler, "epoch", 0) == 0


@pytest.mark.parametrize("augment", [lambda images: images, noisy])
def test_work_that_is_done_in_collate_fn_is_done_for_us(augment):
    def loader(rows, change):
        def collate(items):
            images, labels = default_collate(items)
            return {"image": normalised(change(images)), "label": labels}

        parts = [TensorDataset(PIXELS[part], LABELS[part]) for part in (rows[:9], rows[9:])]
        return DataLoader(torch_data.ConcatDataset(parts), 8, collate_fn=collate)

    model = resnet()
    assert_scores_normalised(recorded(model, loader(TRAIN, augment), loader(VAL, lambda images: images)), model)


class Albumented(Dataset):
    def __init__(self, rows, transform):
        self.rows, self.transform = rows, transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, n):
        return self.transform(image=PIXELS[self.rows[n]].permute(1, 2, 0).numpy())["image"], LABELS[self.rows[n]]


def test_albumentations_is_turned_off_and_its_generators_are_left_alone():
    import albumentations as A

    def training_set():
        return Albumented(TRAIN, A.Compose([A.Rotate(p=1), A.RandomBrightnessContrast(p=1), *ending], seed=1))

    ending = [A.Normalize(0.4, 0.2, max_pixel_value=1), A.ToTensorV2()]
    model, train = resnet(), training_set()
    assert_scores_normalised(recorded(model, train, Albumented(VAL, A.Compose(ending))), model)
    assert torch.equal(train[0][0], training_set()[0][0])


class Stream(IterableDataset):
    def __init__(self, rows, transform):
        self.rows, self.transform = rows, transform

    def __iter__(self):
        return ((self.transform(PIXELS[row % 80]), row % 4) for row in self.rows)


def test_a_stream_is_read_without_its_augmentation():
    ending, model = transforms.Normalize([0.4], [0.2]), resnet()
    train = Stream(TRAIN, transforms.Compose([transforms.RandomRotation(90), ending]))
    assert_scores_normalised(recorded(model, DataLoader(train, 8), DataLoader(Stream(VAL, ending), 8)), model)


def test_a_stream_is_never_held_in_memory():
    def enlarged(image):  # through NumPy, whose memory tracemalloc sees
        return torch.from_numpy(image.numpy().repeat(4, 1).repeat(4, 2))

    recorded(model := resnet(), Stream(TRAIN, enlarged), None)
    tracemalloc.start()
    with Recorder(model, "long", Stream(range(1000), enlarged), probes=8):
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 1000 * enlarged(PIXELS[0]).nbytes


def test_probes_are_balanced_in_the_targets_that_the_loop_sees(data):
    options = {"transform": transforms.ToTensor(), "target_transform": lambda label: int(label == 1)}
    run = recorded(resnet(num_classes=2), *(ImageFolder(data / "images" / x, **options) for x in ("train", "val")))
    assert np.bincount(run.load().labels).tolist() == [4, 4]
    assert np.bincount(run.predictions().labels).tolist() == [30, 10]


def test_timms_loader_with_its_prefetcher(data):
    from timm.data import create_dataset, create_loader

    def loader(split, is_training):
        dataset, cpu = create_dataset("", data / "images" / split), torch.device("cpu")
        return create_loader(dataset, (3, 32, 32), 8, is_training, re_prob=0.5 * is_training, device=cpu)

    run = recorded(model := resnet(), loader("train", True), loader("val", False))
    assert_scores(run, model, **{x: torch.cat([images for images, _ in loader(x, False)]) for x in ("train", "val")})


class Lit(lightning.LightningModule):
    """It normalises, and in training augments, in a batch hook."""

    def __init__(self, reported=None):
        super().__init__()
        self.net, self.reported, self.validated = resnet().train(), reported, []

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch = batch["first"] if isinstance(batch, dict) else batch
        return normalised(noisy(batch[0]) if self.trainer.training else batch[0]), batch[1]

    def training_step(self, batch, _):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _, dataloader_idx=0):
        if dataloader_idx == 0:
            self.validated.append(logits := self.net(batch[0]))
            self.log("val_acc", self.reported or (logits.argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def fitted(module, train=lambda x: x, val=lambda x: x, callbacks=(), **settings):
    loaders = [DataLoader(TensorDataset(PIXELS[rows], LABELS[rows]), 48) for rows in (TRAIN, VAL)]
    callbacks = [*callbacks, recording := RecorderCallback("run", probes=8, quiet=True)]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=callbacks, **quiet, **settings)
    trainer.fit(module, train(loaders[0]), val(loaders[1]))
    assert trainer.current_epoch == 2
    return recording.recorder and attnscope.open_run("run")


@pytest.mark.parametrize(
    "setup",
    [
        {},
        {"val": lambda loader: [loader, DataLoader(TensorDataset(PIXELS[:5], LABELS[:5]))]},
        {"val": lambda loader: {"ours": loader, "other": DataLoader(TensorDataset(PIXELS[:5], LABELS[:5]))}},
        {"train": lambda loader: {"first": loader}},
        {"num_sanity_val_steps": 0, "check_val_every_n_epoch": 2},
    ],
)
def test_lightnings_hooks_and_loaders(setup):
    run = fitted(module := Lit(), **setup)
    assert_scores_normalised(run, module.net)
    assert "score_mismatch" not in [finding.name for finding in attnscope.diagnose(run).findings]


def test_the_averaged_weights_that_lightning_validates_are_the_ones_recorded():
    run = fitted(module := Lit(), callbacks=[lightning.callbacks.EMAWeightAveraging(decay=0.5)])
    close(run.predictions().logits, module.validated[-1])


def test_a_logged_score_that_is_not_ours_withholds_the_verdict():
    found = attnscope.diagnose(fitted(Lit(reported=0.99)))
    assert (found.verdict, found.findings[0].name) == ("not_enough_data", "score_mismatch")
    assert "99%" in found.summary


def test_a_fit_that_cannot_be_recorded_still_runs(capsys):
    module = Lit()
    module.second = torch.nn.Linear(2, 2)
    assert fitted(module) is None
    assert "module=" in capsys.readouterr().err


@pytest.mark.parametrize("where", ["collator", "set_transform", "map"])
def test_the_trainers_own_preparation_and_class_names(where):
    import datasets
    import transformers

    from attnscope.training.transformers import RecorderCallback

    names, photos = (
        ["d", "c", "b", "a"],
        [Image.fromarray(x) for x in (255 * PIXELS).byte().permute(0, 2, 3, 1).numpy()],
    )
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=0.3, image_std=0.1)

    def pixels(images):
        return processor(images, return_tensors="pt")["pixel_values"]

    def collate(items):
        return {
            "pixel_values": pixels([x["image"] for x in items]),
            "labels": torch.tensor([x["label"] for x in items]),
        }

    def table(rows, change):
        found = datasets.Dataset.from_dict({"image": [photos[row] for row in rows], "label": LABELS[rows].tolist()})
        found = found.cast_column("label", datasets.ClassLabel(names=names))
        if where == "map":
            return found.map(lambda batch: processor(batch["image"]), batched=True, remove_columns="image")
        if where == "set_transform":
            found.set_transform(lambda x: {"pixel_values": pixels(list(map(change, x["image"]))), "label": x["label"]})
        return found

    shape = {"image_size": 16, "patch_size": 4, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(id2label=dict(enumerate(names)), **shape))
    settings = {"num_train_epochs": 1, "use_cpu": True, "save_strategy": "no", "remove_unused_columns": where == "map"}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments("out", **settings),
        collate if where == "collator" else None,
        table(TRAIN, transforms.RandomRotation(90)),
        table(VAL, lambda image: image),
    )
    trainer.add_callback(RecorderCallback(trainer, "run", probes=8, quiet=True))
    trainer.train()
    run = attnscope.open_run("run")
    assert not run.info.augmented
    for split, rows in (("train", TRAIN), ("val", VAL)):
        close(run.predictions(split=split).logits, model.eval()(pixels([photos[row] for row in rows])).logits)
    assert run.info.classes == names


class Transformed(Dataset):
    def __init__(self, rows, *steps):
        self.rows, self.transform = rows, transforms.Compose(steps)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, n):
        return None if self.rows[n] is None else (self.transform(PIXELS[self.rows[n]]), LABELS[self.rows[n]])


def test_a_step_that_only_sounds_random_is_kept():
    always, model = transforms.RandomInvert(p=1), resnet()
    run = recorded(model, Transformed(TRAIN, transforms.RandomRotation(30), always), Transformed(VAL, always))
    assert_scores(run, model, train=1 - PIXELS[TRAIN], val=1 - PIXELS[VAL])


def test_a_normalisation_that_the_held_out_set_lacks_stays_in_training():
    train, model = Transformed(TRAIN, transforms.RandomRotation(30), normalised), resnet()
    assert_scores(recorded(model, train, Transformed(VAL)), model, train=normalised(PIXELS[TRAIN]), val=PIXELS[VAL])


def test_images_that_the_users_collate_fn_drops_are_listed():
    def loader(rows):
        return DataLoader(
            Transformed([None, *rows], normalised), 8, collate_fn=lambda x: default_collate([*filter(None, x)])
        )

    assert_scores_normalised(recorded(model := resnet(), loader(TRAIN), loader(VAL)), model)


def test_batches_that_lightning_never_reaches_are_no_training_images():
    run = fitted(Lit(), train=lambda loader: DataLoader(loader.dataset, 10), limit_train_batches=2)
    assert run.info.splits["train"] == 20


@pytest.mark.parametrize("name", ["resnet_mini", "vit_mini"])
def test_a_loop_that_normalises_after_the_loader_never_gets_a_wrong_verdict(name):
    model = timm.create_model(name, num_classes=4, **({"img_size": 32} if name == "vit_mini" else {}))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(80):
        F.cross_entropy(model(normalised(PIXELS[TRAIN])), LABELS[TRAIN]).backward()
        optimiser.step()
        optimiser.zero_grad()
    assert (model(normalised(PIXELS[TRAIN])).argmax(1) == LABELS[TRAIN]).all()
    run = recorded(model, *(TensorDataset(PIXELS[rows], LABELS[rows]) for rows in (TRAIN, VAL)))
    assert attnscope.diagnose(run).verdict in ("not_enough_data", "overfitting")
