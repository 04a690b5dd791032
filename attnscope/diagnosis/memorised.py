"""What freezing attention showed, in words."""

from attnscope.errors import some
from attnscope.intervals import Estimate
from attnscope.schema.memorisation import Memorisation

BRANCHES = ("The residual branches buy", "them")


def points(estimate: Estimate) -> str:
    return f"{100 * estimate.mean:z.0f} ({100 * estimate.low:z.0f} to {100 * estimate.high:z.0f})"


def by_layer(found: Memorisation | None) -> dict[str, float]:
    return {name: layer.memorisation.mean for name, layer in found.layers.items()} if found else {}


def _where(found: Memorisation) -> str:
    if not found.is_of_attention:
        return "Freezing one stage of a CNN upsets the others, so its figures do not tell which stage memorised."
    if not found.named:
        return "No layer alone closes the gap by more than noise."
    name, *earlier = found.named
    heads = [x.memorisation for x in found.heads[name]]
    most = max(range(len(heads)), key=lambda head: heads[head].mean)
    text = (
        f"The difference sits in {name}: freezing that layer alone closes the gap by "
        f"{points(found.layers[name].memorisation)} points"
    )
    text += f", and freezing its head {most} by {points(heads[most])}." if len(heads) > 1 else "."
    return text + (f" Freezing {some(earlier[::-1])}, which it builds on, does about as much." if earlier else "")


def sentences(found: Memorisation | None) -> list[str]:
    if found is None or found.whole is None:
        return [found.omission] if found else []
    whole, (buys, it) = found.whole, ("Attention buys", "it") if found.is_of_attention else BRANCHES
    lost = f"{100 * whole.train_lost:z.0f} points on training images and {100 * whole.held_out_lost:z.0f} on new ones"
    part = f"{points(whole.memorisation)} points of the gap"
    result = f"so {part} run through {it}" if whole.memorisation.low > 0 else f"a difference within noise: {part}"
    method = f"That is from freezing {it} on {found.train_images:,} and {found.held_out_images:,} images."
    return [f"{buys} {lost}, {result}. {method}", _where(found)]
