"""Every public name says what it takes, and none draws from the user's random generators."""

import inspect
import re
import sys
from pathlib import Path

import pytest

import attnscope
from attnscope import plots
from attnscope.training import lightning, transformers
from tests.support import python

FUNCTIONS = [value for name in attnscope.__all__ if inspect.isfunction(value := getattr(attnscope, name))]
FUNCTIONS += [attnscope.Recorder, lightning.RecorderCallback, transformers.RecorderCallback]
FUNCTIONS += [plots.curves, plots.heads, plots.overlays, plots.triangle]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_option_is_in_the_signature_and_the_docstring(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert re.search(rf"^ +{name}: |`{name}`", function.__doc__, re.MULTILINE), name


FRESH = """
import os, random, sys
import numpy as np, torch
from torch import nn

RUN, OTHER, DATA = sys.argv[1:4]
def net():
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4))
model, images = net(), torch.utils.data.TensorDataset(torch.randn(8, 3, 16, 16), torch.arange(8) % 4)

def state():
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), keys.tolist(), position, torch.get_rng_state().tolist()

for code in sys.argv[4:]:
    if not os.fork():  # so that each is the first use in its process
        before = state()
        exec("import attnscope; " + code)
        print(code, state() == before, flush=True)
        os._exit(0)
    os.wait()
"""
USES = [
    "[getattr(attnscope, name) for name in attnscope.__all__]",
    "from attnscope import plots; plots.curves(RUN)._repr_png_()",
    "r = attnscope.Recorder(model, 'a', images, images, methods=['hirescam']); r.record(0); r.close()",
    "c = attnscope.capture(model, DATA, size=16, progress=True); c.table(); c.summary(); c._repr_html_()",
    "attnscope.capture_run(RUN, DATA)._repr_html_()",
    "attnscope.open_run(RUN).history(); attnscope.open_run(RUN).state; attnscope.diagnose(RUN)._repr_html_()",
    "attnscope.compare(RUN, OTHER)._repr_html_()",
    "attnscope.train(DATA, 'resnet-mini', 'b', 1, size=16, probes=4)",
    "import attnscope.training.lightning",
    "import attnscope.training.transformers",
]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_first_use_in_a_fresh_process_draws_no_random_number(runs, data):
    Path("fresh.py").write_text(FRESH)
    printed = python("fresh.py", runs / "vit", runs / "resnet", data, *USES)
    assert printed.splitlines() == [f"{code} True" for code in USES]
