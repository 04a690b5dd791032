"""A faster way to run a model, without touching or copying it.

A convolution is put off until its result is read. By then the batch norm, residual sum and ReLU that follow it are
known, and all four run as one channels-last kernel of oneDNN or cuDNN. On a processor, linear layers go to oneDNN too.
The engine uses this only after checking it against the model's own output.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
SUMS = {torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__}
IN_PLACE = {torch.relu_, Tensor.relu_, Tensor.add_, Tensor.__iadd__}
ASKS_RANK = (Tensor.dim, Tensor.ndim.__get__)  # type: ignore[attr-defined]
SMALL_PRODUCT = 1 << 22
"""Below this many multiplications, setting up a oneDNN kernel costs more than it saves."""


def suits(model: nn.Module, device: torch.device, images: int) -> bool:
    """Whether the gain on this many images outweighs setting up and checking."""
    if device.type == "cuda":
        has_norms = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
        return images >= 512 and has_norms and torch.backends.cudnn.enabled
    is_large = sum(parameter.numel() for parameter in model.parameters()) >= 1_000_000
    return device.type == "cpu" and images >= 24 and is_large and torch.backends.mkldnn.is_available()


def _are_fixed(*weights: Tensor | None) -> bool:
    """Whether these are the same in every pass, where a model might also compute them."""
    return all(isinstance(weight, nn.Parameter | None) for weight in weights)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        is_repeated = gradient.ndim == 3 and gradient.stride(1) == 0  # LeGrad's is the same for every token.
        result = _Linear.apply((gradient[:, :1] if is_repeated else gradient).contiguous(), context.weight.T, None)
        return result.expand(*gradient.shape[:-1], -1).contiguous(), None, None


@dataclass(eq=False)
class ConvWeights:
    """A convolution's weights, and the forms of them that are made once."""

    weight: Tensor
    bias: Tensor | None
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    _forms: dict[Any, Any] = field(default_factory=dict, init=False)

    def folded(self, mean: Tensor, variance: Tensor, norm: dict[str, Any]) -> "ConvWeights":
        if mean not in self._forms:
            weight, bias = nn.utils.fusion.fuse_conv_bn_weights(
                self.weight, self.bias, mean, variance, norm["eps"], norm["weight"], norm["bias"]
            )
            self._forms[mean] = replace(self, weight=weight.detach(), bias=bias.detach())
        return self._forms[mean]

    def shape(self, values: Tensor) -> tuple[int, ...]:
        axes = zip(values.shape[2:], self.weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        sides = ((side + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for side, kernel, step, pad, gap in axes)
        return (len(values), len(self.weight), *sides)

    def apply(self, values: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        is_low = torch.is_autocast_enabled(values.device.type)
        dtype = torch.get_autocast_dtype(values.device.type) if is_low else values.dtype
        values = values.to(dtype).contiguous(memory_format=torch.channels_last)
        if residual is not None:
            residual = residual.to(dtype).contiguous(memory_format=torch.channels_last)
        if values.is_cpu and not is_low:
            return self._by_onednn(values, residual, relu)
        if dtype not in self._forms:
            weight = self.weight.to(dtype).contiguous(memory_format=torch.channels_last)
            self._forms[dtype] = weight, None if self.bias is None else self.bias.to(dtype)
        (weight, bias), geometry = self._forms[dtype], (self.stride, self.padding, self.dilation, self.groups)
        if values.is_cuda and relu and self.groups == 1:
            if residual is None:
                return torch.cudnn_convolution_relu(values, weight, bias, *geometry)
            return torch.cudnn_convolution_add_relu(values, weight, residual, 1, bias, *geometry)
        result = torch.conv2d(values, weight, bias, *geometry)
        result = result if residual is None else result.add_(residual)
        return result.relu_() if relu else result

    def _by_onednn(self, values: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        geometry, kernels = (self.padding, self.stride, self.dilation, self.groups), torch.ops.mkldnn
        if "packed" not in self._forms:
            self._forms["packed"] = kernels._reorder_convolution_weight(self.weight, *geometry, values.shape)
        rest = (self._forms["packed"], self.bias, *geometry)
        if residual is None:
            return kernels._convolution_pointwise.default(values, *rest, "relu" if relu else "none", [], "")
        last = "relu" if relu else None
        return kernels._convolution_pointwise.binary(values, residual, *rest, "add", None, last, [], "")


@dataclass(frozen=True)
class DeferredConv:
    """A convolution that has not run yet."""

    filter: ConvWeights
    values: Tensor
    versions: tuple[int, ...]
    residual: Tensor | None = None

    def run(self, relu: bool = False) -> Tensor:
        if self.versions != tuple(x._version for x in (self.values, self.residual) if x is not None):
            raise RuntimeError("the model writes to a convolution's input before it reads the result")
        return self.filter.apply(self.values, self.residual, relu)


class FusedKernels(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._filters: dict[Any, ConvWeights] = {}
        self._deferred = WeakIdKeyDictionary()
        """By the empty tensor that the model holds meanwhile, and that is filled when anything else reads it."""

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        super().__exit__(kind, error, trace)
        self._materialise(*([] if error else list(self._deferred)))  # those that a hook of the user's has kept

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._deferred and func not in ASKS_RANK:
            if (result := self._fuse(func, args, kwargs)) is not None:
                return result
            self._materialise(*tree_leaves((args, kwargs)))
        if func is torch.conv2d and len(args) == 7 and args[0].ndim == 4:
            return self._convolve(*args)
        if func is F.linear and len(args) == 3 and args[0].is_cpu and not torch.is_autocast_enabled("cpu"):
            if args[0].numel() * len(args[1]) >= SMALL_PRODUCT and not args[1].requires_grad:
                return _Linear.apply(args[0].contiguous(), *args[1:])
        elif func is Tensor.view and not args[0].is_contiguous():
            return args[0].reshape(*args[1:])
        return func(*args, **kwargs)

    def _materialise(self, *values: Any) -> None:
        for value in values:
            if isinstance(value, Tensor) and (deferred := self._deferred.pop(value, None)):
                value.data = deferred.run()

    def _defer(self, deferred: DeferredConv, holder: Tensor | None = None) -> Tensor:
        holder = deferred.values.new_empty(0, 0, 0, 0) if holder is None else holder
        self._deferred[holder] = deferred
        return holder

    def _convolve(self, values: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Tensor:
        stride, padding, dilation, groups = geometry
        if values.requires_grad or isinstance(padding, str) or not _are_fixed(weight, bias):
            return torch.conv2d(values.contiguous(memory_format=torch.channels_last), weight, bias, *geometry)
        key = (weight, bias, _pair(stride), _pair(padding), _pair(dilation), groups)
        if key not in self._filters:
            self._filters[key] = ConvWeights(*key)
        return self._defer(DeferredConv(self._filters[key], values, (values._version,)))

    def _fuse(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """The result of `func`, if it can become part of a convolution that is deferred."""
        if func in SUMS and len(args) == 2 and not kwargs and all(isinstance(x, Tensor) for x in args):
            ours, other = args if func in IN_PLACE or args[0] in self._deferred else args[::-1]
            self._materialise(other)
            deferred = self._deferred.get(ours)
            if deferred and deferred.residual is None and other.shape == deferred.filter.shape(deferred.values):
                summed = replace(deferred, residual=other, versions=(*deferred.versions, other._version))
                return None if other.requires_grad else self._defer(summed, ours if func in IN_PLACE else None)
        elif func in RELUS and args and (deferred := self._deferred.get(args[0])):
            if func not in IN_PLACE and not kwargs.get("inplace"):
                return deferred.run(relu=True)
            args[0].data = self._deferred.pop(args[0]).run(relu=True)
            return args[0]
        elif func is F.batch_norm and (deferred := self._deferred.get(args[0])) and deferred.residual is None:
            is_fixed = not kwargs["training"] and _are_fixed(kwargs["weight"], kwargs["bias"])
            return (
                self._defer(replace(deferred, filter=deferred.filter.folded(args[1], args[2], kwargs)))
                if is_fixed
                else None
            )
        return None
