"""Make one layer memorise, give the model to a Recorder, and print whether that layer is named.

python -m benchmarks.remedies.naming DATA WORK
"""

import shutil
from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.utils.data import TensorDataset

import attnscope
from attnscope import memorisation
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
    ("mnist", "torchvision_vit", 36, (0, 1, 2)),
    ("beans", "test_vit", 80, (0, 1)),
    ("beans", "resnet", 32, (0, 1, 2, 3)),
    ("cells", "resnet", 32, (0, 1, 2, 3)),
)
"""The rule was set on CIFAR-10 and Fashion-MNIST, with `vit-mini`, `resnet-mini` and the pretrained ViT."""
OPENED = 0.10
"""A layer has memorised if its training widened the gap by this much."""


@torch.no_grad()
def balanced_accuracy(model, inputs, labels):
    is_right = torch.cat([model(batch) for batch in inputs.split(50)]).argmax(1) == labels
    return float(np.mean([is_right[labels == label].float().mean() for label in labels.unique()]))


@contextmanager
def always_measuring():
    """A Recorder would measure only the runs that overfit. Its other checks are not the question here."""
    with (
        mock.patch("attnscope.workflows.closing.verdict", by_scores=lambda evidence: Diagnosis("overfitting", "")),
        mock.patch("attnscope.reliance.measure", return_value=Reliance()),
        mock.patch("attnscope.workflows.image_audit.of_sources", return_value=attnscope.Audit({})),
    ):
        yield


def measured(case, data, work):
    model, (_, *splits) = planting.model_of(case, data, work), planting.images(case.problem, case.side, data)
    shutil.rmtree(folder := work / "named" / case.name, ignore_errors=True)
    with (
        always_measuring(),
        attnscope.Recorder(model, folder, *(TensorDataset(*x) for x in splits), probes=8, quiet=True) as recorder,
    ):
        recorder.record(1)
    assert not recorder.failures, recorder.failures
    gap = balanced_accuracy(model, *splits[0]) - balanced_accuracy(model, *splits[1])
    return gap, attnscope.open_run(folder).memorisation(), list(planting.memorising_weights(model))


def main():
    data, work = problems.folders(__doc__)
    rows, hits = [], defaultdict(list)
    for problem, model, side, layers in SETTINGS:
        for layer in (None, *layers):
            gap, found, names = measured(case := Case(problem, model, side, layer), data, work)
            named = memorisation.suspects(found.layers)[:1]
            if layer is None:
                before, kind = gap, "no layer memorised; none is named"
            else:
                kind = (
                    "memorised; it is named" if round(gap - before, 2) >= OPENED else "failed to memorise; it is named"
                )
            hits[found.is_of_attention, kind].append(named == ([] if layer is None else [names[layer]]))
            figures = " ".join(f"{100 * x.memorisation.mean:z.0f}" for x in found.layers.values())
            rows.append([case.name, f"{100 * gap:z.0f}", f"{100 * found.whole.memorisation.mean:z.0f}", figures, named])
    table(["case", "gap", "all frozen", "by layer", "named"], rows)
    table(["attention", "cases", "right"], [[*kind, share(x)] for kind, x in hits.items()])


if __name__ == "__main__":
    main()
