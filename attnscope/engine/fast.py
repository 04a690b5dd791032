"""A faster way to run a model on a processor, without touching or copying the model.

Batch norm is folded into the convolution before it, convolutions run channels-last on packed weights with their
ReLU, and linear layers go to oneDNN. The engine uses this only after checking it against the model's own output.
"""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
SMALL_PRODUCT = 1 << 22
"""Below this many multiplications, setting up a oneDNN kernel costs more than it saves."""


class Survey(TorchFunctionMode):
    """Watches a plain pass for convolutions whose only reader is a batch norm, and then perhaps a ReLU."""

    def __init__(self) -> None:
        super().__init__()
        self._readers = WeakIdKeyDictionary()
        self._convolutions: defaultdict[int, list[tuple[Any, list[Any]]]] = defaultdict(list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            return result
        readers: list[Any] = []
        for tensor in tree_leaves((args, kwargs)):
            if isinstance(tensor, Tensor) and tensor in self._readers:
                self._readers[tensor].append((func, (args[1:3], kwargs), readers))
        if func is torch.conv2d and len(args) == 7 and isinstance(args[1], nn.Parameter):
            self._convolutions[id(args[1])].append((args[1:3], readers))
        if isinstance(result, Tensor):
            self._readers[result] = readers
        return result

    def folded(self) -> dict[int, tuple[Tensor, Tensor, bool]]:
        """By the id of a convolution's weight: the folded weight and bias, and whether a ReLU follows."""
        found: dict[int, tuple[Tensor, Tensor, bool]] = {}
        for key, calls in self._convolutions.items():
            (weight, bias), readers = calls[0]
            if len(calls) == len(readers) == 1 and readers[0][0] is F.batch_norm:
                _, ((mean, variance), norm), after = readers[0]
                if not norm["training"]:
                    weight, bias = nn.utils.fusion.fuse_conv_bn_weights(
                        weight, bias, mean, variance, norm["eps"], norm["weight"], norm["bias"]
                    )
                    found[key] = (weight, bias, len(after) == 1 and after[0][0] in RELUS)
        return found


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradient.contiguous(), context.weight.T, None), None, None


class Fast(TorchFunctionMode):
    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self._folded = survey.folded()
        self._packed: dict[int, Tensor] = {}
        self._done = WeakIdKeyDictionary()
        """Outputs whose batch norm is already applied, and whether their ReLU is too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) == 7 and args[0].ndim == 4:
            return self._convolve(*args)
        if func is F.linear and len(args) == 3 and not torch.is_autocast_enabled("cpu"):
            if args[0].numel() * len(args[1]) >= SMALL_PRODUCT and not args[1].requires_grad:
                return _Linear.apply(args[0].contiguous(), *args[1:])
        elif (func is F.batch_norm and args[0] in self._done) or (func in RELUS and self._done.get(args[0])):
            return args[0]
        elif func is Tensor.view and not args[0].is_contiguous():
            return args[0].reshape(*args[1:])
        return func(*args, **(kwargs or {}))

    def _convolve(
        self, values: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> Tensor:
        key, is_lasting = id(weight), isinstance(weight, nn.Parameter)
        weight, bias, relu = self._folded.get(key, (weight, bias, False))
        values = values.contiguous(memory_format=torch.channels_last)
        if values.requires_grad or isinstance(padding, str) or torch.is_autocast_enabled("cpu") or not is_lasting:
            result, relu = torch.conv2d(values, weight, bias, stride, padding, dilation, groups), False
        else:
            geometry = (_pair(padding), _pair(stride), _pair(dilation), groups)
            if key not in self._packed:
                self._packed[key] = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, values.shape)
            result = torch.ops.mkldnn._convolution_pointwise(
                values, self._packed[key], bias, *geometry, "relu" if relu else "none", [], ""
            )
        if key in self._folded:
            self._done[result] = relu
        return result
