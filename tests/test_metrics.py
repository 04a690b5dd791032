import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score
from torch import nn

import attnscope
from attnscope import intervals
from attnscope.data import sampling, similarity
from attnscope.metrics import maps, stability
from attnscope.metrics.classification import macro_average_precision
from tests.support import close

generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(generators, st.integers(2, 9), st.integers(2, 9))
def test_spread_is_scipys_entropy_and_ignores_scale(random, height, width):
    heat = random.random((3, height, width)) ** 4
    close(maps.spread(heat * 1e-6), scipy.stats.entropy(heat.reshape(3, -1), axis=1, base=height * width))


@given(st.integers(3, 15), st.integers(3, 15))
def test_a_flat_map_scores_chance(height, width):
    flat, mask = np.ones((1, height, width)), Image.new("L", (60, 60))
    mask.paste(255, (0, 0, 30, 60))
    assert (maps.concentration(flat)[0], maps.border(flat)[0]) == pytest.approx((0.1, 1))
    share, _, area = maps.against_mask(flat[0], mask)
    assert share == pytest.approx(area) == pytest.approx(0.5, abs=0.02)


@given(generators, st.integers(3, 12))
def test_stability_is_the_corrected_correlation(random, count):
    first = random.random((count, 4, 5)) + random.random((4, 5))
    second = first + random.random(first.shape)
    pairs = np.corrcoef(first.reshape(count, -1), second.reshape(count, -1))[:count, count:]
    unrelated = pairs[~np.eye(count, dtype=bool)].mean()
    close(stability.across_views(first, second), (pairs.diagonal() - unrelated) / (1 - unrelated))
    own, neighbours = np.corrcoef(first.reshape(count, -1)), np.roll(np.arange(count), 1)
    unrelated = own[~np.eye(count, dtype=bool)].mean()
    expected = (own[np.arange(count), neighbours] - unrelated) / (1 - unrelated)
    np.testing.assert_allclose(stability.across_neighbours(first, neighbours), expected, atol=1e-4)


def test_one_map_for_every_image_and_constant_maps_have_no_stability():
    for heat in (np.tile(np.arange(9.0).reshape(3, 3), (5, 1, 1)), np.ones((5, 3, 3))):
        assert np.isnan(stability.across_views(heat, heat)).all()


def brightness_model():
    """One logit: the mean over cells of a cell's brightness, where that is positive."""
    model = nn.Sequential(nn.Conv2d(3, 2, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 1))
    for parameter, value in zip(model.parameters(), (1 / 48, 0, 2, 0), strict=True):
        nn.init.constant_(parameter, value)
    return model


def test_views_are_moved_back_before_they_are_compared():
    images = torch.rand(8, 1, 6, 6).repeat_interleave(4, 2).repeat_interleave(4, 3).expand(-1, 3, -1, -1) + 0.5
    assert attnscope.capture(brightness_model(), images, stability=True).metrics["gradcam.view_stability"].min() > 0.99
    assert "gradcam.view_stability" not in attnscope.capture(brightness_model(), images).metrics


def test_deletion_and_insertion_are_the_areas_under_their_curves():
    cells = torch.randperm(10).view(1, 1, 2, 5) / 10 + 0.1
    images = cells.repeat_interleave(4, 2).repeat_interleave(4, 3).expand(-1, 3, -1, -1)
    found = attnscope.capture(brightness_model(), images, faithfulness=True).metrics
    ranked = np.sort(cells.flatten().numpy())[::-1]
    mean = np.full(10, ranked.mean())
    for name, top, rest in (("deletion", mean, ranked), ("insertion", ranked, mean)):
        curve = [scipy.special.expit(4 * np.r_[top[:n], rest[n:]].mean()) for n in range(11)]
        assert found[f"gradcam.{name}"][0] == pytest.approx(np.trapezoid(curve, dx=0.1), abs=1e-5)


@given(st.integers(2, 300), st.floats(0, 1))
def test_a_shares_interval_is_wilsons(count, share):
    right = int(share * count)
    estimate = intervals.mean_interval(np.arange(count) < right)
    expected = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("count", [40, 2000])
def test_a_means_interval_is_scipys_bootstrap(count):
    values = np.random.default_rng(1).exponential(size=count)
    low, high = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    estimate = intervals.mean_interval(np.append(values, np.nan))
    assert (estimate.low, estimate.high, estimate.images) == pytest.approx((low, high, count), abs=0.06 * (high - low))


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=60), st.integers(1, 40))
def test_a_subsample_treats_the_classes_alike(groups, count):
    rows = sampling.balanced(groups, count)
    taken = {name: sum(groups[row] == name for row in rows) for name in set(groups)}
    assert len(set(rows)) == min(count, len(groups))
    assert all(n >= min(max(taken.values()) - 1, groups.count(name)) for name, n in taken.items())


def test_neighbours_survive_a_change_of_exposure():
    originals = np.random.default_rng(0).integers(256, size=(300, 32, 32)).astype(np.uint8)
    darker = originals // 2 + 10
    assert (similarity.neighbours(np.concatenate([originals, darker]))[:300] == np.arange(300, 600)).all()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4), st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_average_precision_is_scikit_learns_with_ties_and_absent_classes(rows):
    labels, scores = np.array(rows)[:, 0], np.array(rows, float)[:, 1:]
    expected = np.mean([average_precision_score(labels == n, scores[:, n]) for n in set(labels)])
    assert macro_average_precision(scores, np.eye(3, dtype=bool)[labels]) == pytest.approx(expected)
