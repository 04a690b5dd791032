"""A few of the parity suite's scripts, on synthetic images."""

import pytest
import timm

from attnscope.data import synthetic
from benchmarks.parity.check import SAME, check
from tests.support import fetched


@pytest.mark.parametrize(
    ("name", "weights"),
    [("no_normalize150", "mobilenetv3_small_100.lamb_in1k"), ("loop_kfold", "resnet18.a1_in1k")],
)
def test_a_users_script_gets_its_own_predictions_or_no_verdict(name, weights, tmp_path):
    fetched(timm.create_model, weights, pretrained=True)
    for split, count, seed in (("train", 10, 1), ("val", 8, 2)):
        synthetic.write(tmp_path / "images" / split, tmp_path / "masks", count, 32, seed)
    bare, flagged = check(name, tmp_path, tmp_path / "images")
    assert bare["agreement"] >= SAME or bare["names_flag"]
    assert (flagged or bare)["agreement"] >= SAME and not (bare["is_wrong"] or (flagged or bare)["is_wrong"])
