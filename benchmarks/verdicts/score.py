"""Print how often the verdict on the study's runs is the true one.

python -m benchmarks.verdicts.score WORK
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import pandas as pd

import attnscope
from benchmarks.printing import share, table
from benchmarks.verdicts import design, truth
from benchmarks.verdicts.problems import PROBLEMS


def describe(setting, work):
    outcome, run = json.loads((work / f"{setting.name}.json").read_text()), attnscope.open_run(work / setting.name)
    found, gap = attnscope.diagnose(run), outcome["train"]["score"] - outcome["third"]["score"]
    task = PROBLEMS[setting.problem][1]
    return {
        "name": setting.name,
        "task": task,
        "is_task_right": run.info.task_name == task,
        "is_pretrained": setting.is_pretrained,
        "is_imbalanced": setting.problem in ("clothes_long_tail", "shirts", "cells_defective", "cells_graded"),
        "truth": truth.verdict(outcome),
        "signs": ", ".join(truth.signs(outcome)),
        "verdict": found.verdict,
        "findings": [finding.name for finding in found.findings],
        "train": outcome["train"]["score"],
        "true_gap": gap,
        "gap": found.gap,
        "covers": bool(found.gap_interval) and found.gap_interval[0] <= gap <= found.gap_interval[1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    runs = pd.DataFrame([describe(setting, work) for setting in design.settings()])
    parts = {"all": runs, **dict(list(runs.groupby("task")))}
    parts |= {"imbalanced classes": runs[runs.is_imbalanced], "fine-tunings": runs[runs.is_pretrained]}
    rows = [
        [name, share(x.verdict == x.truth), share(x[x.truth == "healthy"].verdict != "healthy"), share(x.covers)]
        for name, x in parts.items()
    ]
    table(["runs", "verdict right", "false alarms on healthy runs", "interval holds the third split's gap"], rows)
    print(f"The task was told rightly from the targets in {share(runs.is_task_right)}.\n")
    print(pd.crosstab(runs.truth, runs.verdict), "\n")
    print("Findings on healthy runs:", dict(Counter(runs[runs.truth == "healthy"].findings.sum())), "\n")
    wrong = runs[runs.verdict != runs.truth]
    print(wrong[["name", "truth", "signs", "verdict", "train", "true_gap", "gap", "findings"]].round(3).to_string())


if __name__ == "__main__":
    main()
