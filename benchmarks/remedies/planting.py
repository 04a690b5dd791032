"""Models in which one layer was made to memorise, by a plain loop that knows nothing of attnscope."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import timm
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image

import attnscope.models.small_models  # noqa: F401 (it registers the small models with timm)
from benchmarks.remedies.problems import PROBLEMS

MEMORISED, HELD_OUT, BASE, BATCH = 200, 300, 660, 40
PRETRAINED = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
MEMORISING = {PRETRAINED: (4e-3, 60), "resnet": (1e-2, 120)}
"""The rate and the steps."""


@dataclass(frozen=True)
class Case:
    problem: str
    model: str
    side: int
    layer: int | None
    """None for the model before any layer memorised."""

    @property
    def name(self):
        return f"{self.problem}-{self.model.split('_patch')[0]}-{self.layer}"


@cache
def images(problem, side, data):
    """Three parts, each as inputs and labels: for the model's first training, to memorise, and held out."""
    found = PROBLEMS[problem](data)
    found = [found[n] for n in np.random.default_rng(0).permutation(len(found))[: BASE + MEMORISED + HELD_OUT]]
    opened = (Image.fromarray(x) if isinstance(x, np.ndarray) else Image.open(x) for x, _ in found)
    pixels = np.stack([x.convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for x in opened])
    inputs = (torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.5
    labels = torch.tensor(np.unique([label for _, label in found], return_inverse=True)[1])
    return list(zip(*(x.split([BASE, MEMORISED, HELD_OUT]) for x in (inputs, labels)), strict=True))


def build(case, classes, pretrained=False):
    if case.model == "torchvision_vit":
        return torchvision.models.VisionTransformer(case.side, case.side // 6, 3, 4, 64, 128, num_classes=classes)
    if case.model == "resnet":
        shape = {"channels": (16, 24, 32, 48), "stem_type": "deep", "stem_width": 8, "zero_init_last": False}
        return timm.models.ResNet(timm.models.resnet.BasicBlock, (2, 2, 2, 2), num_classes=classes, **shape)
    if case.model == "swin":
        shape = {"embed_dim": 32, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4}
        return timm.models.SwinTransformer(case.side, case.side // 8, num_classes=classes, drop_path_rate=0, **shape)
    return timm.create_model(case.model, pretrained, num_classes=classes, img_size=case.side)


def memorising_weights(model):
    """By attention layer, the weight that makes its queries, keys and values. By stage, a ResNet's convolutions."""
    if isinstance(model, timm.models.ResNet):
        stages = {name: stage for name, stage in model.named_children() if name.startswith("layer")}
        return {name: [conv.weight for x in stage for conv in (x.conv1, x.conv2)] for name, stage in stages.items()}
    return {
        name.removesuffix(end): [weight]
        for name, weight in model.named_parameters()
        for end in (".qkv.weight", ".in_proj_weight")
        if name.endswith(end)
    }


def _fit(model, weights, inputs, labels, rate, steps):
    optimiser = torch.optim.Adam(weights, rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in range(steps):
        batch = torch.multinomial(1 / labels.bincount()[labels], BATCH)
        F.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()


def _first_training(case, inputs, labels):
    """Of a pretrained model, only the head."""
    model = build(case, int(labels.max()) + 1, case.model == PRETRAINED)
    if case.model == PRETRAINED:
        with torch.no_grad():
            features = torch.cat([model.forward_features(batch)[:, 0] for batch in inputs.split(BATCH)])
        _fit(model.head, model.head.parameters(), features, labels, 3e-3, 400)
    else:
        for module in model.modules():  # From timm's small weights, attention has too little say to memorise.
            if isinstance(module, torch.nn.Linear):
                torch.nn.init.xavier_uniform_(module.weight)
        _fit(model, model.parameters(), inputs, labels, 1e-3, 150)
    return model


def model_of(case, data, work):
    """Trained once, and then read from `work`."""
    first, memorised, _ = images(case.problem, case.side, data)
    if (file := work / "planted" / f"{case.name}.pt").exists():
        (model := build(case, int(first[1].max()) + 1)).load_state_dict(torch.load(file))
        return model.eval()
    torch.manual_seed(0)
    if case.layer is None:
        model = _first_training(case, *first)
    else:
        model = model_of(Case(case.problem, case.model, case.side, None), data, work).requires_grad_(False)
        weights = [x.requires_grad_() for x in list(memorising_weights(model).values())[case.layer]]
        if case.model != "resnet":
            is_query_or_key = (torch.arange(len(weights[0])) < 2 * len(weights[0]) // 3)[:, None]
            weights[0].register_hook(lambda gradient: gradient * is_query_or_key)
        _fit(model, weights, *memorised, *MEMORISING.get(case.model, (1e-2, 300)))
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), file)
    return model.eval()
