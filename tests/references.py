"""Slow, obvious twins of what the engine computes. They use nothing from attnscope."""

import copy

import numpy as np
import torch
from scipy.stats import entropy


def unfused(model, images):
    """A timm model's logits, attention matrices and block outputs, from a copy with fused attention turned off."""
    model, matrices, blocks = copy.deepcopy(model).eval(), {}, []
    for name, module in model.named_modules():
        if hasattr(module, "attn_drop"):
            module.fused_attn = False
            module.attn_drop.register_forward_hook(lambda _, __, out, name=name: matrices.update({name: out}))
    for block in getattr(model, "blocks", []):
        block.register_forward_hook(lambda _, __, out: blocks.append(out))
    return model(images), matrices, blocks


def head_metrics(attention):
    """From [..., query, key]."""
    rows, most = entropy(attention, axis=-1).mean(-1), np.log(attention.shape[-1])
    mean_row = attention.mean(-2)
    information = entropy(attention, np.broadcast_to(mean_row[..., None, :], attention.shape), axis=-1).mean(-1)
    collapse = 1 - entropy(mean_row, axis=-1) / most
    found = {"entropy": rows, "scatter": rows / most, "collapse": collapse, "selectivity": information / most}
    return found | {"sink": mean_row.max(-1)}


def rollout(matrices):
    product = torch.eye(matrices[0].shape[-1])
    for matrix in matrices:
        product = (matrix.mean(1) + torch.eye(matrix.shape[-1])) / 2 @ product
    return product.detach()


def chefer(model, images, target):
    logits, matrices, _ = unfused(model, images)
    gradients = torch.autograd.grad(logits[:, target].sum(), list(matrices.values()))
    relevance = torch.eye(gradients[0].shape[-1])
    for matrix, gradient in zip(matrices.values(), gradients, strict=True):
        relevance = relevance + (gradient * matrix).relu().mean(1) @ relevance
    return relevance[:, 0, 1:]


def legrad(model, images, target):
    _, matrices, blocks = unfused(model, images)
    maps = []
    for matrix, tokens in zip(matrices.values(), blocks, strict=True):
        score = model.head(model.norm(tokens.mean(1)))[:, target].sum()
        maps.append(torch.autograd.grad(score, matrix, retain_graph=True)[0].relu().mean((1, 2))[:, 1:])
    return torch.stack(maps).mean(0)


def package_cam(model, layer, images, kind="GradCAM", reshape=None):
    """The grad-cam package's map on the feature grid, before it is enlarged and stretched."""
    import pytorch_grad_cam
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    model = copy.deepcopy(model)
    with getattr(pytorch_grad_cam, kind)(model, [model.get_submodule(layer)], reshape_transform=reshape) as cam:
        targets = [ClassifierOutputTarget(n) for n in model(images).argmax(1).tolist()]
        cam(images, targets)
        kept = cam.activations_and_grads
        activations, gradients = (x[0].detach().numpy() for x in (kept.activations, kept.gradients))
        return np.maximum(cam.get_cam_image(images, None, targets, activations, gradients, False), 0)


def tokens_to_grid(tokens):
    side = int((tokens.shape[1] - 1) ** 0.5)
    return tokens[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)


def signed_cam(scores, layer, target=None, grid=lambda features: features, call=-1):
    """Grad-CAM before its ReLU, by plain autograd. `scores` runs the model and returns [image, class]."""
    kept = []

    def keep(module, inputs, output):
        kept.append(output if output.requires_grad else output.requires_grad_())
        return output.clone()

    with layer.register_forward_hook(keep):
        found = scores()
    target = found.argmax(1) if target is None else torch.as_tensor(target).long().expand(len(found))
    (gradient,) = torch.autograd.grad(found.gather(1, target[:, None]).sum(), kept[call])
    return (grid(kept[call]) * grid(gradient).mean((2, 3), keepdim=True)).sum(1).detach()


def won_pixels(scores):
    """[image, class]: each class's [image, class, y, x] scores, summed where it is the highest."""
    return torch.stack([(scores[:, n] * (scores.argmax(1) == n)).sum((1, 2)) for n in range(scores.shape[1])], 1)
