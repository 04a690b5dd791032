"""The state of the model, and of the process, makes no difference to a capture, and a capture none to them."""

import contextlib
import copy
import gc
import random
import weakref

import numpy as np
import pytest
import timm
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

import attnscope
from attnscope.engine import runner
from attnscope.engine.backends import fused
from benchmarks.matrix import awake
from tests import references
from tests.support import close, lively, resnet, vit

both = pytest.mark.parametrize("make", [vit, resnet])


def state(model):
    return {
        "modules": [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks), set(vars(m))) for m in model.modules()
        ],
        "values": [value.flatten()[:50].tolist() for value in model.state_dict().values()],
        "gradients": [
            (p.requires_grad, p.stride(), p.grad is not None and p.grad.sum().item()) for p in model.parameters()
        ],
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
    }


@both
def test_model_gradients_and_random_state_are_left_as_found(make):
    model, images = make().train(), torch.randn(4, 3, 32, 32)
    model(images).sum().backward()
    next(model.children()).eval().requires_grad_(False)
    before, pixels = state(model), images.clone()
    attnscope.capture(model, images, methods=["gradcam", "hirescam"], stability=True)
    assert state(model) == before
    assert torch.equal(images, pixels)


@both
def test_a_model_that_was_built_under_inference_mode(make):
    model, images = make(), torch.randn(2, 3, 32, 32)
    with torch.inference_mode():
        (twin := make()).load_state_dict(model.state_dict())
        before, parameters = state(twin), list(twin.parameters())
        found = attnscope.capture(twin, images, methods=["gradcam"])
    close(found.maps["gradcam"], attnscope.capture(model, images, methods=["gradcam"]).maps["gradcam"])
    assert state(twin) == before
    assert all(a is b for a, b in zip(parameters, twin.parameters(), strict=True))


def test_nothing_is_left_after_an_exception():
    model, images = vit().train(), torch.randn(3, 3, 32, 32)
    model.head.register_forward_pre_hook(lambda _, inputs: 1 / 0 if len(inputs[0]) == 3 else None)
    before = state(model)
    with pytest.raises(ZeroDivisionError):
        attnscope.capture(model, images, methods=["gradcam"])
    assert state(model) == before
    assert not torch._C._len_torch_function_stack()


@both
def test_repeated_calls_keep_no_tensors(make):
    model, images, counts = make(), torch.randn(2, 3, 32, 32), []
    for _ in range(3):
        attnscope.capture(model, images, methods=["gradcam"])
        gc.collect()
        counts.append(sum(type(x) is torch.Tensor for x in gc.get_objects()))
    assert counts[1] == counts[2]


@both
def test_a_batchs_memory_is_freed_without_the_garbage_collector(make):
    model, features, alive = make(), [], []

    def watch(module, inputs):
        alive.append(sum(reference() is not None for reference in features))
        features.append(weakref.ref(inputs[0]))

    job = {"methods": ["gradcam", *(["chefer", "legrad"] if make is vit else [])], "device": "cpu", "batch_size": 2}
    attnscope.capture(model, torch.randn(2, 3, 32, 32), **job)
    model.register_forward_pre_hook(watch)
    gc.disable()
    try:
        attnscope.capture(model, torch.randn(8, 3, 32, 32), **job)
    finally:
        gc.enable()
    assert alive == [0] * 4


@both
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_modes_make_no_difference(make, context):
    model, images = make(), torch.randn(2, 3, 32, 32)
    expected = attnscope.capture(model, images, methods=["gradcam"]).maps["gradcam"]
    model.requires_grad_(False)
    with context():
        close(attnscope.capture(model, images.clone(), methods=["gradcam"]).maps["gradcam"], expected)


@both
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_works_and_metrics_stay_float32(make, dtype):
    model, images = make(), torch.randn(2, 3, 32, 32)
    expected = attnscope.capture(model, images, target=1)
    as_option = attnscope.capture(model, images, target=1, precision=str(dtype).split(".")[1])
    for found in (as_option, attnscope.capture(copy.deepcopy(model).to(dtype), images, target=1)):
        for method, heat in found.maps.items():
            close(heat, expected.maps[method], 0.1)
        assert {values.dtype for values in found.metrics.values()} == {np.dtype("float32")}


@both
def test_a_batch_equals_its_single_images(make):
    model, images = make(), torch.randn(5, 3, 32, 32)
    batch, singles = (attnscope.capture(model, images, methods=["gradcam"], batch_size=n) for n in (5, 1))
    for method in batch.maps:
        close(singles.maps[method], batch.maps[method])


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_wrappers_are_looked_through(wrap):
    model, images = vit(), torch.randn(2, 3, 32, 32)
    found = attnscope.capture(wrap(model), images)
    assert next(iter(found.layers)) == "blocks.0.attn"
    close(found.maps["rollout"], attnscope.capture(model, images).maps["rollout"])


def test_a_sharded_model_is_refused():
    from torch.distributed.fsdp import fully_shard

    with contextlib.ExitStack() as undo:
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        undo.callback(torch.distributed.destroy_process_group)
        with pytest.raises(attnscope.ModelError, match="FSDP"):
            attnscope.capture(fully_shard(vit()), torch.randn(2, 3, 32, 32))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="the fast path needs oneDNN")
@pytest.mark.parametrize("name", ["resnet18", "resnet26", "efficientnet_b0", "convnext_atto", "densenet121"])
def test_the_fast_path_gives_the_models_own_output(name):
    model, images = awake(name, (64, 64))[0], torch.randn(32, 3, 64, 64)
    model.get_classifier().weight.data.abs_()  # so that no map is empty
    before = state(model)
    found = attnscope.capture(model, images, device="cpu")
    assert found.info.fast_path
    assert state(model) == before
    close(found.logits, model(images))
    clear = np.diff(np.sort(found.logits))[:, -1].argsort()[-4:]  # In a tie, rounding would choose the class.
    close(found.maps["gradcam"][clear], references.package_cam(model, found.info.gradcam_layer, images[clear]), 1e-3)


STEPS = {
    "conv": lambda x, y, conv, norm: conv(x),
    "norm": lambda x, y, conv, norm: norm(x),
    "relu": lambda x, y, conv, norm: x.relu(),
    "relu in place": lambda x, y, conv, norm: nn.functional.relu(x, inplace=True),
    "sum": lambda x, y, conv, norm: y + x,
    "sum in place": lambda x, y, conv, norm: x.add_(y),
    "sum with a broadcast": lambda x, y, conv, norm: x + y.mean((2, 3), keepdim=True),
    "block": lambda x, y, conv, norm: norm(conv(x)).add_(y).relu_(),
}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="the fast path needs oneDNN")
@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 2), st.integers(1, 3)), max_size=8))
def test_putting_convolutions_off_changes_no_value_of_any_program(program):
    layers = lively(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4))).requires_grad_(False)
    images = torch.randn(3, 2, 4, 5, 6)

    def run():
        values = [images[0].clone(), images[1].clone(), layers[0](images[2])]
        for name, first, second in program:
            values.append(STEPS[name](values[-first], values[-second], *layers))
        return values

    try:
        with fused.FusedKernels():
            found = run()
    except RuntimeError as error:  # which the engine's check turns into the plain path
        assume("writes to a convolution's input" not in str(error))
        raise
    torch.testing.assert_close(found, run(), atol=1e-4, rtol=1e-4)


def test_a_fast_path_that_disagrees_is_not_taken(monkeypatch):
    model, images = lively(timm.create_model("resnet18", num_classes=4)), torch.randn(32, 3, 64, 64)
    monkeypatch.setattr(nn.utils.fusion, "fuse_conv_bn_weights", lambda weight, *_: (weight, weight[:, 0, 0, 0]))
    found = attnscope.capture(model, images, device="cpu")
    assert not found.info.fast_path
    assert "logits differed" in found.info.fast_path_dropped or "maps/gradcam differed" in found.info.fast_path_dropped
    close(found.logits, model(images))


def test_the_batch_shrinks_when_memory_runs_out(monkeypatch):
    model, images, once = vit(), torch.randn(9, 3, 32, 32), runner.Engine._once
    expected = attnscope.capture(model, images)

    def limited(engine, batch, *rest):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return once(engine, batch, *rest)

    monkeypatch.setattr(runner.Engine, "_once", limited)
    close(attnscope.capture(model, images).maps["rollout"], expected.maps["rollout"])
