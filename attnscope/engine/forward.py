"""One forward pass over a batch, keeping what the chosen methods need."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from attnscope.engine.reduction import Reduction, Weights, summarise
from attnscope.engine.several_inputs import Beside
from attnscope.engine.tracing.places import Place
from attnscope.engine.tracing.plan import Plan
from attnscope.engine.tracing.tap import Fused, Tap, Written
from attnscope.errors import ModelError
from attnscope.tasks import Task

# Matrices are worked in pieces of this many values: what a processor's cache holds, or plenty for a GPU.
CPU_PIECE, GPU_PIECE = 1 << 19, 1 << 27
NEEDS_GRAPH = {"attention_gradient", "features", "blocks"}


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A query with no key to look at gets nothing, as from torch's own kernel."""
    is_empty = scores.detach().amax(2, keepdim=True).isneginf()
    return scores.masked_fill(is_empty, 0).softmax(2).masked_fill(is_empty, 0)


def block_names(plan: Plan) -> list[str]:
    """For each attention layer, the largest module that holds no other."""
    paths = [site.module.split(".") for site in plan.image_sites]

    def block(path: list[str]) -> str:
        alone = (n for n in range(1, len(path) + 1) if sum(other[:n] == path[:n] for other in paths) == 1)
        return ".".join(path[: next(alone, 0) if len(paths) > 1 else len(path) - 1])

    return [block(path) for path in paths]


class Pass:
    """`needs` may hold "metrics", "full", "head_means", "attention_gradient", "features" and "blocks"."""

    def __init__(
        self, model: nn.Module, plan: Plan, task: Task, weights: list[Weights | None], needs: Collection[str]
    ) -> None:
        self.model, self.plan, self.task, self.weights, self.needs = model, plan, task, weights, needs
        self.layers = [layer for layer in weights if layer]
        self.arrays: dict[str | tuple[str, ...], Tensor] = {}
        self._reductions: dict[Weights, dict[str, Reduction]] = {}
        self.head_means: list[Tensor] = []
        self.attention: list[tuple[Tensor, Callable[[Tensor], Tensor]]] = []
        """Each layer's matrix in the graph, and what brings it to [..., query, key]."""
        self.features: dict[Place, Tensor] = {}
        self.pixel_scores: Tensor | None = None
        """[image, class, y, x], of a segmentation model."""
        self.block_outputs: list[Tensor] = []
        self.block_means: list[Tensor] = []
        self._sites = iter(zip(plan.sites, weights, strict=True))

    def class_scores(self, images: Tensor, beside: Beside = ()) -> Tensor:
        """Run the model, and return what maps explain as [1 + blocks, image, class]."""
        self.images, self.beside = images, beside
        with Tap(self, torch.is_grad_enabled()) as tap:
            output = self.plan.call(self.model, self.plan.apart(images), beside)
        if next(self._sites, None):
            raise ModelError("The model runs different layers on different images, which cannot be captured.")
        if (head := self.plan.logits) is None:
            return torch.zeros(0)
        scores = head.scores(output, tap.unsquashed if self.task.takes_logits else None)
        if len(scores) != len(images) * (1 + len(self.block_means)):
            raise ModelError(f"The output has {len(scores)} rows of scores for {len(images)} images.")
        if head.is_dense:
            return self._summed_by_class(scores)[None]
        logits = scores.unflatten(0, (-1, len(images)))
        self.logits = logits[0].detach()
        return self.task.class_scores(logits, torch)

    def _summed_by_class(self, scores: Tensor) -> Tensor:
        """Each class's score over the pixels that it wins (Vinogradova et al., 2020). `logits` is their share."""
        self.pixel_scores = scores
        best, winners = scores.flatten(2).max(1)
        zeros = scores.new_zeros(scores.shape[:2])
        self.logits = zeros.scatter_add(1, winners, best.detach().isfinite().to(zeros.dtype)) / winners.shape[1]
        return zeros.scatter_add(1, winners, best)

    def run(self, images: Tensor, targets: Tensor | None = None, beside: Beside = ()) -> "Pass":
        with ExitStack() as undo, torch.set_grad_enabled(bool(NEEDS_GRAPH & set(self.needs))):
            for place in {layer.place for layer in self.plan.branches} if "features" in self.needs else ():
                undo.enter_context(place.changing(self.model, partial(self._keep_features, place)))
            for name in block_names(self.plan) if "blocks" in self.needs else ():
                undo.enter_context(Place(name).changing(self.model, self._keep_block))
            by_class = self.class_scores(images, beside)
            if self.plan.logits is not None:
                predicted = self.task.class_scores(self.logits, torch)
                self.targets = self.task.default_class(predicted) if targets is None else targets
                scores = by_class.gather(2, self.targets.expand(len(by_class), -1)[..., None])
                self.score, self.block_score = scores[0].sum(), scores[1:].sum()
        with torch.autocast(images.device.type, enabled=False):
            for layers in self._reductions.values() if "metrics" in self.needs else ():
                self.arrays.update(summarise(layers).items())
        return self

    def _keep_features(self, place: Place, features: Tensor) -> Tensor:
        # Weights are frozen, so the graph starts here. The copy is for in-place operations further on.
        self.features[place] = features if features.requires_grad else features.detach().requires_grad_()
        return self.features[place].clone()

    def _keep_block(self, tokens: Tensor) -> Tensor:
        """After the last block, send each block's mean token through the model's own head as extra images."""
        self.block_outputs.append(tokens)
        if len(self.block_outputs) < len(self.layers):
            return tokens.clone()
        self.block_means = [output.detach().mean(1).requires_grad_() for output in self.block_outputs]
        return torch.cat([tokens, *(mean[:, None].expand_as(tokens) for mean in self.block_means)])

    def _next(self, shape: torch.Size) -> tuple[str, Reduction | None]:
        site, weights = next(self._sites, (None, None))
        if site and (not weights or not {"metrics", "head_means", "attention_gradient"} & set(self.needs)):
            return site.name, None
        if not site or not weights or (shape[:-2].numel(), *shape[-2:]) != (
            len(self.images) * weights.layout.groups.order.numel(),
            weights.query_slots.shape[1],
            weights.key_slots.shape[1],
        ):  # fmt: skip
            raise ModelError("The model's attention changes shape from batch to batch, which cannot be captured.")
        wanted = (need in self.needs for need in ("metrics", "head_means", "full"))
        return site.name, Reduction(weights, len(self.images), *wanted)

    def _finish(self, name: str, reduction: Reduction) -> None:
        self._reductions.setdefault(reduction.weights, {})[name] = reduction
        if "full" in self.needs:
            self.arrays[f"layers/{name}/attention"] = reduction.dense()
        if "head_means" in self.needs:
            self.head_means.append(reduction.head_mean())

    def _pieces(self, shape: torch.Size) -> list[slice]:
        step = max((CPU_PIECE if self.images.is_cpu else GPU_PIECE) // shape[-2:].numel(), 1)
        return [slice(start, start + step) for start in range(0, shape[:-2].numel(), step)]

    def fused(self, call: Fused, run: Callable[[], Tensor]) -> Tensor:
        shape = call.shape
        name, reduction = self._next(shape)
        if not reduction:
            return run()
        in_graph, bias = "attention_gradient" in self.needs, call.bias()
        scale = call.score_scale
        results = []
        with torch.autocast(self.images.device.type, enabled=False):
            query, key, value = (call.spread(x).flatten(0, -3).float() for x in (call.query, call.key, call.value))
            pieces = [slice(None)] if in_graph else self._pieces(shape)
            if bias is not None and len(pieces) > 1:
                axes = torch.meshgrid([torch.arange(n, device=query.device) for n in shape[:-2]], indexing="ij")
                places = [axis.flatten() for axis in axes]
            for piece in pieces:
                scores = torch.baddbmm(query.new_zeros(()), query[piece], key[piece].mT, beta=0, alpha=scale)
                if bias is not None and len(pieces) > 1:
                    scores += bias[tuple(place[piece] for place in places)]
                elif bias is not None:
                    scores.view(shape).add_(bias)
                attention = _softmax_or_zeros(scores) if reduction.weights.has_empty_rows else scores.softmax(2)
                reduction.add(attention.detach(), scores.detach())
                if in_graph:
                    self.attention.append((attention.requires_grad_(), partial(torch.reshape, shape=shape)))
                results.append(attention @ value[piece])
            self._finish(name, reduction)
        result = (torch.cat(results) if len(results) > 1 else results[0]).unflatten(0, shape[:-2]).to(call.value.dtype)
        # The fused kernel's memory order, which some models rely on when they call view.
        is_fused_order = result.ndim == 4 and result.shape == call.query.shape
        return result.transpose(1, 2).contiguous().transpose(1, 2) if is_fused_order else result

    def written(self, call: Written, run: Callable[[], Tensor]) -> Tensor:
        attention = call.arrange(call.weights.detach())
        name, reduction = self._next(attention.shape)
        if reduction:
            is_aligned = call.scores.shape[:-2].numel() == attention.shape[:-2].numel()
            flat, scores = attention.flatten(0, -3), call.scores.detach().flatten(0, -3)
            with torch.autocast(self.images.device.type, enabled=False):
                for piece in self._pieces(attention.shape):
                    reduction.add(flat[piece].float(), scores[piece] if is_aligned else None)
                self._finish(name, reduction)
            if "attention_gradient" in self.needs:
                self.attention.append((call.weights.requires_grad_(), call.arrange))
        return run()
