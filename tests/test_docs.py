"""The manual's snippets run, its links lead somewhere, and it names every option."""

import re
import shlex
from pathlib import Path

import lightning
import pytest
import torch
import transformers
import typer
from torch.utils.data import DataLoader

from attnscope.cli import app
from tests.support import ROOT, SAMPLES, vit
from tests.test_recorder import noise

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = vit().train()

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def what_the_reader_brings():
    model, images = vit(), noise()
    config = transformers.ViTConfig(image_size=32, num_labels=4, hidden_size=12, num_hidden_layers=1)
    arguments = transformers.TrainingArguments("out", num_train_epochs=1, use_cpu=True, save_strategy="no")
    rows = [{"pixel_values": x, "labels": int(y)} for x, y in images]
    trainer = transformers.Trainer(transformers.ViTForImageClassification(config), arguments, train_dataset=rows)
    names = {"model": model, "epochs": 1, "train_one_epoch": model.train, "images": images.tensors[0]}
    names |= {"optimiser": torch.optim.AdamW(model.parameters()), "train_set": images, "val_set": noise()}
    names |= {"train_loader": DataLoader(images, 8), "val_loader": DataLoader(noise(), 8)}
    return names | {"lightning": lightning, "task": Task(), "hf_trainer": trainer}


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_snippets_run(page, cli):
    Path("samples").symlink_to(SAMPLES)
    names = what_the_reader_brings()
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        # Not the installs, the tests themselves, or the commands that stay open.
        for line in re.findall(r"(?:^|&& )attnscope (?!view|demo)(.*)", code, re.MULTILINE):
            assert cli(*shlex.split(line, comments=True))[0] == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / path if path else page).exists()
        if anchor:
            assert anchor in [
                text.lower().replace(" ", "-") for text in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]


def test_the_reference_names_every_option():
    rows = (ROOT / "docs/reference.md").read_text().splitlines()
    for name, command in typer.main.get_command(app).commands.items():
        row = next(row for row in rows if row.startswith(f"| `{name}"))
        spellings = [{*x.opts, *x.secondary_opts} for x in command.params if x.opts[0].startswith("--")]
        listed = set(re.findall(r"--[a-z-]+", row))
        assert all(flags & listed for flags in spellings) and listed <= set().union(*spellings)
