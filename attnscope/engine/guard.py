"""Borrowing the user's model, and giving back everything as it was found."""

import random
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attnscope import random_state
from attnscope.errors import ModelError


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside DataParallel, DDP and torch.compile. Of an image-and-text model, the image tower."""
    while True:
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        elif {"vision_model", "text_model"} <= set(model._modules.keys()):
            model = model.get_submodule("vision_model")
        else:
            break
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise ModelError("TorchScript hides a model's layers. Pass the nn.Module that it was made from.")
        if isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params():
            raise ModelError("The model has lazy layers with no weights yet. Run one batch through it first.")
        if any(kind.__name__ in ("FullyShardedDataParallel", "FSDPModule") for kind in type(module).__mro__):
            raise ModelError("This model is sharded by FSDP. Save its full state dict and capture that file.")
    return model


def placement(model: nn.Module) -> tuple[torch.device, torch.dtype]:
    first = next((p for p in model.parameters() if p.is_floating_point()), torch.zeros(0))
    return first.device, first.dtype


def set_seed(number: int, device: torch.device | None) -> None:
    """Unlike torch.manual_seed, this leaves other GPUs alone."""
    random.seed(number)
    np.random.seed(number)
    torch.default_generator.manual_seed(number)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(number).get_state(), device)


@contextmanager
def own_device_randomness(device: torch.device | None) -> Iterator[None]:
    """Undo all draws on a GPU."""
    with ExitStack() as undo:
        if device is not None and device.type != "cpu":
            backend = torch.get_device_module(device)
            undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


@contextmanager
def own_randomness(device: torch.device | None = None, seed: int = 0) -> Iterator[None]:
    """Inside, Python, NumPy and torch draw from a fixed seed. Afterwards they go on as if nothing was drawn."""
    with random_state.preserved(), own_device_randomness(device):
        set_seed(seed, device)
        yield


def _restore(state: dict[str, Any], saved: dict[str, Any], contents: dict[str, dict[Any, Any]]) -> None:
    for name in state.keys() - saved.keys():
        del state[name]
    state.update(saved)
    for name, items in contents.items():
        if items or saved[name]:
            saved[name].clear()
            saved[name].update(items)


def _swap_in_copies(model: nn.Module) -> None:
    """Of buffers, which quantisation's observers update even in evaluation mode, and of tensors that were made under
    inference_mode, which can join no graph."""
    copies: dict[int, Tensor] = {}
    for module in model.modules():
        for home in (module._parameters, module._buffers, vars(module)):
            for name, tensor in home.items():
                if isinstance(tensor, Tensor) and (home is module._buffers or tensor.is_inference()):
                    if id(tensor) not in copies:
                        plain = tensor.detach().clone()
                        copies[id(tensor)] = nn.Parameter(plain, False) if isinstance(tensor, nn.Parameter) else plain
                    home[name] = copies[id(tensor)]  # type: ignore[assignment]


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Evaluation mode with frozen weights, whatever the caller's modes are."""
    device, _ = placement(model)
    with ExitStack() as undo:
        undo.enter_context(own_randomness(device))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.autocast(device.type, enabled=False))
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        for module in model.modules():
            # Models cache things in evaluation mode, which would be stale after the next optimiser step.
            # Those of transformers also add hooks at their first call, and would add them twice.
            state = vars(module)
            contents = {name: dict(x) for name, x in state.items() if type(x) in (dict, OrderedDict)}
            undo.callback(_restore, state, dict(state), contents)
            state["training"] = False  # not eval(), which some modules use to merge weights
            if type(module) in (nn.RNN, nn.LSTM, nn.GRU):  # cuDNN gives their gradients only in training mode
                state.update(training=True, dropout=0.0)
            if state.get("grad_checkpointing") is True:
                state["grad_checkpointing"] = False
            if "_original_forward" in state:  # accelerate wraps forward in autocast
                state["forward"] = state["_original_forward"]
        _swap_in_copies(model)
        for parameter in model.parameters():
            if parameter.requires_grad:
                undo.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        yield
