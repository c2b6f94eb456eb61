"""Model files and checkpoints: one safetensors file each, so that loading runs no code.

The arrays are its tensors. Its metadata holds the format's version and, as JSON, how the arrays and
the settings nest. Only the library's own classes, and those that the reader is handed, can be named there.
"""

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxsct import boosting, mixtures
from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import atomic_path
from jaxsct.io.limits import check_file, reading
from jaxsct.sct import guard
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.methods import METHODS, method_named
from jaxsct.sct.methods.perceptron import GatedPerceptron
from jaxsct.sct.model import Model
from jaxsct.sct.record import Record
from jaxsct.sct.settings import Settings

FORMAT = "jaxsct model"
FORMAT_VERSION = "3"
_PARTS: dict[str, type] = {
    "model": Model,
    "guard": guard.Guard,
    "acquisition": Acquisition,
    "record": Record,
    "correlation": Correlation,
    "norm": guard.Norm,
    "mixture": mixtures.Mixture,
    "gaussian": mixtures.Gaussian,
    "skew-normal": mixtures.SkewNormal,
    "independent": mixtures.Independent,
    "markov": mixtures.Markov,
    "potts": mixtures.Potts,
    "gated estimator": GatedPerceptron,
    "gated prior": mixtures.Gated,
    "gated mixture": mixtures.GatedMixture,
    "linear gaussian": mixtures.LinearGaussian,
    "residual gate": mixtures.ResidualGate,
    "ensemble": boosting.Ensemble,
    "tree": boosting.Tree,
}
"""A method and its `parts` need no row here: they are stored under the names of their classes."""
_KINDS = {part: kind for kind, part in _PARTS.items()}


def write_model(path: str | os.PathLike[str], model: Model) -> None:
    """Write one safetensors file, atomically."""
    _write(Path(path), *_contents(model))


def model_digest(model: Model) -> str:
    """A digest of a model's parameters and settings, which is the same before and after it is saved."""
    return _contents(model)[1]["sha256"][:16]


def _contents(model: Model) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    tensors: dict[str, np.ndarray] = {}
    layout = json.dumps(_describe(model, "model", tensors))
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "layout": layout}
    return tensors, metadata | {"sha256": _checksum(tensors, layout)}


def read_model(path: str | os.PathLike[str], *classes: type) -> Model:
    """Open what `write_model` wrote, in this release or an earlier one. No code in the file is run.

    A model of your own method needs that method's class among the `classes`.
    """
    path = Path(path)
    check_file(path)
    with reading(path):
        tensors, metadata = _read(path)
        if metadata.get("format") != FORMAT:
            raise InputError(f"{path} is not a jaxsct model")
        if (version := metadata.get("format_version")) not in ("1", "2", FORMAT_VERSION):
            raise InputError(
                f"{path} has model format version {version}; this jaxsct reads up to version {FORMAT_VERSION}"
            )
        if metadata["sha256"] != _checksum(tensors, "" if version == "1" else metadata["layout"]):
            raise InputError(f"{path} is damaged: its contents do not match their checksum")
        layout = json.loads(metadata["layout"])
        if version == "1":
            _upgrade_version_1(layout, tensors)
        if version == "2":  # `ends` and `bands` find what this check did
            layout["guard"]["limits"] = [each for each in layout["guard"]["limits"] if each[0] != "cuts"]
        return _build(
            layout, tensors, _Classes(path, [GatedPerceptron, *map(method_named, METHODS), *classes])
        )


class _Classes(dict[str, type]):
    """The only classes that a file may name."""

    def __init__(self, path: Path, classes: Iterable[type]) -> None:
        parts = (part for each in classes for part in (each, *getattr(each, "parts", ())))
        super().__init__(_PARTS | {_kind(part): part for part in parts})
        self._path = path

    def __missing__(self, kind: str) -> type:
        raise InputError(f"{self._path} needs {kind}; hand that class to jaxsct.io.read_model")


def _kind(part: type) -> str:
    """A user's class is never taken for one of ours with the same name."""
    return _KINDS.get(
        part, part.__name__ if part.__module__.startswith("jaxsct.") else f"your {part.__name__}"
    )


def _upgrade_version_1(layout: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    """Version 1 had one estimator for several methods, other names for parts, and no tail for bone."""
    tails = layout["tails"]["tensor"]
    tensors[tails] = np.pad(tensors[tails], [(0, 1), (0, 0)], constant_values=1)
    estimator, layout["settings"]["align_training"] = layout["estimator"], False
    if estimator["kind"] == "gated estimator":
        mixture, classes = estimator["mixture"], layout["settings"]["classes"]
        mixture["prior"] = {"kind": "gated prior", "gate": mixture.pop("gate"), "outputs": classes}
    else:
        estimator["kind"] = method_named(layout["settings"]["method"]).__name__
    if estimator.get("stencil"):
        estimator["stencil"]["kind"] = "Stencil"
    if "evidence" in estimator:
        estimator["tempering"] = estimator.pop("evidence") | {"kind": "Tempering"}


@dataclasses.dataclass
class CheckpointFile:
    """Keeps an unfinished fit, at most once in so many seconds."""

    path: Path
    every_seconds: float = 10.0
    _saved_at: float = -np.inf

    def load(self, fingerprint: str) -> dict[str, np.ndarray]:
        if not self.path.exists():
            return {}
        try:
            with reading(self.path):
                arrays, metadata = _read(self.path)
            whole = metadata.get("sha256") == _checksum(arrays, metadata.get("fingerprint", ""))
        except InputError:
            arrays, metadata, whole = {}, {}, False
        if whole and metadata["fingerprint"] == fingerprint:
            return arrays
        cause = "is of another fit" if whole else "is damaged"
        warn(f"{self.path} {cause}, so this fit starts afresh and replaces it")
        return {}

    def save(self, arrays: dict[str, np.ndarray], fingerprint: str) -> None:
        if time.monotonic() - self._saved_at >= self.every_seconds:
            _write(self.path, arrays, {"fingerprint": fingerprint, "sha256": _checksum(arrays, fingerprint)})
            self._saved_at = time.monotonic()


def _write(path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.numpy.save(tensors, metadata))


def _read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    with safetensors.safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def _checksum(tensors: dict[str, np.ndarray], layout: str) -> str:
    return hashlib.sha256(
        b"".join(tensors[name].tobytes() for name in sorted(tensors)) + layout.encode()
    ).hexdigest()


def _describe(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray | jax.Array):
        tensors[name] = np.asarray(value, order="C")
        return {"tensor": name}
    if isinstance(value, tuple):
        return [_describe(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, type):
        return {"class": _kind(value)}
    if isinstance(value, Settings):  # with the defaults, which a later release may change
        options = {"method": value.method, **vars(value.options), **dict(value.chosen)}
        return {"kind": "settings"} | {key: _describe(each, name, tensors) for key, each in options.items()}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value))
        described = {field: _describe(getattr(value, field), f"{name}.{field}", tensors) for field in fields}
        return {"kind": _kind(type(value)), **described}
    if isinstance(value, str | int | float | np.generic | None):
        return value.item() if isinstance(value, np.generic) else value
    raise InputError(f"a model file cannot hold {name}, which is a {type(value).__name__}")


def _build(layout: Any, tensors: dict[str, np.ndarray], classes: _Classes) -> Any:
    if isinstance(layout, list):
        return tuple(_build(item, tensors, classes) for item in layout)
    if not isinstance(layout, dict):
        return layout
    if "tensor" in layout:
        return jax.device_put(tensors[layout["tensor"]])
    if "class" in layout:
        return classes[layout["class"]]
    if layout["kind"] == "settings":
        return Settings(**{name: _build(layout[name], tensors, classes) for name in layout.keys() - {"kind"}})
    # Constructors make new parameters, so the fields are set as a pytree's are when it is unflattened.
    part = object.__new__(classes[layout["kind"]])
    for field in dataclasses.fields(part):
        newer = field.name not in layout and field.default is not dataclasses.MISSING
        object.__setattr__(
            part, field.name, field.default if newer else _build(layout[field.name], tensors, classes)
        )
    return part
