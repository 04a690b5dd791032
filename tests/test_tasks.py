"""Each task's figures, against scikit-learn's and torch's."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

import attnscope
from attnscope.drawing import series
from attnscope.tasks import task_for
from attnscope.tasks.task import Answers
from tests.support import close

generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(generators, st.sampled_from([1, 2, 5]))
@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_one_class_for_each_image(random, outputs):
    logits, task = 30 * random.normal(size=(40, outputs)), task_for(outputs)(outputs)
    labels = task.labels(random.integers(task.class_count, size=40).tolist())
    found, z, y = task.per_image(logits, labels), torch.tensor(logits), torch.tensor(labels)
    if outputs == 1:
        loss, predicted = F.binary_cross_entropy_with_logits(z[:, 0], y.double(), reduction="none"), logits[:, 0] > 0
    else:
        loss, predicted = F.cross_entropy(z, y.long(), reduction="none"), logits.argmax(1)
    close(found["metrics/loss"], loss)
    score = task.score(Answers(labels, found["predicted"]))
    assert (
        score.low <= score.mean == pytest.approx(balanced_accuracy_score(labels, predicted))
        and score.mean <= score.high
    )


def test_a_target_that_is_no_class_is_never_rounded_to_one():
    task = task_for(3)(3, class_order={"cat": 2})
    targets = ["cat", "dog", 1, 1.0, 0.6, 3, -100, (0.1, 0.0, 0.9), (1.0, 1.0, 0.0), None]
    assert task.labels(targets).tolist() == [2, -1, 1, 1, -1, -1, -1, 2, -1, -1]


@pytest.mark.parametrize(
    ("outputs", "targets", "name"),
    [
        (1, [0, 1], "binary"),
        (1, [0.0, 1.0], "binary"),
        (1, ["bad", "good"], "binary"),
        (1, [0.2, 0.5, 0.9], "regression"),
        (1, ["23", "41", "67"], "regression"),
        (2, [(0.1, 7.0), (0.5, 3.0), (0.9, 1.0)], "regression"),
        (3, [0, 1, 2], "multiclass"),
        (3, [(1.0, 0.0, 0.0), (0.0, 0.0, 1.0)], "multiclass"),
        (3, [(1.0, 1.0, 0.0), (0.0, 0.0, 1.0)], "multilabel"),
        (3, ["a|b", "c", "b", "a"], "multilabel"),
        (None, ["scab", "rust", "scab rust"], "multilabel"),
        (None, ["['a', 'b']", "['a']"], "multilabel"),
        (None, ["mild", "very mild", "severe"], "multiclass"),
        (None, ["corn rust", "corn blight", "rice rust", "rice blight", "rye rust", "rye blight"], "multiclass"),
    ],
)
def test_the_task_is_told_from_the_targets(outputs, targets, name):
    assert task_for(outputs, targets).name == name


@pytest.mark.parametrize(
    ("task", "label", "caption"),
    [
        ("binary", lambda n: "ab"[n % 2], r"[ab]: (right|said [ab]), \d+%"),
        ("multilabel", lambda n: ("a", "b", "a|c", "b|c")[n % 4], r"[abc, ]+: (right, \d+%|(missed|added) [\w,; ]+)"),
        ("regression", lambda n: 100.5 + n, r"true 1\d\d.5; said [\d.]+"),
    ],
)
def test_each_task_trains_and_is_captured_reported_and_exported(cli, data, task, label, caption):
    files = sorted(data.glob("images/*/*/*.jpg"))
    rows = (f"{file},{label(n)},{file.parts[-3]}" for n, file in enumerate(files))
    Path("list.csv").write_text("\n".join(["file,label,split", *rows]))
    flags = ["--task", task] if task == "binary" else []
    assert (
        cli("train", "list.csv", "--model", "resnet-mini", "--epochs", 2, "--size", 32, "--out", "run", *flags)[0] == 0
    )
    again, best = attnscope.capture_run("run/best.pt", "list.csv", "again"), attnscope.evaluate("run")
    assert again.info.task_name == task
    close(again.predictions().logits, best.predictions.logits)
    assert re.fullmatch(caption, series.caption(again.load(), 0)) and again.load().maps["gradcam"].any()
    for command in (["report", "run"], ["export", "run"], ["diagnose", "again"], ["compare", "run", "again"]):
        code, printed = cli(*command)
        assert code == 0
    assert "level" in printed
