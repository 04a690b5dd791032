"""Does attention scatter, collapse or select, and where is it heading?"""

from typing import Any

import numpy as np

from attnscope.diagnosis import remedies
from attnscope.diagnosis.evidence import Evidence, showing_heads
from attnscope.schema.findings import Finding, Forecast
from attnscope.schema.run_info import RunKind

COLLAPSED = 0.35
SCATTERED = 0.80
EARLY = 0.2
"""The share of a run that the forecast is made from."""
FORECAST_WEIGHTS = (-2.14, 1.16, 0.94)
"""Of a logistic model on 1 and `forecast_features`, as `benchmarks.study.score` fits it."""
SURE = 0.7
AGAINST_COLLAPSE = (
    "Divide the learning rate by 10, warm it up over a tenth of the run, and set weight decay to at least 0.05."
)
SENTENCES = {
    "scattered": "Attention is scattered: queries look almost everywhere.",
    "collapsed": "Attention has collapsed: queries all look at the same few tokens.",
    "selective": "Attention is selective: it favours some tokens without being stuck on one.",
}


def classify(scatter: float, collapse: float) -> str | None:
    if not np.isfinite(scatter + collapse):
        return None
    return "collapsed" if collapse >= COLLAPSED else "scattered" if scatter >= SCATTERED else "selective"


def sentence(pattern: str | None) -> str:
    return SENTENCES.get(pattern or "", "")


def _means(evidence: Evidence) -> dict[str, np.ndarray]:
    """[head, 2] by layer. A layer with one query has nothing to be selective between, and is left out."""
    scatter, collapse = map(evidence.main.head_means, ("scatter", "collapse"))
    kept = [name for name, layout in evidence.info.layers.items() if layout.query_grid or layout.query_prefix > 1]
    return {name: np.stack([scatter[name], collapse[name]], 1) for name in kept}


def by_head(evidence: Evidence) -> dict[str, list[str]]:
    return {name: [classify(*head) or "undefined" for head in heads] for name, heads in _means(evidence).items()}


def _started_at(evidence: Evidence) -> float:
    """The collapse at step 0, or NaN if that is lost. It is counted from there: pretrained models have sinks."""
    collapse = evidence.curve("collapse")
    return float(collapse[0]) if len(collapse) > 1 and evidence.steps[0] <= 0 else 0.0


def overall(evidence: Evidence) -> str | None:
    if not (means := _means(evidence)):
        return None
    scatter, collapse = np.mean([heads.mean(0) for heads in means.values()], 0)
    return classify(scatter, collapse - _started_at(evidence))


def early_index(evidence: Evidence) -> int | None:
    """The record that a forecast is made from: the last one in the first fifth of the run, and not the start."""
    steps = evidence.steps
    usable = np.flatnonzero(np.isfinite(evidence.curve("collapse")) & (steps > 0))
    if evidence.info.kind != RunKind.TRAINING or not len(usable):
        return None
    planned = evidence.info.planned
    early = usable[steps[usable] <= EARLY * planned] if planned else usable
    return int(early[-1] if len(early) else usable[0])


def forecast_features(evidence: Evidence, index: int) -> np.ndarray:
    collapse = max(evidence.curve("collapse")[index] - _started_at(evidence), 1e-3)
    logits = evidence.curve("max_logit")
    return np.log([collapse, max(np.nan_to_num(logits[index], nan=10.0), 0.1)])


def forecast(evidence: Evidence) -> Forecast | None:
    if (index := early_index(evidence)) is None or np.isnan(_started_at(evidence)):
        return None
    odds = np.exp(np.dot(FORECAST_WEIGHTS, [1, *forecast_features(evidence, index)]))
    probability = float(odds / (1 + odds))
    return Forecast("collapse" if probability >= 0.5 else "scatter", probability, int(evidence.steps[index]))


def findings(evidence: Evidence, verdict: str, pattern: str | None, ahead: Forecast | None) -> list[Finding]:
    means, remedy = _means(evidence), remedies.lower_rate(evidence, weight_decay=0.05)

    def worst(column: int) -> tuple[float, dict[str, Any]]:
        heads = [(values[column], (name, n)) for name, layer in means.items() for n, values in enumerate(layer)]
        mean = float(np.mean([layer[:, column].mean() for layer in means.values()]))
        return mean, showing_heads([head for _, head in sorted(heads, reverse=True)[:5]])

    if pattern == "collapsed":
        value, heads = worst(1)
        step = AGAINST_COLLAPSE
        if verdict == "healthy":
            remedy = {}
            step = "Look at the maps: where one spot decides the class, every query may rightly look at it."
        return [
            Finding(
                "collapsed", sentence(pattern), value, COLLAPSED + _started_at(evidence), step, **heads, remedy=remedy
            )
        ]
    is_early = evidence.steps[-1] < (evidence.info.planned or np.inf) / 2
    if ahead and ahead.probability >= SURE and is_early:
        message = f"At step {ahead.step}, attention is heading for collapse ({ahead.probability:.0%} likely)."
        return [
            Finding("collapse_ahead", message, ahead.probability, SURE, AGAINST_COLLAPSE, **worst(1)[1], remedy=remedy)
        ]
    if pattern == "scattered" and verdict == "overfitting":
        value, heads = worst(0)
        message = f"{sentence(pattern)} Healthy runs show this too, so it is no sign of overfitting."
        step = "Try a CNN, a hybrid or pretrained weights."
        return [Finding("scattered", message, value, SCATTERED, step, **heads, is_urgent=False)]
    return []
