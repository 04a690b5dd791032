"""Grad-CAM of a ResNet-50 checkpoint on a folder, as one would write it with Captum: CHECKPOINT IMAGES OUT."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from captum.attr import LayerGradCam
from PIL import Image
from torchvision import models, transforms

checkpoint, folder, out = map(Path, sys.argv[1:])
device = "cuda" if torch.cuda.is_available() else "cpu"
weights = torch.load(checkpoint)
model = models.resnet50(num_classes=len(weights["fc.bias"]))
model.load_state_dict(weights)
model.eval().to(device)
files = sorted(folder.rglob("*.jpg"))
transform = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def read(batch):
    return torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])


batch_size, workers = (64, 8) if device == "cuda" else (4, 0)
torch.multiprocessing.set_start_method("fork")  # With the default, each worker would run this script again.
loader = torch.utils.data.DataLoader(files, batch_size, collate_fn=read, num_workers=workers)
cam = LayerGradCam(lambda images: model(images).amax(1), model.layer4)  # One pass finds the class and explains it.
maps = np.concatenate([cam.attribute(x.to(device), relu_attributions=True)[:, 0].detach().cpu() for x in loader])

out.mkdir(parents=True, exist_ok=True)
np.save(out / "maps.npy", maps)
figure, axes = plt.subplots(2, 8, figsize=(14, 4))
for cell, file, heat in zip(axes.flat, files, maps, strict=False):
    cell.imshow(Image.open(file).resize((224, 224)))
    cell.imshow(heat, alpha=0.5, extent=(0, 224, 224, 0), interpolation="bilinear")
    cell.axis("off")
figure.savefig(out / "overlays.png")
