"""Replaying a training step as one CUDA graph. A GPU runs a small model's kernels faster than Python queues them."""

import gc
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from attnscope.engine import guard

Step = Callable[..., Tensor]
MOST_MEMORY = 0.25
"""Of the GPU's. A graph keeps its activations while the run is recorded, and a larger step gains nothing."""


def _waits_for_the_gpu(step: Step, inputs: Sequence[Tensor]) -> bool:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def graphed(step: Step, model: nn.Module, examples: Sequence[Tensor]) -> Step:
    """For inputs like `examples`, or else `step` itself where a graph cannot hold it.

    `step` must set the gradients anew and change no weight. The model's buffers and the random state stay as they are.
    """
    device, graph = examples[0].device, torch.cuda.CUDAGraph()
    inputs, stream = [x.clone() for x in examples], torch.cuda.Stream(device)
    with guard.own_device_randomness(device), ExitStack() as undo:
        for buffer in model.buffers():
            undo.callback(buffer.copy_, buffer.clone())
        undo.callback(torch.cuda.synchronize, device)
        torch.cuda.empty_cache()
        most = torch.cuda.memory_reserved(device) + MOST_MEMORY * torch.cuda.mem_get_info(device)[1]
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            step(*inputs)  # The first sets up cuDNN and cuBLAS.
            if torch.cuda.memory_reserved(device) > most or _waits_for_the_gpu(step, inputs):
                return step
        if gc.isenabled():  # Freeing an earlier graph would spoil this one.
            gc.disable()
            undo.callback(gc.enable)
        # Other threads, such as the loader's, may use CUDA meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = step(*inputs)

    def replay(*given: Tensor) -> Tensor:
        for kept, new in zip(inputs, given, strict=True):
            kept.copy_(new)
        graph.replay()
        return result

    return replay
