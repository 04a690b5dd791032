"""The remedies that never won, and that `train` therefore lacks. Each is a context in which `train` applies it."""

from unittest import mock

import torch
import torch.nn.functional as F

import attnscope
from attnscope.training import recipes
from attnscope.training.learner import Learner


def _after_building(change):
    build = recipes.build

    def changed(*arguments):
        change((built := build(*arguments))[0])
        return built

    return mock.patch.object(recipes, "build", changed)


def frozen(layer):
    """The layer keeps its first weights."""
    return _after_building(lambda model: model.get_submodule(layer).requires_grad_(False))


def reset(checkpoint, layer):
    """Training starts from `checkpoint`, with new random weights in the layer."""

    def change(model):
        model.load_state_dict(attnscope.load_model(checkpoint).model.state_dict())
        for weight in model.get_submodule(layer).parameters():
            if weight.ndim > 1:
                torch.nn.init.trunc_normal_(weight, std=0.02)

    return _after_building(change)


def adversarial(step=0.03):
    """Each batch is joined by a copy that took a step up the loss's gradient in a random half of 8×8 patches."""
    plain = Learner._loss

    def loss(learner, images, labels):
        copy = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(plain(learner, copy, labels), copy)
        chosen = F.interpolate(torch.rand(len(images), 1, 8, 8), images.shape[2:]) < 0.5
        return plain(learner, torch.cat([images, images + step * gradient.sign() * chosen]), labels.repeat(2))

    return mock.patch.object(Learner, "_loss", loss)
