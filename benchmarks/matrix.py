"""Capture one model from every timm family with attention, and 20 CNN families, and write docs/models.md.

python -m benchmarks.matrix [NAME]...

With names, it only prints their outcomes.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch

import attnscope
from attnscope.errors import first_line

ATTENTION = """beit_base_patch16_224 botnet26t_256 resnet50_clip cait_xxs24_224 coat_lite_tiny convit_tiny cpubone_nano
crossvit_tiny_240 csatv2 davit_tiny deepseek_vit_412m deit_tiny_distilled_patch16_224 edgenext_xx_small
efficientformer_l1 efficientformerv2_s0 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fastvit_sa12
gcvit_xxtiny gemma4_vit_167m hiera_tiny_224 hieradet_small iformer_t levit_128s lowformer_b0 maxvit_pico_rw_256
caformer_s18 mobilenetv4_hybrid_medium mobilenetv5_base mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nest_tiny
nextvit_small pit_ti_224 pvt_v2_b0 qwen3_vit_88m shvit_s1 swiftformer_xs swin_tiny_patch4_window7_224
swinv2_tiny_window8_256 swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_patch16_224 twins_svt_small visformer_tiny
vit_tiny_patch16_224 vit_tiny_r_s16_p8_224 vit_relpos_small_patch16_224 samvit_base_patch16_224 vitamin_small_224
volo_d1_224 xcit_nano_12_p16_224"""
CNNS = """resnet18 convnext_atto efficientnet_b0 mobilenetv3_small_050 densenet121 regnety_002 vgg11 inception_v3
legacy_xception dla34 hrnet_w18_small ghostnet_050 nf_regnet_b0 res2net50_48w_2s rexnet_100 cspresnet50 dpn68
ese_vovnet19b_dw selecsls42 tresnet_m"""
MARKS = ((0.2, 0.7), (0.8, 0.3), (0.7, 0.8))


def _differ(actual, expected, tolerance):
    return not np.allclose(actual, expected, rtol=0, atol=tolerance * float(abs(expected).max()))


def _marked(size):
    images = torch.full((1 + len(MARKS), 3, *size), 0.5)
    reach = max(min(size) // 14, 1)
    for image, (y, x) in zip(images[1:], MARKS, strict=True):
        top, left = int(y * size[0]), int(x * size[1])
        image[:, top - reach : top + reach, left - reach : left + reach] = 3 * torch.randn(3, 2 * reach, 2 * reach)
    return images


def awake(name, size=None):
    """A model with random weights through which a signal passes, and its input size."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10)
    size = size or model.pretrained_cfg["input_size"][1:]
    with torch.no_grad():
        for parameter in model.parameters():  # Layer scales and zeroed branches would hide a mistake.
            if parameter.ndim == 1 and 0 < parameter.abs().max() < 1e-3 and parameter.std() == 0:
                parameter.fill_(0.1)
            elif parameter.ndim > 1 and not parameter.any():
                parameter.normal_(std=0.02)
        # With a new model's batch-norm statistics, the signal fades to rounding error.
        torch.optim.swa_utils.update_bn([torch.cat([_marked(size), torch.randn(1, 3, *size)])], model)
    return model.eval(), size


def mark_test(model, size):
    """Whether a mark on a blank image changes the first mapped layer's maps at the mark."""
    images = _marked(size)
    found = attnscope.capture(model, images)
    with torch.no_grad():
        if _differ(found.logits, model(images), 1e-4):
            return "fails: the output changed"
    heat = next((layer.maps for layer in found.layers.values() if layer.maps is not None), None)
    if heat is None:
        reason = found.notes[0].rpartition(": ")[2] if found.notes else "it has no softmax attention."
        return f"{'Grad-CAM' if found.maps else 'metrics'} only: {reason}"
    if not peaks_at_marks(heat):
        return "fails: the maps did not change most at the marks"
    pictured = sum(layer.maps is not None for layer in found.layers.values())
    lacking = [note.rpartition(": ")[2] for note in found.notes if not note.startswith("No rollout")]
    return "mapped" + (f" in part ({pictured} of its layers). Elsewhere {lacking[0]}" if lacking else "")


def peaks_at_marks(heat):
    """For maps [1 + mark, head, y, x]."""
    changes = np.abs(heat[1:] - heat[0]).sum(1)
    grid = np.array(changes.shape[1:])
    peaks = (np.array([np.unravel_index(change.argmax(), grid) for change in changes]) + 0.5) / grid
    return changes.any() and (np.abs(peaks - MARKS) <= 1 / 14 + 1.5 / grid).all()


def gradcam_test(model, size):
    """Whether Grad-CAM equals the formula at the last feature grid, as timm's own forward_features gives it."""
    images = torch.randn(2, 3, *size)
    found = attnscope.capture(model, images)
    features = model.forward_features(images)
    last = [features]
    if not found.info.gradcam_layer.startswith(("pre_logits", "head")):
        logits = model.forward_head(features)
    else:  # a head with a convolution before its pooling
        with model.get_submodule(found.info.gradcam_layer).register_forward_hook(lambda *x: last.append(x[2])):
            logits = model.forward_head(features)
    (gradient,) = torch.autograd.grad(logits.amax(1).sum(), last[-1])
    expected = (last[-1] * gradient.mean((2, 3), keepdim=True)).sum(1).relu().detach()
    if _differ(found.logits, logits.detach(), 1e-4) or not expected.any():
        return "fails: the output changed, or the map is empty"
    return "fails: the map differs" if _differ(found.maps["gradcam"], expected, 1e-3) else "mapped"


def outcome(name):
    try:
        result = (gradcam_test if name in CNNS.split() else mark_test)(*awake(name))
    except attnscope.ModelError as error:
        result = f"refused: {first_line(error)}"
    print(name, result, flush=True)
    return result


def table(names):
    rows = {name: outcome(name) for name in names}
    mapped, failed = (sum(result.startswith(word) for result in rows.values()) for word in ("mapped", "fails"))
    lines = [
        f"{mapped} of {len(rows)} are mapped with no flag ({mapped / len(rows):.0%}), and {failed} fail a check.",
        "",
    ]
    lines += ["| model | outcome |", "|---|---|"]
    return "\n".join(lines + [f"| `{name}` | {result} |" for name, result in rows.items()])


PAGE = """# Which models are mapped

Written by `python -m benchmarks.matrix`, with timm {timm}, random weights, and batch norms set from the test's images.
Every model's output under capture is also checked against its own, within 1e-4.

## timm families with attention

A mark is put on a blank image at three places in turn. The maps of the first layer that has a picture must change most
at the mark, within one and a half cells. A layer that cannot be placed on the image gets no picture, and the capture
says why.

{attention}

Two failures have been looked into. XCiT's first layer with a picture is its thirteenth, and one mark's change peaks
just outside the limit; its maps equal the model's own matrix, which a test checks. Gemma 4's output moves by 2e-4, as
much as it does between PyTorch's own two attention kernels.

## CNN families

Grad-CAM must equal its formula at the last feature grid, within 1e-3 of the map's peak.

{cnns}
"""

if __name__ == "__main__":
    if sys.argv[1:]:
        table(sys.argv[1:])
    else:
        page = PAGE.format(timm=timm.__version__, attention=table(ATTENTION.split()), cnns=table(CNNS.split()))
        (Path(__file__).parents[1] / "docs/models.md").write_text(page)
