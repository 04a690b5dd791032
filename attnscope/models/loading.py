"""From whatever MODEL can be to a loaded model."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torchvision
from timm.data import ImageNetInfo, infer_imagenet_subset

from attnscope.engine import guard
from attnscope.errors import InputError, ModelError, first_line, some
from attnscope.models import architectures, checkpoints, fitting, hub, recognise, state_dicts
from attnscope.models.loaded import Loaded, Request, built_for, describe
from attnscope.schema.preprocess import Preprocess
from attnscope.schema.run_info import AS_GIVEN, AS_STATED, Choice, SettingSource

SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".tar", ".pkl")


def _noted(loaded: Loaded, **choices: Choice) -> Loaded:
    return replace(loaded, choices=choices | loaded.choices)


def _own(content: dict[str, Any]) -> Loaded:
    try:
        name, arguments, weights = (str(content["arch"]), dict(content["arguments"]), dict(content["state_dict"]))
        preprocess, classes = Preprocess.from_dict(content["preprocess"]), list(map(str, content["classes"]))
    except (KeyError, TypeError, ValueError, AttributeError, InputError) as error:
        raise ModelError(f"Its description of itself is damaged: {first_line(error)}") from error
    architectures.require_known(name)
    model = fitting.assemble(name, weights, {key: arguments[key] for key in arguments.keys() & checkpoints.ARGUMENTS})
    return Loaded(model, name, preprocess, classes, dict.fromkeys(("architecture", "size", "normalisation"), AS_STATED))


def _choose_weights(sets: dict[str, state_dicts.Weights], request: Request, stated: str | None) -> tuple[str, Loaded]:
    """The first set of weights that makes a whole model."""
    errors = []
    own = architectures.from_factory(request.arch) if request.arch and ":" in request.arch else None
    name = request.arch or (stated if stated and architectures.is_known(stated) else None)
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
                    loaded = architectures.described(fitting.assemble(option, weights), option)
                    return path, _noted(loaded, architecture=AS_GIVEN if request.arch else AS_STATED)
            except ModelError as error:
                errors.append((len(str(error)), error))
        if known and not request.arch:
            return path, recognise.architecture(weights, request.images)
    if errors and request.arch:
        raise errors[0][1] if len(sets) == 1 else min(errors[:6], key=lambda error: error[0])[1]
    raise ModelError(
        "Its weights match no timm or torchvision architecture in full. "
        "Name it with --arch NAME, or your own class with --arch package.module:factory."
    )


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
        where, loaded = _choose_weights(sets, request, said["arch"])
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    top = max((key for key in sets if where.startswith(key) and key != where), key=len, default=None)
    beside = sorted({key.split(".")[0] for key in sets[top]} - {where.rpartition(".")[2]}) if top is not None else []
    unused = f"; not used: {some(beside)}" if beside else ""
    place = (f"under '{where}'" if where else "the whole file") + unused
    loaded = _noted(loaded, weights=Choice(SettingSource.GIVEN if request.weights else SettingSource.EVIDENCE, place))
    loaded = replace(loaded, classes=said["classes"])
    with suppress(InputError):  # a script's "mean" may be anything
        loaded = loaded.given(AS_STATED, said["size"], said["mean"], said["std"])
    loaded = loaded.obeying(request)
    questions = {key for key in ("size", "normalisation") if not loaded.choices[key].is_certain}
    if questions and request.images and request.images.is_files:
        return recognise.preprocessing(loaded, request.images, questions)
    return loaded


def _pretrained(name: str, request: Request) -> Loaded:
    try:
        if name.startswith(architectures.TORCHVISION):
            weights = torchvision.models.get_model_weights(name.removeprefix(architectures.TORCHVISION)).DEFAULT
            model = torchvision.models.get_model(name.removeprefix(architectures.TORCHVISION), weights=weights)
            return replace(architectures.described(model.eval(), name), classes=weights.meta["categories"])
        model = timm.create_model(name, pretrained=True).eval()
        if request.size and built_for(model):
            model = timm.create_model(name, pretrained=True, img_size=request.size).eval()
    except Exception as error:
        raise ModelError(f"The weights of {name} cannot be fetched or loaded: {first_line(error)}") from error
    classes = model.pretrained_cfg.get("label_names") or []
    if not classes and (subset := infer_imagenet_subset(model)):
        classes = [text.split(",")[0] for text in ImageNetInfo(subset).label_descriptions()]
    return replace(describe(model, Request()), classes=classes)


def _by_name(name: str, request: Request) -> Loaded:
    path = Path(name).expanduser()
    if path.is_dir():
        if (path / "best.pt").is_file():
            return _from_file(path / "best.pt", request)
        if not (path / "config.json").is_file():
            raise ModelError(f"{path} is a folder with no config.json or best.pt. MODEL comes first, then IMAGES.")
        if '"pretrained_cfg"' in (path / "config.json").read_text(errors="replace"):
            return _pretrained(f"local-dir:{path}", request)
    elif path.is_file():
        return _from_file(path, request)
    elif architectures.is_known(name) and path.suffix.lower() not in SUFFIXES:
        return _pretrained(name, request)
    elif name.startswith(("timm/", "hf-hub:", "hf_hub:")):
        return _pretrained(f"hf-hub:{name}" if name.startswith("timm/") else name, request)
    elif path.suffix.lower() in SUFFIXES or name.count("/") > 1 or (len(path.parts) > 1 and path.parent.exists()):
        raise ModelError(f"{path} does not exist.")
    elif "/" not in name:
        try:
            architectures.require_known(name)
        except ModelError as error:
            raise ModelError(f"There is no file '{name}', and {error}") from error
    return replace(describe(hub.load(str(path)), Request()), name=path.name)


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
