"""attnscope beside the tools that people would use instead. Each function yields rows of work, target and result."""

import copy
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.stats
import torch
import torchcam.methods
import torchvision
from captum.attr import LayerGradCam
from pytorch_grad_cam import GradCAM
from timm.utils import AttentionExtract

import attnscope
from benchmarks import timing
from benchmarks.timing import DEVICE, SCALE, at_best_batch, race


def _check_equal(ours, theirs):
    """Peers stretch each map to 0..1."""
    ours, theirs = (np.asarray(x).reshape(len(x), -1) for x in (ours, theirs))
    ours, theirs = ((x - x.min(1, keepdims=True)) / (np.ptp(x, 1, keepdims=True) + 1e-12) for x in (ours, theirs))
    assert np.abs(ours - theirs).max() < 5e-3, np.abs(ours - theirs).max()


def gradcam(work):
    model, images = timing.model("ResNet-50"), timing.tensors(192 * SCALE)
    copies = [copy.deepcopy(model) for _ in range(3)]
    captum, cam = LayerGradCam(copies[0], copies[0].layer4), torchcam.methods.GradCAM(copies[1], "layer4")
    package = GradCAM(copies[2], [copies[2].layer4])

    def by_captum(batch, target=0):  # It must be told the class, so it is spared the pass that finds it.
        return captum.attribute(batch, target, relu_attributions=True).detach().cpu()

    def by_torchcam(batch):
        scores = copies[1](batch)
        return cam(scores.argmax(1).tolist(), scores)[0].cpu()

    with timing.exact():
        found, few = attnscope.capture(model, images), images[:8].to(DEVICE)
        ours = found.maps["gradcam"][:8]
        _check_equal(ours, by_captum(few, found.arrays["targets"][:8].tolist()))
        _check_equal(ours, by_torchcam(few))
        enlarged = torch.nn.functional.interpolate(torch.tensor(ours)[:, None], 224, mode="bilinear")
        _check_equal(enlarged, package(few, None))
    steps = {"Captum": by_captum, "torchcam": by_torchcam, "`grad-cam`": lambda batch: package(batch, None)}
    for where, placed in timing.placements(images):
        part = placed[: len(images) // 4]
        contenders = {name: at_best_batch(step, part) for name, step in steps.items()}
        contenders |= {"bare": timing.forward(model, part), "ours": partial(attnscope.capture, model, placed)}
        speed = {name: len(images if name == "ours" else part) / time for name, time in race(contenders).items()}
        listed = ", ".join(f"{name} {x:.1f}" for name, x in speed.items())
        result = f"{speed['ours'] / max(speed['Captum'], speed['torchcam']):.2f}× (images/s: {listed})"
        yield f"ResNet-50 Grad-CAM, against the faster of Captum and torchcam{where}", "2× as fast", result
        yield "the same, against `grad-cam`", "4× as fast", f"{speed['ours'] / speed['`grad-cam`']:.2f}×"
    if DEVICE.type == "cpu":  # ResNet-50 takes 8.2 GFLOP an image.
        square = torch.randn(2048, 2048)
        product = partial(torch.ops.mkldnn._linear_pointwise, square, square, None, "none", [], "")
        peak = 2 * 2048**3 / min(timing.seconds(product) for _ in range(20)) / 1e9
        result = f"{8.2 * speed['ours'] / peak:.0%} of {peak:.0f} GFLOP/s"
        yield "the same, as a share of the fastest matrix product", "", result


def attention(work):
    for name, target, count in (("ViT-B", 1.1, 64), ("ViT-S", 1.2, 128)):
        model = timing.model(name)
        for where, images in timing.placements(timing.tensors(count * SCALE)):
            attnscope.capture(model, images[:2])
            times = race({"ours": partial(attnscope.capture, model, images), "bare": timing.forward(model, images)})
            speeds = ", ".join(f"{who} {len(images) / time:.1f}" for who, time in times.items())
            label = f"{name}: all layers, metrics and rollout, against a bare forward pass{where}"
            yield label, f"at most {target}× the time", f"{times['ours'] / times['bare']:.2f}× (images/s: {speeds})"


def to_disk(work):
    model, images = timing.model("ViT-B"), timing.tensors(64 * SCALE)
    unfused = copy.deepcopy(model)
    for block in unfused.blocks:
        block.attn.fused_attn = False
    extract, sizes = AttentionExtract(unfused), {}

    @torch.inference_mode()
    def theirs(batch):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            with h5py.File(path := Path(folder, "attention.h5"), "w") as file:
                for name, matrix in extract(batch).items():
                    file[name] = matrix = matrix.cpu().numpy()
                    file[f"{name}.entropy"] = entropy = scipy.stats.entropy(matrix, axis=-1).mean(-1)
            sizes["theirs"] = path.stat().st_size / len(batch)
        return entropy

    def ours():
        with tempfile.TemporaryDirectory(dir=work) as folder:
            run = attnscope.capture_run(model, images, folder, methods=["rollout"])
            sizes["ours"] = sum(file.stat().st_size for file in run.path.rglob("*.h5")) / len(images)
            return run.load().layers["blocks.11.attn"].entropy[:2]

    np.testing.assert_allclose(ours(), theirs(images[:2].to(DEVICE)), atol=1e-3)
    times = race({"ours": ours, "theirs": at_best_batch(theirs, images[:16], (1, 4, 8, 16))}, 3)
    lead = times["theirs"] / 16 / (times["ours"] / len(images))
    result = f"{lead:.2f}× as fast; {sizes['theirs'] / sizes['ours']:.0f}× smaller"
    result += f" ({sizes['ours'] / 1000:.0f} kB an image)"
    yield "ViT-B to disk, against timm's `AttentionExtract` with SciPy and h5py", "1.5× as fast; 100× smaller", result


def legrad(work):
    """torchcam takes torchvision's ViT alone, so that gets timm's ViT-B weights."""
    model, images = torchvision.models.vit_b_16().eval().to(DEVICE), timing.tensors(48 * SCALE)
    trained = timing.model("ViT-B").state_dict()
    keys = list(trained)
    keys = [keys[0], *keys[2:4], keys[1], *keys[4:]]
    model.load_state_dict({own: trained[key] for own, key in zip(model.state_dict(), keys, strict=True)})
    other = copy.deepcopy(model)
    cam = torchcam.methods.LeGrad(other, list(other.encoder.layers))

    def theirs(batch):
        return cam(other(batch).argmax(1).tolist())[0].cpu()

    with timing.exact():
        found = attnscope.capture(model, images[:2], methods=["legrad"])
        _check_equal(found.maps["legrad"], theirs(images[:2].to(DEVICE)))
    contenders = {
        name: lambda n=name: attnscope.capture(model, images, methods=[n]) for name in ("legrad", "chefer", "gradcam")
    }
    sizes = (1, 4, 8, 16) if DEVICE.type == "cpu" else (16, 64, 128)  # At 256 it outgrows 80 GB.
    times = race(contenders | {"theirs": at_best_batch(theirs, images[: len(images) // 3], sizes)}, 3)
    result = ", ".join(f"{name} {3 * times['theirs'] / times[name]:.2f}×" for name in contenders)
    yield "class maps on ViT-B, against torchcam's LeGrad", "2× as fast", result
