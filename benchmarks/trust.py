"""Score the maps of a pretrained ViT-S by deletion and insertion, and against those of random weights.

python -m benchmarks.trust IMAGES

IMAGES is a folder or a list of ImageNet photos.
"""

import sys

import numpy as np
import timm
from scipy.stats import spearmanr

import attnscope
from attnscope.intervals import mean_interval
from benchmarks.printing import table
from benchmarks.timing import WEIGHTS

METHODS = ["gradcam", "chefer", "legrad"]

found = attnscope.capture(WEIGHTS["ViT-S"], sys.argv[1], methods=METHODS, faithfulness=True, progress=True)
rows = np.flatnonzero(np.isfinite(found.metrics["random.deletion"]))
files, targets = [found.files[row] for row in rows], found.arrays["targets"][rows]
blank = attnscope.capture(timm.create_model(WEIGHTS["ViT-S"]), files, methods=METHODS, target=targets)
lines = []
for method in (*found.maps, "random"):
    deletion, insertion = (found.metrics[f"{method}.{kind}"] for kind in ("deletion", "insertion"))
    scores = [deletion, deletion - found.metrics["rollout.deletion"], insertion]
    cells = [f"{mean_interval(values):.3f}" for values in scores]
    pairs = zip(found.maps[method][rows], blank.maps[method], strict=True) if method in found.maps else ()
    alike = mean_interval(np.array([spearmanr(a.ravel(), b.ravel()).statistic for a, b in pairs]))
    lines.append([method, *cells, f"{alike:.2f}", mean_interval(deletion).images])
table(
    [
        "map",
        "deletion (lower)",
        "against rollout",
        "insertion (higher)",
        "rank correlation with random weights",
        "images",
    ],
    lines,
)
