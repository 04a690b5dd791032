"""Models that take values beside an image, or more images than one."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import attnscope
from tests import references
from tests.references import signed_cam, tokens_to_grid
from tests.support import close, vit
from tests.test_outputs import cnn, equals_gradcam, noise, trunk


class WithTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.gate, self.head = trunk(), nn.Linear(5, 16), nn.Linear(16, 3)

    def forward(self, image, table):
        return self.head(self.body(image).mean((2, 3)) * self.gate(table))


class Packed(WithTable):
    def forward(self, batch):
        return super().forward(*(batch.values() if isinstance(batch, dict) else batch))


class Twins(nn.Module):
    def __init__(self, body, width, in_one_batch=False):
        super().__init__()
        self.body, self.head, self.in_one_batch = body, nn.Linear(2 * width, 3), in_one_batch

    def forward(self, left, right):
        both = self.body(torch.cat([left, right])).chunk(2) if self.in_one_batch else map(self.body, (left, right))
        return self.head(torch.cat(list(both), 1))


def rows(*columns):
    return list(zip(*columns, strict=True))


FORMS = {
    "data set": (WithTable, TensorDataset),
    "label second": (WithTable, lambda x, t, y: TensorDataset(x, y, t)),
    "nested": (WithTable, lambda x, t, y: rows(rows(x, t), y)),
    "dicts": (WithTable, lambda *parts: [{"table": t, "label": y, "image": x, "id": "a"} for x, t, y in rows(*parts)]),
    "loader": (WithTable, lambda *parts: DataLoader(TensorDataset(*parts), 2)),
    "collated": (WithTable, lambda *p: DataLoader(rows(*p), 2, collate_fn=lambda b: [*map(torch.stack, rows(*b))])),
    "batches": (WithTable, lambda *parts: iter(rows(*(part.split(2) for part in parts)))),
    "whole tensors": (WithTable, lambda *parts: parts),
    "whole dict": (WithTable, lambda x, t, y: {"image": x, "table": t, "labels": y}),
    "one tuple": (Packed, lambda x, t, y: rows(rows(x, t), y)),
    "one dict": (Packed, lambda *parts: [{"image": x, "table": t, "label": y} for x, t, y in rows(*parts)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_values_beside_the_images_in_any_form(form):
    kind, arrange = FORMS[form]
    model, images, table, labels = kind(), noise(5), torch.randn(5, 5), torch.arange(5) % 3
    found = attnscope.capture(model, arrange(images, table, labels), batch_size=2)
    scores = partial(WithTable.forward, model, images, table)
    close(found.logits, scores())
    equals_gradcam(found, signed_cam(scores, model.body))
    assert found.labels.tolist() == labels.tolist()


@settings(max_examples=5)
@given(st.permutations(range(4)), st.integers(1, 3))
def test_every_image_keeps_its_own_values_through_the_extra_passes(order, batch_size):
    torch.manual_seed(0)
    model, images, table = WithTable(), noise(4, 16), torch.randn(4, 5)
    options = {"methods": ["ablationcam"], "stability": True, "faithfulness": True, "batch_size": batch_size}
    plain, moved = (attnscope.capture(model, (images[x], table[x]), **options) for x in (slice(None), order))
    close(moved.maps["ablationcam"], plain.maps["ablationcam"][order], 1e-3)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_forward_may_be_annotated_with_names_that_only_a_type_checker_knows():
    class Typed(WithTable):
        def forward(self, image: Images, table: pandas.DataFrame) -> Scores:  # noqa: F821
            return super().forward(image, table)

    model, images, table = Typed(), noise(2), torch.randn(2, 5)
    close(attnscope.capture(model, {"image": images, "table": table}).logits, model(images, table))


def test_missing_inputs_are_named():
    with pytest.raises(attnscope.ModelError, match="Give image, table together"):
        attnscope.capture(WithTable(), noise())
    with pytest.raises(attnscope.InputError, match="takes image, table, and the items have the keys image, age"):
        attnscope.capture(WithTable(), [{"image": noise()[0], "age": 3}])


@pytest.mark.parametrize("in_one_batch", [False, True])
def test_each_image_of_a_pair_gets_its_map(in_one_batch):
    body = nn.Sequential(trunk(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model, left, right = Twins(body, 16, in_one_batch), noise(), noise()
    found = attnscope.capture(model, (left, right), methods=["hirescam"])
    model.in_one_batch = False
    for call, name in enumerate(("left", "right")):
        expected = signed_cam(partial(model, left, right), body[0], call=call).relu()
        close(found.maps_of(name)["gradcam"], expected, 1e-3)
        close(found.maps_of(name)["hirescam"], expected, 1e-3)


def test_a_pairs_attention_lies_on_the_image_that_it_saw():
    body, left, right = vit(num_classes=0, depth=1), noise(), noise()
    model = Twins(body, body.embed_dim)
    found = attnscope.capture(model, {"left": left, "right": right})
    matrix = references.unfused(body, right)[1]["blocks.0.attn"][:, :, 0, 1:].unflatten(2, (4, 4))
    close(found.layers["body.blocks.0.attn#2"].maps, torch.cat([0 * matrix, matrix], 3))
    expected = signed_cam(partial(model, left, right), body.blocks[0].norm1, grid=tokens_to_grid)
    close(found.maps_of("right")["gradcam"], expected.relu(), 1e-3)


def test_the_recorder_scores_them_and_says_which_check_it_left_out():
    model, images, table = WithTable().eval(), noise(48, 16), 5 * torch.randn(48, 5)
    data = TensorDataset(images, table, model(images, table).argmax(1))
    with attnscope.Recorder(model, "run", data, data, probes=6, quiet=True) as recorder:
        recorder.record(1)
    run = attnscope.open_run("run")
    assert (
        not recorder.failures and run.predictions(1, "val").score().mean == 1 and len(run.predictions(1, "val")) == 48
    )
    assert "other inputs beside its images" in run.reliance().omission


def test_the_recorder_shows_a_pair_side_by_side(cli):
    model = Twins(nn.Sequential(trunk(), nn.AdaptiveAvgPool2d(1), nn.Flatten()), 16)
    data = TensorDataset(noise(12, 16), noise(12, 16), torch.arange(12) % 3)
    with attnscope.Recorder(model, "run", data, data, probes=6, quiet=True) as recorder:
        recorder.record(1)
    last = attnscope.open_run("run").load()
    assert not recorder.failures and np.shape(last.maps["gradcam"]) == (6, 4, 8)
    assert last.info.image_inputs == ["left", "right"] and cli("report", "run")[0] == 0


class NamedBatch(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch)


class Unpacking(nn.Sequential):
    def forward(self, data):
        return (lambda image, **others: super(Unpacking, self).forward(image))(**data)


@pytest.mark.parametrize("kind", [NamedBatch, Unpacking])
@pytest.mark.parametrize("extra", [{}, {"weight": 0.5, "mask": torch.rand(1, 32, 32), "size": (32, 32)}])
def test_forward_gets_a_dict_only_if_it_reads_one(kind, extra):
    plain, images = cnn(), noise()
    found = attnscope.capture(kind(*plain), [{"image": x, "label": 1} | extra for x in images])
    equals_gradcam(found, signed_cam(partial(plain, images), plain[0]))
