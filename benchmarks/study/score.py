"""Judge the forecast and the attention signals. Prints their tables of docs/evidence.md and draws its figure.

python -m benchmarks.study.score WORK [--fit]

With --fit it reads the development runs alone, and prints the forecast's weights.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import attnscope
from attnscope.diagnosis import pattern
from attnscope.diagnosis.evidence import Evidence
from attnscope.intervals import mean_interval
from attnscope.plots import Figure
from benchmarks.printing import share, table
from benchmarks.study import design

OF_HEADS = ["scatter", "collapse", "selectivity", "distance", "sink", "max_logit"]
OF_MAPS = ["spread", "concentration", "border", "view_stability", "neighbour_stability"]
HYPERPARAMETERS = ["log_rate", "decay", "warmup", "log_size", "augment", "noise", "attention_dropout"]
SHARES = (0.05, 0.1, 0.2)


def _auroc(truth, score):
    known = np.isfinite(score)
    truth, score = np.asarray(truth, bool)[known], np.asarray(score)[known]
    return roc_auc_score(truth, score) if 0 < truth.sum() < len(truth) else np.nan


def describe(outcome, run):
    """One row for one run. The truth comes from images outside the probes, the product's answers from the probes."""
    setting, found, curves = outcome["setting"], attnscope.diagnose(run), run.curves()
    accuracy = [outcome[split]["accuracy"] for split in ("train", "val")]
    train, val = (
        {name.rpartition(".")[2]: np.array(x, float) for name, x in outcome[split]["metrics"].items()}
        for split in ("train", "val")
    )
    row = setting | {"log_rate": np.log(setting["rate"]), "log_size": np.log(setting["size"])}
    row |= {"cell": f"{setting['data']} {setting['model']}", "gap": accuracy[0] - accuracy[1], "accuracy": accuracy[1]}
    row |= {"family": f"{row['cell']} {setting['number']}", "verdict": found.verdict, "pattern": found.pattern}
    row["truth"] = design.true_verdict(*accuracy, outcome["classes"], outcome["val"]["finite"])
    for name in {"confidence", *OF_HEADS, *OF_MAPS} & val.keys():
        row[name] = np.nanmean(val[name])
        row[f"{name} difference"] = np.nanmean(train[name]) - row[name]
    is_noisy = np.isin(outcome["train"]["rows"], outcome["wrong_labels"])
    for name, sign in (("confidence", -1), ("view_stability", -1), ("neighbour_stability", -1), ("loss", 1)):
        row[f"mistakes {name}"] = _auroc(val["correct"] == 0, sign * val[name])
        row[f"labels {name}"] = _auroc(is_noisy, sign * train[name])
    if found.pattern:
        row["collapsed"] = row["collapse"] - curves["val/collapse"][0] >= pattern.COLLAPSED
        row["path"] = curves["step"] / curves["step"][-1], curves["val/collapse"]
        for elapsed in SHARES:
            early = Evidence.of(run, round(elapsed * run.steps[-1]))
            row[f"forecast {elapsed}"] = pattern.forecast(early).probability
        row["features"] = pattern.forecast_features(early, -1)
        row |= {f"early {name}": early.curve(name)[-1] for name in ("collapse", "confidence", "max_logit")}
    return row


def interval(runs, measure):
    """A bootstrap over settings, so that the seeds of one setting count once."""
    families, random = list(runs.groupby("family").indices.values()), np.random.default_rng(0)
    draws = (
        np.concatenate([families[n] for n in random.integers(len(families), size=len(families))]) for _ in range(500)
    )
    low, high = np.nanquantile([measure(runs.iloc[rows]) for rows in draws], [0.025, 0.975])
    return "–" if np.isnan(value := measure(runs)) else f"{value:.2f} ({low:.2f} to {high:.2f})"


def fitted(runs, columns, truth):
    known = runs[(runs.part == "development") & runs[truth].notna()]
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(known[columns], known[truth].astype(str))


def forecasts(runs, parts):
    runs = runs.assign(hyper=fitted(runs, HYPERPARAMETERS, "collapsed").predict_proba(runs[HYPERPARAMETERS])[:, 1])
    scores = {f"forecast at {share:.0%} of the run": f"forecast {share}" for share in reversed(SHARES)}
    scores |= {"nothing changes from 20% on": "early collapse", "confidence at 20% (low)": "doubt"}
    scores |= {"hyperparameters": "hyper", "learning rate alone": "log_rate"}
    groups = [runs[p & runs.collapsed.notna()].assign(doubt=lambda r: -r["early confidence"]) for p in parts.values()]
    rows = [["runs that ended collapsed", *(f"{sum(g.collapsed)} of {len(g)}" for g in groups)]]
    for name, column in scores.items():
        rows.append([name, *(interval(g, lambda r, c=column: _auroc(r.collapsed, r[c])) for g in groups)])
    lead = (
        interval(g, lambda r: _auroc(r.collapsed, r["forecast 0.2"]) - _auroc(r.collapsed, r.hyper)) for g in groups
    )
    rows.append(["lead of the forecast over hyperparameters", *lead])
    rows.append(["heading right at 20%", *(share((g["forecast 0.2"] >= 0.5) == g.collapsed) for g in groups)])
    table(["AUROC for ending collapsed", *parts], rows)


def correlation(runs, signal, given=()):
    """Spearman's, with the gap, within each data set and architecture, and with the signals `given` held fixed."""
    runs = runs.dropna(subset=[signal, *given])
    fixed = np.column_stack([pd.get_dummies(runs.cell), *(rankdata(runs[name]) for name in given)]).astype(float)
    ranks = rankdata(runs[[signal, "gap"]], axis=0)
    return np.corrcoef((ranks - fixed @ np.linalg.lstsq(fixed, ranks)[0]).T)[0, 1]


def signals(runs, parts):
    rows, confidence = [], ("confidence", "confidence difference")
    for name in (f"{base}{kind}" for kind in ("", " difference") for base in ("confidence", *OF_HEADS, *OF_MAPS)):
        plain = [f"{correlation(runs[p], name):.2f}" for p in parts.values()]
        beyond = [interval(runs[p], lambda r, n=name: correlation(r, n, confidence)) for p in parts.values()]
        rows.append([name.replace("_", " "), *plain, *(["", ""] if name in confidence else beyond)])
    table(["signal", *parts, *(f"beyond confidence: {name}" for name in parts)], rows)
    rows = [
        [name.replace("_", " "), *(f"{mean_interval(runs[f'{task} {name}']):.2f}" for task in ("mistakes", "labels"))]
        for name in ("confidence", "view_stability", "neighbour_stability", "loss")
    ]
    table(["per image, mean AUROC over runs", "finds wrong predictions", "finds planted wrong labels"], rows)


def advice(runs, reruns):
    pairs = reruns.merge(runs, on=["family", "seed"], suffixes=("", " before"))
    gain = mean_interval(100 * (pairs.accuracy - pairs["accuracy before"]))
    print(
        f"The advice prevented the collapse in {share(~pairs.collapsed.astype(bool))}; accuracy {gain:+.1f} points.\n"
    )
    print(pairs.groupby("part before").collapsed.agg(lambda ended: share(~ended.astype(bool))), "\n")
    small = runs[runs.collapsed.notna() & (runs.part != "pretrained")]
    cells = small.groupby(["rate", "decay"]).collapsed.agg(lambda x: f"{sum(x)} of {len(x)}").unstack(fill_value="–")
    table(
        ["collapsed, by rate", *(f"weight decay {x:g}" for x in cells)], [[f"{k:g}", *x] for k, x in cells.iterrows()]
    )
    print(pd.crosstab(small.pattern, small.truth), "\n")


def draw(runs, path):
    figure = Figure((12, 3.6), layout="constrained")
    paths, attention, confidence = figure.subplots(1, 3)
    runs = runs[runs.collapsed.notna()]
    for (ended, group), colour in zip(runs.groupby("collapsed"), ("#3b82c4", "#d6493c"), strict=True):
        for course in group.path:
            paths.plot(*course, color=colour, linewidth=0.7, alpha=0.7)
        label = "ended collapsed" if ended else "did not"
        attention.scatter(group.scatter, 100 * group.gap, 14, colour, label=label)
        confidence.scatter(group["confidence"], 100 * group.gap, 14, colour)
    paths.axvline(0.2, color="0.3", linestyle=":")
    paths.set(xlabel="share of the run", ylabel="collapse", title="Collapse shows early")
    attention.set(xlabel="scatter at the end", ylabel="accuracy gap, points", title="Attention against the gap")
    confidence.set(xlabel="held-out confidence at the end", title="Confidence against the gap")
    attention.legend(frameon=False, loc="upper left")
    path.write_bytes(figure._repr_png_())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    outcomes = {path.with_suffix(""): json.loads(path.read_text()) for path in sorted(options.work.glob("*.json"))}
    wanted = {path: x for path, x in outcomes.items() if not options.fit or x["setting"]["part"] == "development"}
    every = pd.DataFrame([describe(outcome, attnscope.open_run(path)) for path, outcome in wanted.items()])
    if options.fit:
        known = every[every.collapsed.notna()]
        model = LogisticRegression().fit(np.stack(known.features), known.collapsed.astype(bool))
        print(np.round([*model.intercept_, *model.coef_[0]], 2))
        return
    runs = every[every.part != "rerun"].reset_index()
    print(pd.crosstab([runs.part, runs.cell], runs.truth), "\n")
    parts = {name: runs.part == name for name in design.PARTS}
    forecasts(runs, parts)
    signals(runs, {"development": parts["development"], "others": parts["test"] | parts["half new"]})
    advice(runs, every[every.part == "rerun"])
    print(
        runs[runs.part == "pretrained"][
            ["size", "rate", "gap", "truth", "verdict", "pattern", "collapse", "forecast 0.2"]
        ]
    )
    draw(runs, Path(__file__).parents[2] / "docs/study.png")


if __name__ == "__main__":
    main()
