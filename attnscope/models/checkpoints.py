"""Opening checkpoint files without letting them run code, and writing our own."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.utils._pytree import tree_leaves

from attnscope.errors import ModelError, first_line
from attnscope.schema.preprocess import Preprocess
from attnscope.store import atomic
from attnscope.tasks import Task

FORMAT_VERSION = 2
SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".tar", ".pkl")
MAX_BYTES = 32 << 30
# Some of timm's arguments name files to load, so a checkpoint may set only these.
ARGUMENTS = {"num_classes", "in_chans", "img_size", "patch_size", "global_pool", "conv_stem"}


class Inert:
    """Stands in for every class and function that a pickle names. It keeps its state and does nothing."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _unpickle(path: Path) -> Any:
    stand_ins: list[Any] = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ValueError("it is TorchScript, which hides its layers; save the state dict instead")
            if sum(member.file_size for member in archive.infolist()) > 4 * path.stat().st_size + (1 << 26):
                raise ValueError("it would unpack to many times its size")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(type("Inert", (Inert,), {}), name) for name in names]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def repeats() -> Callable[[Any], bool]:
    """A test of whether a part was met before. A small pickle can hold one part a billion times over."""
    met: set[int] = set()

    def is_repeat(part: Any) -> bool:
        count = len(met)
        met.add(id(part))
        return len(met) == count

    return is_repeat


def read(path: Path) -> Any:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ModelError(f"{path} is past the limit of {MAX_BYTES >> 30} GiB for a checkpoint.")
    try:
        content = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle(path)
        sizes = [leaf.numel() for leaf in tree_leaves(content, repeats()) if isinstance(leaf, torch.Tensor)]
    except Exception as error:
        is_refused = "weights_only" in str(error).lower().replace(" ", "_")
        cause = "it is not a PyTorch file, or holds more than weights" if is_refused else first_line(error)
        raise ModelError(f"{path} is not a checkpoint that can be opened: {cause}") from error
    if max(sizes, default=0) > size + (1 << 20):
        raise ModelError(f"{path} is damaged: it declares a tensor that is larger than the file.")
    version = content.get("attnscope", 0) if isinstance(content, dict) else 0
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(f"{path} was written by a newer attnscope (format {version}). Upgrade attnscope.")
    return content


def description(arch: str, arguments: dict[str, Any], task: Task, preprocess: Preprocess, run: str) -> Any:
    """What a checkpoint of ours says of itself. `run` is the digest of its run's identity."""
    return {
        "attnscope": FORMAT_VERSION,
        "arch": arch,
        "arguments": arguments,
        "task": task.name,
        "classes": list(task.classes),
        "preprocess": preprocess.to_dict(),
        "run": run,
    }


def write(path: Path, content: dict[str, Any]) -> None:
    """`torch.load(path, weights_only=True)` opens it."""
    torch.save(content, buffer := io.BytesIO())
    atomic.write(path, buffer.getbuffer())
