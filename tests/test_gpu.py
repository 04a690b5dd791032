"""pytest -m gpu"""

import numpy as np
import pytest
import timm
import torch

import attnscope
from tests.support import close, lively, vit
from tests.test_recorder import noise

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.accelerator.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "resnet18"])
def test_a_gpu_is_chosen_and_gives_the_processors_result(name):
    model, images = lively(timm.create_model(name, num_classes=4)), torch.randn(6, 3, 224, 224)
    job = {"methods": ["gradcam"] if "resnet" in name else ["gradcam", "chefer"], "target": 1, "batch_size": 4}
    there, here = (attnscope.capture(model, images, stability=True, device=device, **job) for device in (None, "cpu"))
    assert there.info["device"] != "cpu"
    assert next(model.parameters()).is_cpu
    close(there.logits, here.logits, 5e-3)  # Convolutions use TensorFloat-32 by default.
    for method in here.maps:
        np.testing.assert_allclose(there.maps[method], here.maps[method], atol=0.02 * here.maps[method].max() + 1e-9)


def test_the_recorder_leaves_the_gpus_random_state_alone():
    device = torch.accelerator.current_accelerator()
    state = torch.get_device_module(device).get_rng_state
    model, before = vit(drop_rate=0.5).to(device).train(), state()
    with attnscope.Recorder(model, "run", noise(), noise()) as recorder:
        assert recorder.record(0)
    assert torch.equal(state(), before)


def test_training_in_mixed_precision(data):
    run = attnscope.train(data, "vit-mini", "run", 5, size=32, batch_size=8, augment="heavy")
    assert run.lines()[-1]["device"] != "cpu"
    assert np.isfinite(run.curves()["val/loss"]).all()
