"""Each task's figures, against scikit-learn's and torch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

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
