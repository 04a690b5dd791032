"""From whatever MODEL can be to a loaded model."""

import copy
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torchvision
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from attnscope import tasks
from attnscope.engine import guard
from attnscope.errors import InputError, ModelError, first_line, some
from attnscope.models import (
    adapters,
    architectures,
    checkpoint_folders,
    checkpoints,
    fitting,
    heads,
    hub,
    readings,
    recognise,
    state_dicts,
)
from attnscope.models.fingerprint import HEAD
from attnscope.models.loaded import Loaded, Request
from attnscope.models.published import DESCRIBED, PUBLISHED, built_for, describe
from attnscope.schema.preprocess import MAX_SIDE, SETTINGS, Preprocess
from attnscope.schema.run_info import AS_GIVEN, AS_STATED, Choice, SettingSource

PUBLISHED_HEADS = (0, 1000, 11821, 21841, 21843)
"""With any other number of classes, a model has been fine-tuned or trained by its user."""
OF_FINE_TUNING = Choice(SettingSource.DEFAULT, "the commonest for a model with a head of its own")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
LOSS = re.compile(r"\w*(loss|criterion)")


def _noted(loaded: Loaded, **choices: Choice) -> Loaded:
    return replace(loaded, choices=choices | loaded.choices)


def _own(content: dict[str, Any]) -> Loaded:
    try:
        name, arguments, weights = (str(content["arch"]), dict(content["arguments"]), dict(content["state_dict"]))
        # Version 1 did not say so, and laid every transparent image on white.
        preprocess = Preprocess.from_dict({"on_white": True} | content["preprocess"])
        classes, task = list(map(str, content["classes"])), content.get("task") and tasks.named(content["task"]).name
    except (KeyError, TypeError, ValueError, AttributeError, InputError) as error:
        raise ModelError(f"Its description of itself is damaged: {first_line(error)}") from error
    architectures.require_known(name)
    model = fitting.with_arguments(name, weights, {k: arguments[k] for k in arguments.keys() & checkpoints.ARGUMENTS})
    settled = [setting for setting in SETTINGS if setting != "levels" or preprocess.levels]
    return Loaded(model, name, preprocess, classes, dict.fromkeys(["architecture", *settled], AS_STATED), task=task)


def _constructor_arguments(said: state_dicts.Statements, request: Request) -> dict[str, Any]:
    """Those that a flag or the checkpoint states."""
    sizes = (stated.as_fields(3).get("size") for stated in (request.stated, said.preprocessing))
    size = request.preprocess.size if request.preprocess else next(filter(None, sizes), None)
    arguments = (
        {"img_size": size[0] if size[0] == size[1] else size} if size and 0 < min(size) <= max(size) <= MAX_SIDE else {}
    )
    return arguments | ({"global_pool": said.pooling} if said.pooling else {})


def _choose_weights(
    sets: dict[str, state_dicts.Weights], request: Request, said: state_dicts.Statements
) -> tuple[str, Loaded]:
    """The first set of weights that makes a whole model."""
    errors, arguments = [], _constructor_arguments(said, request)
    own = architectures.from_factory(request.arch) if request.arch and ":" in request.arch else None
    name = request.arch or (said.arch if said.arch and architectures.is_known(said.arch) else None)
    if request.arch and not own:
        architectures.require_known(request.arch)
    largest = max(sum(map(len, weights)) for weights in sets.values())
    for path, weights in sets.items():
        if own:
            if not (problem := fitting.misfit(weights, own)):
                return path, _noted(describe(fitting.fill(own, weights), Request()), architecture=AS_GIVEN)
            errors.append((len(problem), ModelError(f"The weights do not fit {request.arch}: {problem}.")))
            continue
        if not (known := recognise.candidates(weights)) and not (name and sum(map(len, weights)) > largest / 8):
            continue
        # A script that says "resnet50" may mean timm's or torchvision's.
        for option in [name, architectures.TORCHVISION + name] if name else []:
            try:
                if architectures.is_known(option):
                    loaded = architectures.described(fitting.assemble(option, weights, arguments), option)
                    return path, _noted(loaded, architecture=AS_GIVEN if request.arch else AS_STATED)
            except ModelError as error:
                errors.append((len(str(error)), error))
        if known and not request.arch:
            return path, recognise.architecture(weights, arguments, request)
    if errors and request.arch:
        raise errors[0][1] if len(sets) == 1 else min(errors[:6], key=lambda error: error[0])[1]
    raise ModelError(
        "Its weights match no timm or torchvision architecture in full. "
        "Name it with --arch NAME, or your own class with --arch package.module:factory."
    )


def _with_rest(loaded: Loaded, sets: dict[str, state_dicts.Weights], where: str, choice: Choice) -> Loaded:
    """With the weights that lie beside a backbone as its head, if it has none, or else named as unused."""
    top = max((key for key in sets if where.startswith(key) and key != where), key=len, default=None)
    own = where.removeprefix(top or "").strip(".") + "."
    rest = {key: value for key, value in sets[top].items() if not key.startswith(own)} if top is not None else {}
    names = sorted({key.split(".")[0] for key in rest})
    head = heads.rebuilt({k: v for k, v in rest.items() if heads.LAYER_WEIGHT.fullmatch(k) and not LOSS.match(k)})
    width = getattr(loaded.model, "num_classes", 0) or getattr(loaded.model, "head_hidden_size", None)
    if head and width in (None, next(layer.in_features for layer in head if isinstance(layer, nn.Linear))):
        model = nn.Sequential(loaded.model, head).eval()
        model.has_guessed_head = heads.is_guessed(head)  # type: ignore[assignment]
        return _noted(
            replace(loaded, model=model),
            weights=replace(choice, reason=f"{choice.reason}, with the head {some(names)}"),
        )
    return _noted(
        loaded, weights=replace(choice, reason=choice.reason + (f"; not used: {some(names)}" if names else ""))
    )


def _with_input_transform(loaded: Loaded, request: Request) -> Loaded:
    """torchvision's GoogLeNet and Inception rescale their input only if they began from pretrained weights."""
    if not getattr(loaded.model, "transform_input", False) or not request.images:
        return loaded
    plain = replace(loaded, model=copy.copy(loaded.model))
    plain.model.transform_input = False  # type: ignore[assignment]
    best = readings.choose_model([option.obeying(request) for option in (loaded, plain)], request.images, True)
    if not best or best[0] == 0:
        return loaded
    choice = Choice(SettingSource.EVIDENCE, f"with transform_input=False: {best[1]}")
    return replace(plain, choices=plain.choices | {"architecture": choice})


def _from_file(path: Path, request: Request) -> Loaded:
    content = checkpoints.read(path)
    try:
        if isinstance(content, dict) and "attnscope" in content:
            return _own(content)
        sets, said = state_dicts.weight_sets(content), state_dicts.statements(content)
        if not sets:
            raise ModelError("It holds no model weights.")
        if request.weights:
            sets = {key: value for key, value in sets.items() if f".{request.weights}." in f".{key}."}
            if not sets:
                raise ModelError(f"It has no weights under '{request.weights}'.")
        where, loaded = _choose_weights(sets, request, said)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    source = SettingSource.GIVEN if request.weights else SettingSource.EVIDENCE
    loaded = _with_rest(loaded, sets, where, Choice(source, f"under '{where}'" if where else "the whole file"))
    loaded = replace(loaded, classes=said.classes)
    if said.is_of_timm and loaded.choices["crop"] == PUBLISHED:
        loaded = replace(loaded, choices=loaded.choices | dict.fromkeys(DESCRIBED, AS_STATED))
    elif getattr(loaded.model, "num_classes", None) not in PUBLISHED_HEADS:
        loaded = loaded.changed(OF_FINE_TUNING, squash=True, crop=1.0, interpolation="bilinear")
    with suppress(InputError):  # a script's "mean" may be anything
        loaded = loaded.stating(AS_STATED, said.preprocessing)
    return _with_input_transform(loaded, request)


def _pretrained(name: str, request: Request) -> Loaded:
    try:
        if name.startswith(architectures.TORCHVISION):
            weights = torchvision.models.get_model_weights(name.removeprefix(architectures.TORCHVISION)).DEFAULT
            model = torchvision.models.get_model(name.removeprefix(architectures.TORCHVISION), weights=weights)
            loaded = architectures.described(model.eval(), name)
            return replace(loaded, classes=weights.meta["categories"], is_published=True)
        model = timm.create_model(name, pretrained=True).eval()
        if request.stated.size and built_for(model):
            model = timm.create_model(name, pretrained=True, img_size=request.stated.size).eval()
    except Exception as error:
        raise ModelError(f"The weights of {name} cannot be fetched or loaded: {first_line(error)}") from error
    classes = model.pretrained_cfg.get("label_names") or []
    if not classes and (subset := infer_imagenet_subset(model)):
        classes = [text.split(",")[0] for text in ImageNetInfo(subset).label_descriptions()]
    return replace(describe(model, Request()), classes=classes, is_published=not name.startswith("local-dir:"))


def _run_name(folder: Path) -> str:
    return folder.resolve().parent.name if checkpoint_folders.is_numbered(folder) else folder.resolve().name


def _with_processor_of(model: nn.Module, folder: Path) -> Loaded:
    """A script often saves its processor once, beside a Trainer's checkpoints."""
    homes = [folder, folder.resolve().parent] if checkpoint_folders.is_numbered(folder) else [folder]
    home = next((home for home in homes if any((home / name).is_file() for name in PROCESSOR_FILES)), None)
    if home and hasattr(model, "config_class"):
        hub.name_processor(model, str(home))
    return describe(model, Request())


def _base_of(adapter: adapters.Adapter, request: Request) -> Loaded:
    """`--arch` may be any other MODEL, or a function."""
    name = request.arch or adapter.stated_base()
    try:
        if request.arch and ":" in name and not Path(name).exists():
            return describe(architectures.from_factory(name), Request())
        if request.arch and (Path(name).is_file() or architectures.is_known(name)):
            return _by_name(name, replace(request, arch=None))
        return _with_processor_of(hub.load(name, adapter.base_class(), adapter.by_plain_name), adapter.folder)
    except ModelError as error:
        advice = "Give the right one with --arch, or save its new head with modules_to_save."
        raise ModelError(f"The base model of the adapter {adapter.folder} cannot be used. {error} {advice}") from error


def _from_adapter(folder: Path, request: Request) -> Loaded:
    base = _base_of(adapter := adapters.Adapter.read(folder), request)
    model, outputs = adapters.merged(base.model, adapter)
    # A head that was trained anew no longer has the base model's classes, even where it has as many.
    has_own_head = outputs or any(HEAD.match(key) and key in model.state_dict() for key in adapter.by_plain_name)
    labels = adapter.labels()
    classes = [] if labels[:1] == ["LABEL_0"] else labels or ([] if has_own_head else base.classes)
    merger = f"the {adapter.config['peft_type']} adapter, merged into {request.arch or adapter.stated_base()}"
    choices = base.choices | {"weights": Choice(SettingSource.GIVEN if request.arch else SettingSource.STATED, merger)}
    return replace(base, model=model, name=_run_name(folder), classes=classes, choices=choices, is_published=False)


def _from_folder(folder: Path, request: Request) -> Loaded:
    if (folder / adapters.CONFIG).is_file():
        return _from_adapter(folder, request)
    if (folder / "best.pt").is_file() and not checkpoint_folders.holds_checkpoints(folder):
        return _from_file(folder / "best.pt", request)
    if (folder / "config.json").is_file():
        if '"pretrained_cfg"' in (folder / "config.json").read_text(errors="replace"):
            return _pretrained(f"local-dir:{folder}", request)
        return replace(_with_processor_of(hub.load(str(folder)), folder), name=_run_name(folder))
    if weights := checkpoint_folders.bare_weights(folder):
        return _from_file(weights, request)
    if checkpoint_folders.holds_checkpoints(folder):
        raise ModelError(f"{folder} is a folder of checkpoints. Name one, or make a run of all with capture_run.")
    raise ModelError(checkpoint_folders.why_no_model(folder))


def _by_name(name: str, request: Request) -> Loaded:
    path = Path(name).expanduser()
    if path.is_dir():
        return _from_folder(path, request)
    elif path.is_file():
        return _from_file(path, request)
    elif architectures.is_known(name) and path.suffix.lower() not in checkpoints.SUFFIXES:
        return _pretrained(name, request)
    elif name.startswith(("timm/", "hf-hub:", "hf_hub:")):
        return _pretrained(f"hf-hub:{name}" if name.startswith("timm/") else name, request)
    elif (
        path.suffix.lower() in checkpoints.SUFFIXES
        or name.count("/") > 1
        or (len(path.parts) > 1 and path.parent.exists())
    ):
        raise ModelError(f"{path} does not exist.")
    elif "/" not in name:
        try:
            architectures.require_known(name)
        except ModelError as error:
            raise ModelError(f"There is no file '{name}', and {error}") from error
    # A hub name keeps its slash, which a path on Windows would not.
    return replace(describe(hub.load(name), Request()), name=path.name, is_published=True)


def load(model: str | os.PathLike[str], request: Request) -> Loaded:
    with guard.own_randomness():
        return _by_name(os.fspath(model), request).obeying(request)


def load_model(model: str | os.PathLike[str], arch: str | None = None, weights: str | None = None) -> Loaded:
    """Open a model, and return it as `.model`, `.classes` and `.preprocess`. `capture` takes the result.

    Args:
        model: A checkpoint, a model folder, or a timm, torchvision or hub name.
        arch: The architecture of a checkpoint: a timm name, torchvision/NAME or package.module:factory.
        weights: Which of a checkpoint's sets of weights to take, such as "model_ema".
    """
    return load(model, Request(arch, weights))
