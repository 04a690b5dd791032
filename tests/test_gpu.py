"""What only a GPU can show. The other tests use one too, where there is one."""

import numpy as np
import pytest
import timm
import torch

import attnscope
from attnscope.engine import guard
from attnscope.engine.devices import ranks
from attnscope.engine.runner import Engine
from benchmarks.matrix import awake
from tests.support import close, lively, resnet, vit
from tests.test_recorder import noise

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.accelerator.is_available(), reason="there is no GPU")]
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs CUDA")
families = pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "resnet18"])


def class_maps(name):
    return ["gradcam"] if "resnet" in name else ["gradcam", "chefer"]


@families
def test_a_gpu_is_chosen_and_gives_the_processors_result(name):
    model, images = lively(timm.create_model(name, num_classes=4)), torch.randn(70, 3, 224, 224)
    job = {"methods": class_maps(name), "target": 1, "batch_size": 4}
    there, here = attnscope.capture(model, images, **job), attnscope.capture(model, images[-3:], device="cpu", **job)
    assert there.info.device != "cpu"
    assert next(model.parameters()).is_cpu
    close(there.logits[-3:], here.logits)
    for path in ("pictures", "signatures"):
        np.testing.assert_array_equal(there.arrays[path][-3:], here.arrays[path])
    for method, heat in here.maps.items():
        np.testing.assert_allclose(there.maps[method][-3:], heat, atol=2e-3 * heat.max() + 1e-9)


def test_a_model_whose_output_function_holds_tensors_on_the_processor_stays_there():
    model, images, weights = vit(), torch.randn(2, 3, 32, 32), torch.rand(4)
    found = attnscope.capture(model, images, output=lambda logits: logits * weights)
    close(found.logits, model(images) * weights)
    assert found.info.device == "cpu" and "ran on the processor" in found.notes[0]
    with pytest.raises(attnscope.InputError, match="output function fails"):
        attnscope.capture(model, images, output=lambda x: x * weights, device=torch.accelerator.current_accelerator())


def test_images_may_be_on_the_gpu_already():
    model, images = vit(), torch.randn(300, 3, 32, 32)
    moved = images.to(torch.accelerator.current_accelerator())
    there, here = (attnscope.capture(model, x, stability=True) for x in (moved, images))
    close(there.maps["rollout"], here.maps["rollout"])
    assert torch.equal(moved.cpu(), images)


@cuda
@pytest.mark.parametrize("name", ["resnet26", "resnext26ts", "efficientnet_b0", "densenet121"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_the_fast_path_is_as_near_to_float64_as_the_plain_one(name, precision):
    model, images = awake(name, (64, 64))[0], torch.randn(600, 3, 64, 64)
    torch.optim.swa_utils.update_bn([images[:16]], model)
    quick, plain = (attnscope.capture(model, x, precision=precision) for x in (images, images[-100:]))
    assert (quick.info.fast_path, plain.info.fast_path) == (True, False)
    exact = model.double().cuda()(images[-100:].double().cuda()).detach().cpu().numpy()
    assert np.linalg.norm(quick.logits[-100:] - exact) < 3 * np.linalg.norm(plain.logits - exact)


@cuda
@families
def test_a_pass_never_waits_for_the_gpu(name):
    model, images = timm.create_model(name).cuda(), torch.randn(4, 3, 224, 224)
    with guard.borrowed(model):
        engine = Engine(model, (3, 224, 224), class_maps(name))
        engine.speed_up(images[:2], 10_000)
        torch.cuda.set_sync_debug_mode("error")
        try:
            waiting = engine.start(images, torch.arange(4))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert waiting()["targets"].tolist() == [0, 1, 2, 3]


@cuda
@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "resnet18"])
def test_the_batch_shrinks_to_the_memory_that_is_free(name):
    model, images = lively(timm.create_model(name, num_classes=4)).cuda(), torch.randn(520, 3, 224, 224)
    expected = attnscope.capture(model, images, target=1)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 200e6
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = attnscope.capture(model, images, target=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    close(found.logits, expected.logits)


@pytest.mark.parametrize("make", [vit, resnet])
def test_training_on_a_gpu_ends_the_same_with_the_recorder(make):
    device = torch.accelerator.current_accelerator()

    def trained(recording):
        torch.manual_seed(0)
        model, data = make(drop_rate=0.5).to(device).train(), noise()
        images, labels = (x.to(device) for x in data.tensors)
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        with attnscope.Recorder(model, f"run-{recording}", data, data) as recorder:
            for step in range(3):
                with torch.autocast(device.type):
                    loss = torch.nn.functional.cross_entropy(model(images), labels)
                    assert not recording or recorder.record(step, loss=loss)
                loss.backward()
                optimiser.step()
        return [*model.state_dict().values(), torch.rand(1, device=device)]

    assert all(map(torch.equal, trained(False), trained(True)))


@cuda
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_training_in_mixed_precision_follows_the_processors_course(data, monkeypatch, has_bfloat16):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: has_bfloat16)
    job = {"data": data, "model": "resnet-mini", "epochs": 8, "size": 32, "batch_size": 8, "augment": "none"}
    state = torch.cuda.get_rng_state()
    run = attnscope.train(out="mixed", **job)
    assert run.ending.device == "cuda"
    assert torch.equal(torch.cuda.get_rng_state(), state)
    monkeypatch.setattr(ranks, "choose_device", lambda: torch.device("cpu"))
    losses, expected = (x.curves()["objective"][1:] for x in (run, attnscope.train(out="plain", **job)))
    close(losses - losses[0], expected - expected[0], 0.2)
