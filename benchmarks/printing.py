"""Tables as the docs hold them."""

import numpy as np

from attnscope.intervals import mean_interval


def share(hits):
    return f"{sum(hits)} of {len(hits)}" + (f", {mean_interval(np.array(hits, float)):.0%}" if len(hits) > 1 else "")


def table(columns, rows):
    for line in (columns, ["---"] * len(columns)):
        print(f"| {' | '.join(line)} |")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
