"""What differs on a Mac or on Windows, as far as a CPU under Linux can be made to behave so."""

from pathlib import PureWindowsPath

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import attnscope
from attnscope.models import hub, loading
from tests.support import close, vit


def test_attention_keeps_its_pictures_where_linear_is_dispatched_whole_as_on_mps():
    model, images = vit(), torch.randn(2, 3, 32, 32)
    expected = attnscope.capture(model, images).maps["rollout"]

    def linear(x, weight, bias=None):
        return x @ weight.T + (0 if bias is None else bias)

    def past_autograd(*arguments):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.aten.linear(*arguments)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("linear", linear, "CPU")
        library.impl("linear", past_autograd, "AutogradCPU")
        close(attnscope.capture(vit_like(model), images).maps["rollout"], expected)


def vit_like(model):
    """A new object, for which no plan is cached."""
    other = vit()
    other.load_state_dict(model.state_dict())
    return other


def test_running_out_of_memory_in_mps_words_halves_the_batch():
    def limit(module, inputs):
        if len(inputs[0]) > 3:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB, other allocations: 1.20 MB)")

    model, images = vit(), torch.randn(12, 3, 32, 32)
    expected = model(images)
    model.register_forward_pre_hook(limit)
    close(attnscope.capture(model, images).logits, expected)


def test_a_hub_name_keeps_its_slash_under_windows_paths(monkeypatch):
    class MissingPath(PureWindowsPath):
        expanduser = lambda self: self  # noqa: E731
        exists = is_dir = is_file = lambda self: False

    def asked(name):
        raise LookupError(name)

    monkeypatch.setattr(loading, "Path", MissingPath)
    monkeypatch.setattr(hub, "load", asked)
    with pytest.raises(LookupError, match=r"^google/vit-base-patch16-224$"):
        attnscope.load_model("google/vit-base-patch16-224")


class PartlyBlind(nn.Module):
    """Its first query may look at no key."""

    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 8, 8, 8), nn.Linear(8, 2)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).mT[:, None]
        allowed = torch.arange(16)[:, None].expand(16, 16) > 0
        return self.head(F.scaled_dot_product_attention(tokens, tokens, tokens, allowed).mean((1, 2)))


def test_a_fully_masked_row_gets_zeros_as_from_torch():
    model, images = PartlyBlind(), torch.randn(2, 3, 32, 32)
    found = attnscope.capture(model, images, full_attention=True)
    close(found.logits, model(images))
    (layer,) = found.layers.values()
    close(layer.attention.sum(-1), (torch.arange(16) > 0).float().expand(2, 1, -1))
