import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from attnscope.models import small_models  # noqa: F401

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "samples"


def unavailable(reason):
    (pytest.fail if os.environ.get("ATTNSCOPE_TEST_EVERYTHING") else pytest.skip)(reason)


def fetched(load, *arguments, **options):
    try:
        return load(*arguments, **options)
    except Exception as error:
        unavailable(f"pretrained weights cannot be downloaded: {str(error)[:200]}")


def photos():
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


def lively(model):
    """Fresh models attend almost uniformly and have dead branches, under which many mistakes would pass."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "qkv" in name and parameter.ndim == 2:
                parameter.normal_(std=1.5 * parameter.shape[1] ** -0.5)
            elif parameter.ndim == 1 and name.endswith("weight"):
                parameter.uniform_(0.5, 1.5)
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.add_(0.2 * torch.rand_like(buffer))
    return model.eval()


def vit(**settings):
    return lively(timm.create_model("vit_mini", **{"num_classes": 4, "img_size": 32, "patch_size": 8} | settings))


def resnet(**settings):
    return lively(timm.create_model("resnet_mini", **{"num_classes": 4} | settings))


def close(actual, expected, tolerance=1e-4):
    """Within `tolerance` of the largest expected value."""
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    assert np.shape(actual) == expected.shape
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def python(*arguments, ranks=1):
    """What a new process prints."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(launcher if ranks > 1 else []), *map(str, arguments)]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def interrupted_after(epochs):
    """Ctrl-C, as `train` begins the next epoch."""
    from attnscope.training.learner import Learner

    epoch = Learner.epoch

    def interrupted(self, number, *rest):
        if number > epochs:
            raise KeyboardInterrupt
        return epoch(self, number, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "epoch", interrupted)
        yield
