"""Rebuild the index by which bare state dicts are recognised. Run it after a timm or torchvision release."""

import json
import warnings
from collections import defaultdict
from pathlib import Path

import timm
import torchvision
from rich.progress import track

from attnscope.models import architectures
from attnscope.models.fingerprint import fingerprint


def main() -> None:
    warnings.simplefilter("ignore")
    names = timm.list_models() + [f"torchvision/{n}" for n in torchvision.models.list_models(torchvision.models)]
    index = defaultdict(list)
    for name in track(names):
        try:
            index[fingerprint(architectures.outline(name, {}).state_dict())].append(name)
        except Exception as error:
            print(f"left out {name}: {error}")
    rows = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in index.items()]
    Path(architectures.__file__).with_suffix(".json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
