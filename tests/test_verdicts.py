"""The verdict on planted answers: all images, one score, one best step, and what a plain gap misses."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve
from torch import nn
from torch.utils.data import TensorDataset

import attnscope
from attnscope import Recorder
from benchmarks.verdicts import coverage
from tests.support import SAMPLES
from tests.test_diagnosis import as_intended, names, recorded


class Echo(nn.Module):
    """Its outputs are written in the image, one row of them for each step."""

    def __init__(self, outputs):
        super().__init__()
        self.rows, self.head = nn.Parameter(torch.zeros(8)), nn.Linear(8, outputs, bias=False)
        nn.init.eye_(self.head.weight)
        self.at(0)

    def at(self, step):
        self.rows.data = torch.eye(8)[step]

    def forward(self, images):
        return self.head(self.rows @ images[:, 0])


def showing(labels, *outputs_by_step):
    images = torch.randn(len(labels), 3, 8, 8)
    for step, outputs in enumerate(outputs_by_step):
        images[:, 0, step, : outputs.shape[1]] = outputs
    return TensorDataset(images, labels)


def classes(counts):
    return torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))


def logits(counts, recalls, sureness=3.0):
    """For `classes(counts)`. The first images of each class are right, and the rest are taken for the next class."""
    said = [
        n if row < round(r * c) else (n + 1) % len(counts)
        for n, (c, r) in enumerate(zip(counts, recalls, strict=True))
        for row in range(c)
    ]
    return sureness * torch.eye(len(counts))[said]


def planted(counts, *recalls_by_step):
    return showing(classes(counts), *(logits(counts, recalls) for recalls in recalls_by_step))


def course(train, val, steps, outputs=2, out="run"):
    with Recorder(model := Echo(outputs), out, train, val, quiet=True) as recorder:
        for step in range(steps):
            model.at(step)
            recorder.record(step + 1)
    assert not recorder.failures
    return recorder


def test_the_last_verdict_rests_on_every_image():
    found = recorded(Echo(2), planted([700, 500], [0.99, 0.95]), planted([300, 100], [0.9, 0.61]))
    assert found.gap == pytest.approx(0.97 - 0.755)
    assert "all 1,200 training images" in found.summary and "all 400 held-out" in found.summary


def test_past_the_cap_the_training_images_are_a_stated_sample():
    found = recorded(Echo(2), planted([6000, 6000], [1, 1]), planted([50, 50], [1, 1]))
    assert "a sample of 10,000 training images" in found.summary


@pytest.mark.parametrize(
    ("train", "val", "verdict", "finding"),
    [
        (([950, 50], [1, 1]), ([380, 20], [1, 0]), "overfitting", "memorised_class"),
        (([950, 50], [1, 0]), ([380, 20], [1, 0]), "underfitting", "majority_class"),
        (([500, 500], [0.998, 1]), ([300, 300], [0.92, 0.92]), "overfitting", "error_ratio"),
        (([100] * 8, [1] * 8), ([60] * 8, [1] * 7 + [0.4]), "overfitting", "memorised_class"),
    ],
)
def test_what_a_ten_point_gap_in_plain_accuracy_misses(train, val, verdict, finding):
    found = recorded(Echo(len(train[0])), planted(*train), planted(*val))
    assert found.verdict == verdict and finding in names(found)
    assert "wrong_labels" not in names(found) or finding == "error_ratio"  # Missed defects are no wrong labels.


def test_a_held_out_loss_that_climbs_is_overfitting_and_stops_the_run():
    def split(recall):
        return showing(classes([100, 100]), *(logits([100, 100], [recall] * 2, x) for x in (1, 2, 8, 16, 24, 32)))

    recorder = course(split(1.0), split(0.96), 6)
    found = as_intended()
    assert (found.verdict, found.findings[0].name, recorder.should_stop) == ("overfitting", "climbing_loss", True)


def test_card_curves_onset_best_step_report_and_compare_agree(cli):
    train = planted([120, 14, 14], [1, 0, 0], [1, 0.5, 0.5], [1, 1, 1], [1, 1, 1])
    val = planted([60, 10, 10], [1, 0, 0], [1, 0.5, 0.5], [1, 0.6, 0.7], [1, 0.3, 0.2])
    for name in ("run", "twin"):
        course(train, val, 4, 3, name)
    found, history = attnscope.diagnose("run"), attnscope.open_run("run").history()
    assert (found.onset_step, found.best_step, found.gap) == (3, 3, pytest.approx(0.5))
    assert history["val/accuracy"].tolist() == pytest.approx([1 / 3, 2 / 3, 2.3 / 3, 0.5])
    assert attnscope.evaluate("run").score.mean == pytest.approx(2.3 / 3)
    assert attnscope.compare("run", "twin").table.balanced_accuracy.tolist() == pytest.approx([2.3 / 3] * 2)
    cli("report", "run")
    page = (attnscope.open_run("run").path / "report.html").read_text()
    assert (
        page.index("at step 3, on all 80 images") < page.index("balanced accuracy is 77%") < page.index("Training</h2>")
    )


def test_the_best_step_is_that_of_best_pt(runs):
    found = attnscope.diagnose(runs / "resnet")
    assert (found.best_step, found.best_checkpoint) == (torch.load(runs / "resnet/best.pt")["epoch"], "best.pt")


def test_a_gap_that_closed_from_above_is_no_cure():
    train = planted([200, 200], *[[1, 1]] * 4, [0.82, 0.82])
    course(train, planted([100, 100], *[[0.8, 0.8]] * 5), 5)
    assert "no_gain" in names(attnscope.diagnose("run"))


@pytest.mark.parametrize("name", coverage.CASES)
def test_the_gaps_interval_holds_its_coverage(name):
    assert 0.91 <= coverage.coverage(name, 300) <= 0.99


def test_several_labels_are_all_scored():
    labels = (torch.rand(400, 4) < 0.3).float()
    outputs = (2 * labels - 1) * torch.where(torch.rand(400, 4) < 0.25, -2, 2)
    found = recorded(Echo(4), showing(labels, 4 * labels - 2), showing(labels, outputs))
    expected = np.mean([metrics.balanced_accuracy_score(y, z > 0) for y, z in zip(labels.T, outputs.T, strict=True)])
    assert (found.verdict, found.gap) == ("overfitting", pytest.approx(1 - expected))


@pytest.mark.parametrize(
    ("outputs", "noise", "verdict"), [(1, 0.0, "healthy"), (1, 6.0, "overfitting"), (3, 6.0, "overfitting")]
)
def test_values_are_judged_by_explained_variance(outputs, noise, verdict):
    values = 40 + 10 * torch.randn(300, outputs)
    answers = values + noise * torch.randn_like(values)
    found = recorded(Echo(outputs), showing(values.squeeze(1), values), showing(values.squeeze(1), answers))
    assert (found.verdict, found.gap) == (verdict, pytest.approx(1 - metrics.r2_score(values, answers), abs=1e-5))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_signs_are_the_two_classes_of_one_logit(dtype):
    signs = 2 * classes([150, 50]) - 1
    held_out = signs + 2 * torch.randn(200)
    found = recorded(Echo(1), *(showing(signs.to(dtype), x[:, None]) for x in (signs, held_out)))
    assert found.verdict == "overfitting"
    assert found.gap == pytest.approx(1 - metrics.balanced_accuracy_score(signs, held_out.sign()), abs=1e-5)


class Unlisted(torch.utils.data.Dataset):
    def __init__(self, images, answers):
        self.images, self.answers = images, answers

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        return self.images[row], self.answers[row]


def test_one_image_with_two_labels_makes_a_multilabel_task_though_it_is_no_probe():
    rows = torch.eye(3)[classes([20, 20, 20])]
    rows[30, 0] = 1
    images = Unlisted(*showing(rows, 2 * rows - 1).tensors)
    recorded(Echo(3), images, images, probes=15)
    run = attnscope.open_run("run")
    assert 30 not in run.load().arrays["positions"]
    assert (run.predictions().task.name, run.predictions().counted.sum()) == ("multilabel", 60)


def test_any_other_target_gets_a_reason_for_no_verdict():
    masks = TensorDataset(torch.randn(40, 3, 8, 8), torch.randint(2, (40, 8, 8)))
    found = recorded(Echo(2), masks, masks)
    assert found.verdict == "not_enough_data" and "no targets that fit" in found.summary


@pytest.mark.parametrize("outputs", [1, 2, 5])
def test_a_reviewers_figures_are_scikit_learns(outputs):
    labels = torch.randint(max(outputs, 2), (300,))
    scores = torch.randn(300, outputs) + 1.5 * torch.eye(max(outputs, 2))[labels, -outputs:]
    recorded(Echo(outputs), *[showing(labels, scores)] * 2)
    found = attnscope.evaluate("run")
    chances = (torch.cat([0 * scores, scores], 1) if outputs == 1 else scores).softmax(1).numpy()
    said, labels = chances.argmax(1), labels.numpy()
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, said)
    assert found.confusion.tolist() == metrics.confusion_matrix(labels, said).tolist()
    assert [x.recall.mean for x in found.classes] == pytest.approx(recall)
    assert [x.precision.mean for x in found.classes] == pytest.approx(precision)

    right, sure = calibration_curve(said == labels, chances.max(1), n_bins=10)
    assert [*found.calibration.accuracy, *found.calibration.confidence] == pytest.approx([*right, *sure], abs=1e-5)
    if outputs <= 2:
        assert (found.positive.specificity.mean, found.positive.recall.mean) == pytest.approx(recall)
        assert found.roc.area.mean == pytest.approx(metrics.roc_auc_score(labels, chances[:, 1]))


def remark(first, second):
    return attnscope.compare(first, second).remarks[0]


def test_compare_ranks_only_one_task_on_images_that_both_held_out():
    train, val = planted([100, 100], [1, 1], [0.8, 0.8]), planted([150, 150], [0.9, 0.9], [0.7, 0.7])
    for name, step, outputs, splits in (
        ("good", 0, 2, (train, val)),
        ("poor", 1, 2, (train, val)),
        ("swapped", 0, 2, (val, train)),
        ("wider", 0, 3, (train, val)),
    ):
        (model := Echo(outputs)).at(step)
        with Recorder(model, name, *splits, quiet=True) as recorder:
            recorder.record(1)
    attnscope.capture_run(Echo(2), val, "unnamed")
    assert "good is 20.0 points ahead of poor" in remark("good", "poor") and "same 300" in remark("poor", "good")
    assert "not ranked: no images were held out for both" in remark("good", "swapped")
    assert "not ranked: they have different tasks" in remark("good", "wider")
    assert "not known to be held out" in remark("good", "unnamed")


@pytest.mark.parametrize("in_another_unit", [lambda x: x / 90, lambda x: (x - x.mean()) / x.std(), torch.log1p])
def test_values_that_the_loop_rescales_get_no_verdict(in_another_unit):
    values = 60 * torch.rand(200, 1)
    found = recorded(Echo(1), *[showing(values[:, 0], in_another_unit(values))] * 2)
    assert (found.verdict, found.findings[0].name) == ("not_enough_data", "misread_targets")


def test_a_narrow_range_of_held_out_values_is_not_overfitting():
    wide, narrow = torch.randn(200, 1), 0.25 * torch.randn(200, 1)
    found = recorded(Echo(1), *(showing(x[:, 0], x + 0.1 * torch.randn_like(x)) for x in (wide, narrow)))
    assert (found.verdict, found.findings[0].name) == ("not_enough_data", "unlike_splits")


def test_labels_that_the_loop_renumbers_are_no_divergence():
    labels = classes([40] * 3)
    split = showing(labels + 1, *(sureness * torch.eye(3)[labels] for sureness in (0.1, 12)))
    course(split, split, 2, 3)
    assert attnscope.diagnose("run").findings[0].name == "unread_targets"


def test_a_class_that_one_split_lacks_is_named_and_left_out_alike_everywhere():
    val = planted([50, 50, 50], [0.8, 0.6, 0])
    found = recorded(Echo(3), planted([50, 50, 50], [1, 1, 1]), TensorDataset(*(x[:100] for x in val.tensors)))
    assert "100 of 150 training" in found.summary and names(found)["missing_classes"].evidence == (
        "2: no held-out image",
    )
    assert attnscope.evaluate("run").score.mean == pytest.approx(1 - found.gap)


@pytest.mark.parametrize(
    ("classes", "positive"),
    [("defect no_defect", "defect"), ("def_front ok_front", "def_front"), ("not_ok ok", "not_ok"), ("cat dog", "dog")],
)
def test_sensitivity_is_of_the_class_that_is_looked_for(classes, positive):
    recorded(Echo(2), *[planted([40, 40], [1, 0.5])] * 2, classes=classes.split())
    assert attnscope.evaluate("run").positive.name == positive


def test_steps_that_rest_on_a_sample_say_so_and_the_export_has_every_scored_image(cli):
    course(*[planted([100, 100], [1, 0.5], [1, 1])] * 2, 2)
    assert "a sample of 96 images" in " ".join(cli("diagnose", "run")[1].split())
    cli("export", "run")
    assert len(Path("run/metrics.csv").read_text().splitlines()) == 1 + 400


def test_files_with_no_labels_are_told_to_get_some(data):
    unlabelled = attnscope.list_images(data / "images")
    unlabelled = replace(unlabelled, samples=[replace(x, target=None) for x in unlabelled][::10])
    found = attnscope.diagnose(attnscope.capture_run(SAMPLES / "ckpt.pt", unlabelled))
    assert "It takes labels" in found.summary and "CSV list" in found.findings[0].next_step
