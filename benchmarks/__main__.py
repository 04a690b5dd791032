"""Print the table of docs/speed.md, on a GPU where there is one. Run nothing else meanwhile."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import checks, commands, paths, peers, timing, training
from benchmarks.printing import table

PARTS = {
    part.__name__: part
    for part in (
        commands.small_folder, commands.large_folder, commands.first_capture, commands.from_files,
        training.training, checks.closing, checks.growth,
        peers.gradcam, peers.attention, peers.to_disk, peers.legrad, paths.scale, paths.start_up,
        paths.viewer, paths.recorder, paths.small_recorder, paths.other_models, paths.precision,
    )
}  # fmt: skip

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--work", type=Path, help="A folder in which to keep the generated images and runs.")
options = parser.parse_args()
name = torch.cuda.get_device_name() if timing.DEVICE.type == "cuda" else timing.DEVICE
print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
with tempfile.TemporaryDirectory() as scratch:
    (work := options.work or Path(scratch)).mkdir(exist_ok=True)
    table(["work", "target", "measured"], (row for name in options.only for row in PARTS[name](work)))
