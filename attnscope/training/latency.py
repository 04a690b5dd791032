"""How long a model takes on one image, as it is and exported."""

import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from attnscope.engine import guard
from attnscope.engine.devices.ranks import choose_device
from attnscope.errors import ModelError, first_line
from attnscope.models.loading import load_model


def _milliseconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 8 or (sum(times) < 0.5 and len(times) < 200):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[3:])


def native(model: nn.Module, shape: tuple[int, ...]) -> float:
    image = torch.zeros(1, *shape, device=guard.placement(model)[0])
    with guard.borrowed(model):
        return _milliseconds(lambda: model(image).cpu())


def exported(model: nn.Module, shape: tuple[int, ...]) -> float:
    """In ONNX Runtime: float16 where it has a CUDA GPU, or else float32 on the processor."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ModelError("Exported latency needs: pip install onnx onnxruntime onnxscript") from error
    on_gpu = torch.cuda.is_available() and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    device, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    model = copy.deepcopy(model).to(device, dtype).eval()
    image = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.onnx.export(model, (image,), Path(folder) / "model.onnx", input_names=["image"], verbose=False)
        except Exception as error:
            raise ModelError(f"The model cannot be exported to ONNX: {first_line(error)}") from error
        provider = "CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"
        session = onnxruntime.InferenceSession(Path(folder) / "model.onnx", providers=[provider])
    feed = {"image": image.cpu().numpy()}
    with torch.no_grad():
        expected = model(image).cpu()
    if (torch.as_tensor(session.run(None, feed)[0]) - expected).abs().max() > 0.02 * expected.abs().max() + 1e-3:
        raise ModelError("The exported model's output differs from the model's own.")
    return _milliseconds(lambda: session.run(None, feed))


def of_checkpoint(path: Path) -> tuple[float, float]:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Only runs of attnscope train hold a checkpoint to time.")
    loaded = load_model(path)
    model, shape = loaded.model.to(choose_device()), (3, *loaded.preprocess.size)
    return native(model, shape), exported(model, shape)
