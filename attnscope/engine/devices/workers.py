"""How many processes may prepare images for a GPU. Threads cannot keep up with one: they share the interpreter."""

import multiprocessing
import os
import shutil
import sys
from typing import Any

import torch

MOST = 12


def loader_settings(device: torch.device, batch_bytes: int) -> dict[str, Any]:
    """For a DataLoader. Empty where workers would not help, or might fail."""
    # A worker that is not forked imports the user's script again, which few scripts are written for.
    if device.type == "cpu" or sys.platform != "linux" or multiprocessing.current_process().daemon:
        return {}
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # Batches come back through shared memory, of which a container may have very little.
    room = shutil.disk_usage("/dev/shm").free // (4 * batch_bytes) if os.access("/dev/shm", os.W_OK) else 0
    count = min(min(len(os.sched_getaffinity(0)), room) // neighbours - 1, MOST)
    return (
        {"num_workers": count, "multiprocessing_context": "fork", "generator": torch.Generator()} if count > 0 else {}
    )
