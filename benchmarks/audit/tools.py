"""One tool on one folder, in a process of its own: its groups of duplicates and its times, as JSON."""

import json
import os
import sys
import time


def _attnscope():
    import cv2  # noqa: F401 (the search would import it, and imports are timed apart)

    from attnscope import audit

    return lambda folder: audit(folder).duplicates


def _cleanvision(**options):
    from cleanvision import Imagelab

    def find(folder):
        lab = Imagelab(data_path=folder, verbose=False)
        lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False, **options)
        return [list(paths) for kind in ("exact_duplicates", "near_duplicates") for paths in lab.info[kind]["sets"]]

    return find


TOOLS = {"attnscope": _attnscope, "CleanVision": _cleanvision, "CleanVision, one job": lambda: _cleanvision(n_jobs=1)}

if __name__ == "__main__":
    find = TOOLS[sys.argv[1]]()
    started, used = time.perf_counter(), sum(os.times()[:4])
    groups = find(sys.argv[2])
    print(json.dumps({"groups": groups, "seconds": time.perf_counter() - started, "cpu": sum(os.times()[:4]) - used}))
