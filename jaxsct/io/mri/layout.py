"""BART's dimensions: putting arrays into them, and noticing k-space that is laid out in another way."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.inverse.imaging.partial_fourier import has_peak, profiles

AXES = 16
DIMENSIONS = {"x": 0, "y": 1, "z": 2, "coils": 3, "echoes": 5, "time": 10, "slices": 13}
DIMENSIONS |= {"samples": 1, "readouts": 2, "sets": 4}
_LETTERS = {name[0]: name for name in ("x", "y", "z", "coils", "echoes", "time", "slices")}
_MOST_COILS = 128


def axis_names(axes: str | Sequence[str]) -> tuple[str, ...]:
    """From names such as `coils,x,y`, or their first letters, as in `cxy`."""
    words = re.findall(r"\w+", axes.lower()) if isinstance(axes, str) else list(axes)
    words = list(words[0]) if len(words) == 1 and set(words[0]) <= set(_LETTERS) else words
    names = tuple(_LETTERS.get(word) or (f"{word}s" if f"{word}s" in DIMENSIONS else word) for word in words)
    if not names or len({DIMENSIONS[name] for name in names if name in DIMENSIONS}) < len(names):
        raise InputError(f"--axes must list different ones of {', '.join(DIMENSIONS)}, not {axes!r}")
    return names


def arranged(path: Path, array: np.ndarray, names: Sequence[str] | None = None) -> np.ndarray:
    """In all 16 dimensions, given the `names` of its axes if they are not in BART's order."""
    if array.ndim > (len(names) if names else AXES):
        known = f"--axes names {len(names)}" if names else f"at most {AXES} are read"
        raise InputError(f"{path} has {array.ndim} dimensions, {spelt(array.shape, array.ndim)}, but {known}")
    array = np.expand_dims(array, tuple(range(array.ndim, AXES)))
    return np.moveaxis(array, range(len(names)), [DIMENSIONS[name] for name in names]) if names else array


def arranged_maps(path: Path, maps: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """Maps follow the order of their k-space. They may lack its echoes and time, and begin with sets."""
    if names and "samples" in names:
        names = ("coils", "x", "y", "z") if names[0] == "coils" else None
    elif names and maps.ndim < len(names):
        names = [name for name in names if name not in ("echoes", "time")]
    elif names and maps.ndim > len(names):
        names = ("sets", *names)
    return arranged(path, maps, names)


def arranged_trajectory(path: Path, points: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """With `names`, it has the axes of its k-space but the coils, and then the coordinates, as in SigPy."""
    if not names:
        return arranged(path, points)
    own = [name for name in names if name != "coils"]
    own = own if points.ndim > len(own) else [name for name in own if name in ("readouts", "samples")]
    return arranged(path, points, (*own, "x"))


def check_dimensions(path: Path, array: np.ndarray, expected: tuple[int, ...]) -> None:
    frames_fit = all(size in (1, wanted) for size, wanted in zip(array.shape[4:], expected[4:], strict=True))
    if array.shape[:4] != expected[:4] or not frames_fit:
        raise InputError(f"{path} is {spelt(array.shape)}, but this k-space needs {spelt(expected)}")


def check_coils(path: Path, shape: tuple[int, ...], power: np.ndarray) -> None:
    """Along an axis of k-space the power has a peak, and along the coils it has none."""
    *space, coils = profiles(power)
    if np.squeeze(power).ndim < 3 or (len(coils) > 1 and not has_peak(coils)):
        return

    def is_space(profile: np.ndarray) -> bool:
        centred = len(profile) > 32 or profile.argmax() in (0, len(profile) // 2)
        return len(profile) > _MOST_COILS or (centred and has_peak(profile))

    longest, peaked = max(power.shape), any(map(has_peak, space))
    for axis, profile in enumerate(space):
        if len(profile) > 1 and not is_space(profile) and (peaked or len(profile) <= longest // 4):
            rest = [size for index, size in enumerate(shape[:4]) if index != axis and size > 1]
            expected = (*[*rest, 1, 1][:3], len(profile))
            raise InputError(
                f"{path} is {spelt(shape)}, and its axis of {len(profile)} looks like coils, not k-space; "
                f"expected is x, y, z and then coils: {spelt(expected)}. State the order with --axes, "
                "such as coils,x,y, or x,y,z for one coil's volume"
            )


def check_centring(path: Path, power: np.ndarray, centring: str) -> None:
    """Compare the energy in the middle of k-space with that in its corners."""
    middle = tuple(slice(3 * n // 8, 5 * n // 8 + 1) for n in power.shape)
    centre, corners = (each[middle].sum() for each in (power, np.fft.fftshift(power)))
    if centring == "centred" and corners > 4 * centre:
        warn(f"{path} has its energy in the corners, as if not centred; see --centring")
    elif centring != "centred" and centre > 4 * corners:
        warn(f"{path} has its energy in the centre, despite --centring")


def spelt(shape: Sequence[int], least: int = 3) -> str:
    used = max(least, *(axis + 1 for axis, size in enumerate(shape) if size > 1), 0)
    return " x ".join(map(str, shape[:used]))
