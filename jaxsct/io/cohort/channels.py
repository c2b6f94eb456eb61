"""Matching a patient's MR files to the channels that a cohort or a model has."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import InputError, warn
from jaxsct.io.cohort.layout import PatientFiles, natural_order
from jaxsct.io.formats.volumes import read_header


class Channel(NamedTuple):
    path: Path
    echo: int | None
    """Its place in a file that stacks several channels."""


def list_channels(files: PatientFiles, wanted: Sequence[str] | None = None) -> dict[str, Channel]:
    """By name. A file `mr_ute` that stacks two volumes gives `mr_ute_1` and `mr_ute_2`.

    If every wanted channel has a file of its name, no other file is opened.
    """
    stems, names = files.mr_names, {name.lower() for name in wanted or ()}
    channels, seen = {}, set()
    for stem in [stem for stem in stems if stem in names] if names and names <= set(stems) else stems:
        path = files.find(stem)
        assert path is not None
        header = read_header(path, files.among)
        count = math.prod(header.shape[3:])
        if header.first and header.first in seen and files.folder:
            continue  # one series, spread over two folders
        seen.add(header.first)
        for echo in range(count):
            name = f"{stem}_{echo + 1}" if count > 1 else stem
            if name in channels:
                raise InputError(f"patient {files.name}: {channels[name].path} and {path} both give {name}")
            channels[name] = Channel(path, echo if count > 1 else None)
    return channels


def choose_channels(patient: str, present: dict[str, Channel], wanted: Sequence[str]) -> list[Channel]:
    """The wanted channels by name or, where one side is an unnamed stack of echoes, by order."""
    names = [name.lower() for name in wanted]
    missing = sorted(set(names) - set(present), key=natural_order)
    spare = [name for name in present if name not in names]
    if missing and not _pair_in_order(missing, spare, present):
        has = f"it has {', '.join(present)}" if present else "it has no mr* volume"
        raise InputError(f"patient {patient} lacks the channel {', '.join(missing)} ({has})")
    if missing:
        warn(f"patient {patient}: taking {', '.join(spare)} as {', '.join(missing)}")
    stand_ins = dict(zip(missing, spare, strict=False))
    return [present[stand_ins.get(name, name)] for name in names]


def _pair_in_order(missing: list[str], spare: list[str], present: dict[str, Channel]) -> bool:
    """Order is trusted only where no name contradicts it: `mr_t2` never stands in for `mr_t1`."""
    if len(missing) != len(spare):
        return False
    if len(missing) == 1:
        return len(present) == 1 and "mr" in missing + spare
    stacked = len({present[name].path for name in spare}) == 1
    return (stacked and _differ_by_number(missing)) or (_is_stack(missing) and _differ_by_number(spare))


def _differ_by_number(names: list[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


def _is_stack(names: list[str]) -> bool:
    stem = names[0].removesuffix("_1")
    return names == [f"{stem}_{echo + 1}" for echo in range(len(names))]
