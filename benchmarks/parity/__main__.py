"""Train every script of the parity suite, and print how closely attnscope reproduces it.

python -m benchmarks.parity DATA WORK [--only NAME...]

DATA holds beans/, cifar10/ and magnetic_tile/. It can be stopped and started at will.
"""

import argparse
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.parity import data, scripts
from benchmarks.parity.check import SAME, check, script
from benchmarks.printing import table

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
names = [module.name for module in pkgutil.iter_modules(scripts.__path__)]
parser = argparse.ArgumentParser(
    "python -m benchmarks.parity", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
)
parser.add_argument("data", type=Path)
parser.add_argument("work", type=Path)
parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
options = parser.parse_args()
data.prepare(options.data, options.work / "data")
results = {}
for name in options.only:
    results[name] = check(name, options.work)
    print(name, *results[name], file=sys.stderr, flush=True)

rows = []
for name, (bare, flagged) in results.items():
    verdict = bare["verdict"] + " (WRONG)" * bare["is_wrong"]
    rows.append(
        [name, script(name).KIND, f"{bare['agreement']:.1%}", verdict, f"{flagged['agreement']:.1%}" if flagged else ""]
    )
table(["script", "kind", "same predictions", "verdict", "with flags"], rows)

rows = []
for part in sorted({getattr(script(name), "PART", "development") for name in results}):
    own = [result for name, result in results.items() if getattr(script(name), "PART", "development") == part]
    missed = [bare for bare, _ in own if bare["agreement"] < SAME]
    flagged = [result for _, result in own if result]
    rows.append([
        part,
        f"{len(own) - len(missed)} of {len(own)}",
        f"{sum(bare['names_flag'] for bare in missed)} of {len(missed)}",
        str(sum(bare["verdict"] == "not_enough_data" for bare, _ in own)),
        str(sum(result["is_wrong"] for pair in own for result in pair if result)),
        f"{sum(result['agreement'] >= SAME for result in flagged)} of {len(flagged)}",
    ])  # fmt: skip
table(
    [
        "scripts",
        "match with no flag",
        "of the rest, no verdict",
        "no verdict in all",
        "wrong verdicts",
        "match with flags",
    ],
    rows,
)
