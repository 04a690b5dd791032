"""The maps that can be asked for. A new method is a function in this package and a row in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from attnscope.engine.forward import Pass, block_names
from attnscope.engine.methods import package_cams
from attnscope.engine.methods.class_maps import chefer, gradcam, legrad
from attnscope.engine.methods.rollout import attention_rollout
from attnscope.engine.tracing.plan import Plan
from attnscope.errors import InputError, ModelError
from attnscope.schema.capture import CLASS_MAPS


def _without_features(plan: Plan) -> str:
    return plan.why_no_head() or ("" if plan.target_layer else "no layer holds features on a grid")


def _without_rival_classes(plan: Plan) -> str:
    is_dense = plan.logits and plan.logits.is_dense
    return _without_features(plan) or ("it compares the classes of a whole image" if is_dense else "")


def _without_whole_input(plan: Plan) -> str:
    return _without_features(plan) or ("it masks one image, and there are several" if plan.image_count > 1 else "")


def _without_separate_branches(plan: Plan) -> str:
    if any(layer.feeds for layer in plan.branches):
        return "one branch's grid feeds another's, so choose one with --layer or layer="
    return _without_features(plan)


def _without_chain(plan: Plan) -> str:
    return plan.why_no_chain() or plan.why_no_head()


def _without_plain_blocks(plan: Plan) -> str:
    if reason := _without_chain(plan):
        return reason
    if plan.form or (plan.logits and plan.logits.is_dense):
        return "it needs a model from one image to one row of scores (try chefer)"
    shapes = {
        (t.grid, t.prefix, len(t.slots)) for layout in plan.layers.values() for t in (layout.queries, layout.keys)
    }
    is_plain = len(shapes) == 1 and shapes.pop()[2] == 1 and all(block_names(plan))
    return "" if is_plain else "it needs a plain stack of equal transformer blocks (try chefer)"


@dataclass(frozen=True)
class Method:
    compute: Callable[[Pass], Tensor]
    needs: tuple[str, ...]
    obstacle: Callable[[Plan], str]
    """Why a model cannot give this map, or nothing."""

    @property
    def reads_layer(self) -> bool:
        """Whether it is made at Grad-CAM's layer."""
        return self.needs in ((), ("features",))


PACKAGE_OBSTACLES = {
    "finercam": _without_rival_classes,
    "scorecam": _without_whole_input,
    "ablationcam": _without_separate_branches,
}
METHODS = {
    "rollout": Method(attention_rollout, ("head_means",), Plan.why_no_chain),
    "gradcam": Method(gradcam, ("features",), _without_features),
    "chefer": Method(chefer, ("attention_gradient",), _without_chain),
    "legrad": Method(legrad, ("attention_gradient", "blocks"), _without_plain_blocks),
} | {
    name: Method(partial(package_cams.compute, name), (), PACKAGE_OBSTACLES.get(name, _without_features))
    for name in package_cams.CLASSES
}


def class_map(plan: Plan) -> str | None:
    """The most faithful of the maps that explain a class, among those that the model can give."""
    return next((name for name in CLASS_MAPS if not METHODS[name].obstacle(plan)), None)


def normalised(asked: Sequence[str] | str | None) -> list[str]:
    """The keys in METHODS for names in any common spelling."""
    given = [asked] if isinstance(asked, str) else asked or []
    names = [name.lower().replace("-", "").replace("_", "").replace("++", "plusplus") for name in given]
    for name in names:
        if name not in METHODS:
            raise InputError(f"There is no method '{name}'. Choose from {', '.join(METHODS)}.")
    return names


def choose(plan: Plan, asked: Sequence[str] | str | None) -> tuple[list[str], list[str]]:
    """The model's default map followed by those asked for, and notes on a default that could not be given."""
    names, notes = normalised(asked), list[str]()
    for name in names:
        if reason := METHODS[name].obstacle(plan):
            raise ModelError(f"{name} cannot be given for this model: {reason}.")
    for default in ("rollout", "gradcam") if plan.image_sites else ("gradcam",):
        if not (reason := METHODS[default].obstacle(plan)):
            return list(dict.fromkeys([default, *names])), notes
        notes.append(f"No {default}: {reason}.")
    if not plan.layers and plan.logits is None:
        raise ModelError(f"There is nothing to capture: there is no attention, and {plan.why_no_head()}.")
    return names, notes
