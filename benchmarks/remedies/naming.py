"""Make one layer memorise, give the model to a Recorder, and print whether that layer is named.

python -m benchmarks.remedies.naming DATA WORK
"""

import shutil
from unittest import mock

import numpy as np
import torch
from torch.utils.data import TensorDataset

import attnscope
from attnscope.schema.findings import Diagnosis
from attnscope.schema.reliance import Reliance
from benchmarks.printing import share, table
from benchmarks.remedies import planting, problems
from benchmarks.remedies.planting import PRETRAINED, Case

SETTINGS = (
    ("beans", PRETRAINED, 64, (0, 3, 6, 9, 11)),
    ("mnist", PRETRAINED, 48, (2, 4, 7, 10)),
    ("cells", PRETRAINED, 48, (1, 5, 8)),
    ("beans", "torchvision_vit", 36, (0, 1, 2)),
    ("cells", "test_vit", 80, (0, 2, 4)),
    ("mnist", "swin", 32, (1, 2, 3)),
    ("beans", "swin", 32, (0, 1, 3)),
    ("beans", "resnet", 32, (0, 1, 2, 3)),
    ("cells", "resnet", 32, (0, 1, 2, 3)),
)
"""The rule was set on CIFAR-10 and Fashion-MNIST, with `vit-mini`, `resnet-mini` and the pretrained ViT."""


@torch.no_grad()
def balanced_accuracy(model, inputs, labels):
    is_right = torch.cat([model(batch) for batch in inputs.split(50)]).argmax(1) == labels
    return float(np.mean([is_right[labels == label].float().mean() for label in labels.unique()]))


def measured(case, data, work):
    model, (_, *splits) = planting.model_of(case, data, work), planting.images(case.problem, case.side, data)
    shutil.rmtree(folder := work / "named" / case.name, ignore_errors=True)
    # A Recorder would measure only the runs that overfit. Shortcuts are not the question here.
    with (
        mock.patch("attnscope.workflows.closing.verdict", by_scores=lambda evidence: Diagnosis("overfitting", "")),
        mock.patch("attnscope.reliance.measure", return_value=Reliance()),
        attnscope.Recorder(model, folder, *(TensorDataset(*x) for x in splits), probes=8, quiet=True) as recorder,
    ):
        recorder.record(1)
    assert not recorder.failures, recorder.failures
    gap = balanced_accuracy(model, *splits[0]) - balanced_accuracy(model, *splits[1])
    return gap, attnscope.open_run(folder).memorisation(), list(planting.memorising_weights(model))


def main():
    data, work = problems.folders(__doc__)
    rows, hits = [], {"attention": [], "stages": []}
    for problem, model, side, layers in SETTINGS:
        for layer in (None, *layers):
            gap, found, names = measured(case := Case(problem, model, side, layer), data, work)
            figures = [100 * x.memorisation.mean for x in found.layers.values()]
            is_named = layer is not None and [names[layer]] == found.named[:1]
            if layer is not None:
                hits["attention" if found.is_of_attention else "stages"].append(is_named)
            rows.append([case.name, f"{100 * gap:.0f}", found.named, is_named, np.round(figures).astype(int).tolist()])
            print(*rows[-1], found.whole.memorisation.mean, flush=True)
    table(["case", "gap", "named", "right", "points by layer"], rows)
    table(["frozen", "named"], [[kind, share(x)] for kind, x in hits.items()])


if __name__ == "__main__":
    main()
