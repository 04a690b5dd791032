"""Situations from other tools' issue trackers, each against plain autograd.

python -m benchmarks.situations
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import Tensor, nn

import attnscope
from attnscope.errors import AttnscopeError, first_line
from benchmarks.printing import table
from benchmarks.timing import DEVICE
from tests.references import signed_cam, tokens_to_grid, won_pixels
from tests.support import lively
from tests.test_outputs import TINY, TINY_VIT, Net, noise, trunk

Compared = tuple[np.ndarray, Tensor]
"""attnscope's map, and the reference before its ReLU."""


def frames_in_channels() -> Compared:
    """pytorch-grad-cam 67: a clip's frames come as channels, and go through a CNN and an LSTM"""

    def run(net: Net, clips: Tensor) -> Tensor:
        features = net.body(clips.reshape(-1, 3, 32, 32)).mean((2, 3)).view(len(clips), 4, -1)
        return net.head(net.memory(features)[0][:, -1])

    model = Net(run, body=trunk(), memory=nn.LSTM(16, 8, batch_first=True), head=nn.Linear(8, 3))
    clips, kept = torch.randn(3, 12, 32, 32), []
    with model.body.register_forward_hook(lambda *call: kept.append(call[2])):
        (gradient,) = torch.autograd.grad(model(clips).amax(1).sum(), kept[0])
    by_frame = (kept[0] * gradient.mean((2, 3), keepdim=True)).sum(1).unflatten(0, (3, 4))
    return attnscope.capture(model, clips).maps["gradcam"], by_frame.sum(1).detach()


def slices_through_3d_convolutions() -> Compared:
    """torch-cam 17: a 3D CNN, here with a volume's slices as channels"""
    body = nn.Sequential(nn.Conv3d(1, 8, 3, 2, 1), nn.ReLU(), nn.Conv3d(8, 16, 3, 2, 1), nn.ReLU())
    model = Net(lambda net, x: net.head(net.body(x[:, None]).mean((2, 3, 4))), body=body, head=nn.Linear(16, 3))
    volumes = torch.randn(3, 8, 32, 32)
    expected = signed_cam(partial(model, volumes), body, grid=lambda x: x.flatten(1, 2))
    return attnscope.capture(model, volumes).maps["gradcam"], expected


def concept_in_a_parallel_net() -> Compared:
    """pytorch-grad-cam 323: similarity to a concept, at a max pooling inside DataParallel"""
    convnet = nn.Sequential(*trunk(), nn.MaxPool2d(2))
    model = Net(lambda net, x: net.fc(net.convnet(x).flatten(1)), convnet=convnet, fc=nn.Linear(256, 32))
    images = noise()
    output = partial(F.cosine_similarity, x2=model(noise(1)).detach())
    found = attnscope.capture(nn.DataParallel(model), images, output=output, layer="module.convnet.4")
    return found.maps["gradcam"], signed_cam(lambda: output(model(images))[:, None], convnet[4])


def logits_beside_maps_and_heads() -> Compared:
    """pytorch-grad-cam 296: logits, a feature map and attention heads' vectors, at an inner convolution"""

    def run(net: Net, images: Tensor) -> tuple[Tensor, ...]:
        features = net.backbone(images)
        heads = torch.stack([(features * gate(features).sigmoid()).mean((2, 3)) for gate in net.gates], 1)
        return net.norm(net.fc(heads.log_softmax(1).sum(1))), features, heads

    backbone = nn.Sequential(*list(lively(torchvision.models.resnet18()).children())[:6])
    gates = nn.ModuleList(nn.Conv2d(128, 1, 1) for _ in range(3))
    model, images = Net(run, backbone=backbone, gates=gates, fc=nn.Linear(128, 7), norm=nn.BatchNorm1d(7)), noise()
    found = attnscope.capture(model, images, layer="backbone.5.1.conv2")
    return found.maps["gradcam"], signed_cam(lambda: model(images)[0], backbone[5][1].conv2)


def x_ray_net() -> Compared:
    """pytorch-grad-cam 515: a grey net that resizes inside, and rescales its sigmoids around thresholds"""

    def run(net: Net, images: Tensor) -> Tensor:
        chances = net.head(net.body(F.interpolate(images, (48, 48), mode="bilinear")).mean((2, 3))).sigmoid()
        rescaled, is_low = torch.full_like(chances, 0.5), chances < 0.4
        rescaled[is_low] = chances[is_low] / 0.8
        rescaled[~is_low] = 1 - (1 - chances[~is_low]) / 1.2
        return rescaled

    body = nn.Sequential(nn.Conv2d(1, 3, 1), trunk())
    model, images = Net(run, body=body, head=nn.Linear(16, 5)), torch.randn(3, 1, 32, 32)
    return attnscope.capture(model, images).maps["gradcam"], signed_cam(lambda: model(images).logit(), body)


def question_about_an_image() -> Compared:
    """pytorch-grad-cam 535, BLIP 155: a text that attends to the image, as tokens beside it"""
    text = TINY | {"vocab_size": 50, "encoder_hidden_size": 16, "bos_token_id": 0, "sep_token_id": 2}
    config = transformers.BlipConfig(text_config=text, vision_config=TINY_VIT | {"initializer_range": 0.2})
    model = transformers.BlipForImageTextRetrieval(config).eval()
    inputs = {"pixel_values": noise(), "input_ids": torch.randint(3, 50, (3, 6))}
    found = attnscope.capture(model, inputs, output="itm_score", methods=["gradcam"])
    norm = model.vision_model.post_layernorm
    return found.maps["gradcam"], signed_cam(lambda: model(**inputs).itm_score, norm, grid=tokens_to_grid, call=0)


def deep_supervision() -> Compared:
    """segmentation_models.pytorch 741: a list of masks, one from each decoder stage"""

    def run(net: Net, images: Tensor) -> list[Tensor]:
        fine = net.decoder(F.interpolate(coarse := net.body(images), scale_factor=2))
        return [F.interpolate(head(x), (32, 32)) for head, x in zip(net.heads, (coarse, fine), strict=True)]

    decoder = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())
    heads = nn.ModuleList(nn.Conv2d(16, 2, 1, bias=False) for _ in range(2))
    model, images = Net(run, body=trunk(), decoder=decoder, heads=heads), noise()
    found = attnscope.capture(model, images, output=-1)
    return found.maps["gradcam"], signed_cam(lambda: won_pixels(model(images)[-1]), decoder, found.arrays["targets"])


def shuffling_encoder() -> Compared:
    """mae 187: a masked autoencoder's encoder, which shuffles its patches even when it masks none"""
    encoder = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY_VIT, mask_ratio=0.0))
    model = Net(lambda net, x: net.head(net.mae(x).last_hidden_state[:, 0]), mae=encoder, head=nn.Linear(16, 3))
    images, patches = noise(), encoder.embeddings.patch_embeddings
    expected = signed_cam(partial(model, images), patches, grid=lambda x: x.mT.unflatten(2, (4, 4)))
    return attnscope.capture(model, images).maps["gradcam"], expected


def retinanet() -> Compared:
    """Grad-CAM.pytorch 11: RetinaNet, whose one head runs on every level of a pyramid"""
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.BackboneWithFPN(trunk(), {"1": "0", "3": "1"}, [8, 16], 8)
    anchors = detection.anchor_utils.AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
    options = {"min_size": 32, "max_size": 32, "score_thresh": 0.0, "anchor_generator": anchors}
    model, images = detection.RetinaNet(backbone, 3, **options).eval(), torch.rand(2, 3, 32, 32)
    model, images = model.to(DEVICE), images.to(DEVICE)  # Among near ties, each device keeps other boxes.

    def total(detections: list[dict[str, Tensor]]) -> Tensor:
        return torch.stack([x["scores"].sum() for x in detections])

    tower = model.head.classification_head.conv
    levels = [signed_cam(lambda: total(model(images))[:, None], tower, call=n) for n in range(3)]
    expected = sum(F.interpolate(x[:, None], (16, 16), mode="bilinear")[:, 0] * x[0].numel() / 256 for x in levels)
    return attnscope.capture(model, images, output=total).maps["gradcam"], expected.cpu()


def concatenated_pooling() -> Compared:
    """amalgam 2: fastai's head, with average and max pooling side by side and batch norms"""
    head = nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, 8), nn.ReLU(True), nn.BatchNorm1d(8), nn.Linear(8, 3))
    pools = nn.ModuleList([nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d(1)])

    def run(net: Net, images: Tensor) -> Tensor:
        features = net.body(images)
        return net.head(torch.cat([pool(features) for pool in net.pools], 1).flatten(1))

    model, images = Net(run, body=trunk(), pools=pools, head=head), noise()
    return attnscope.capture(model, images).maps["gradcam"], signed_cam(partial(model, images), model.body)


SITUATIONS = (
    frames_in_channels,
    slices_through_3d_convolutions,
    concept_in_a_parallel_net,
    logits_beside_maps_and_heads,
    x_ray_net,
    question_about_an_image,
    deep_supervision,
    shuffling_encoder,
    retinanet,
    concatenated_pooling,
)


def outcome(situation: Callable[[], Compared]) -> str:
    torch.manual_seed(0)
    try:
        heat, signed = situation()
    except (AttnscopeError, KeyError) as error:
        return f"no map: {first_line(error)}"
    expected = signed.relu().numpy()
    is_equal = heat.shape == expected.shape and np.abs(heat - expected).max() < 1e-3 * expected.max()
    return "right" if is_equal else "WRONG"


if __name__ == "__main__":
    table(["situation", "outcome"], [[str(x.__doc__), outcome(x)] for x in SITUATIONS])
