"""How an MR channel was acquired, in numbers and fixed words, none of which can name a patient."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Protocol(NamedTuple):
    """None where the files do not say."""

    sequence: str | None = None
    image_type: str | None = None
    encoding: str | None = None
    fat_suppression: str | None = None
    contrast_agent: str | None = None
    distortion_correction: str | None = None
    echo_time: float | None = None
    repetition_time: float | None = None
    inversion_time: float | None = None
    flip_angle: float | None = None
    field_strength: float | None = None


Seen = tuple[tuple[str | float, ...], ...]
"""For each field of a `Protocol`: the words that a cohort had, or its least and greatest number."""

WORDS = {
    "sequence": ("spin echo", "gradient echo", "inverted spin echo", "inverted gradient echo", "echo-planar"),
    "image_type": ("magnitude", "water", "fat", "in-phase", "opposed-phase", "computed map"),
    "encoding": ("2D", "3D"),
    "fat_suppression": ("off", "on"),
    "contrast_agent": ("none", "given"),
    "distortion_correction": ("none", "2D", "3D", "on"),
}
_UNITS = {"flip_angle": "°", "field_strength": " T"}
_ALIKE, _UNRELATED = 1.25, 3.0
"""Factors beyond the cohort's range. Scanners stretch the repetition time to fit a patient's slices."""


class Difference(NamedTuple):
    text: str
    gross: bool
    """Whether it makes another kind of scan, and not a variant of the same one."""


def as_numbers(protocol: Protocol) -> list[float]:
    """So that it travels between processes with a patient's other figures."""
    return [
        math.nan if value is None else WORDS[name].index(value) if name in WORDS else value
        for name, value in protocol._asdict().items()
    ]


def seen_in(cohort: Float[np.ndarray, "patients fields"]) -> Seen:
    seen = []
    for name, column in zip(Protocol._fields, cohort.T, strict=True):
        values = np.unique(column[np.isfinite(column)]).tolist()
        words = (WORDS[name][int(each)] for each in values)
        seen.append(tuple(words if name in WORDS else dict.fromkeys(values[:1] + values[-1:])))
    return tuple(seen)


def differences(protocol: Protocol, seen: Seen) -> Iterator[Difference]:
    for (name, value), usual in zip(protocol._asdict().items(), seen, strict=True):
        if value is not None and usual and value not in usual:
            factor = math.inf if name in WORDS else factor_beyond(value, usual)
            if factor > _ALIKE:
                text = (
                    f"the {name.replace('_', ' ')} is {_text(name, (value,))}, against {_text(name, usual)}"
                )
                gross = name in ("sequence", "image_type") if name in WORDS else factor > _UNRELATED
                yield Difference(text, gross)


def factor_beyond(value: float, usual: tuple[str | float, ...]) -> float:
    return max(float(usual[0]) / value, value / float(usual[-1]), 1.0)


def summary(seen: Seen) -> str:
    known = zip(Protocol._fields, seen, strict=True)
    return ", ".join(f"{name.replace('_', ' ')} {_text(name, usual)}" for name, usual in known if usual)


def _text(name: str, values: tuple[str | float, ...]) -> str:
    if name in WORDS:
        return " or ".join(map(str, values))
    return " to ".join(f"{each:g}" for each in values) + _UNITS.get(name, " ms")
