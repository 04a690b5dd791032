"""Has a ViT learned that neighbouring patches matter?"""

import numpy as np

from attnscope.diagnosis import remedies
from attnscope.diagnosis.evidence import Evidence
from attnscope.schema.findings import Finding

LEARNED = 0.05
"""The mean locality from which it has."""
PRETRAINED = (0.57, 0.65, 0.62, 0.41, 0.30, 0.46, 0.19, 0.26, 0.01, -0.18, -0.27, -0.23)
"""By layer, of ViT-Ti with ImageNet weights on ImageNet photos at 224 pixels."""


def of_pretrained(layers: int) -> np.ndarray:
    """[layer]: that ViT's locality at the same share of its depth."""
    return np.interp(np.linspace(0, 1, layers), np.linspace(0, 1, len(PRETRAINED)), PRETRAINED)


def _mean(evidence: Evidence) -> float:
    return float(evidence.curve("locality")[-1])


def sentences(evidence: Evidence) -> list[str]:
    if not np.isfinite(now := _mean(evidence)):
        return []
    first = evidence.curve("locality")[0]
    has_start = evidence.steps[0] == 0 < evidence.steps[-1] and np.isfinite(first)
    start = f", and was {first:z.2f} at step 0" if has_start else ""
    return [f"Locality is {now:z.2f}{start}. A pretrained ViT has {np.mean(PRETRAINED):.2f}."]


def findings(evidence: Evidence, verdict: str) -> list[Finding]:
    """Windows and convolutions bring neighbours together by themselves, and a healthy model has done without."""
    info = evidence.info
    is_plain_vit = info.convolutions <= 1 and all(layer.windows == 1 for layer in info.layers.values())
    is_lacking = verdict in ("overfitting", "underfitting") and not evidence.is_untrained
    if not (is_plain_vit and is_lacking and _mean(evidence) < LEARNED):
        return []
    message = "This ViT has not learned that neighbouring patches matter: it looks at far ones as much as at near ones."
    step = "Start from pretrained weights, or else give it a convolutional stem and mimetic initialisation."
    remedy = remedies.locality(evidence)
    return [Finding("not_local", message, _mean(evidence), LEARNED, step, remedy=remedy, is_urgent=False)]
