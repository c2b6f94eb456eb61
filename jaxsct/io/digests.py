"""One-way digests that tell scans and runs apart. `textures` is the one fingerprint of an MR."""

import hashlib
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxsct.volumes.grids import Volume, reorient

_DETACHED_VOXELS = ".raw", ".zraw", ".img", ".raw.gz", ".img.gz"
_TEXTURE_BITS = 256
_MOST_UNLIKE = 0.25
"""The share of bits that may differ. Unrelated scans differ in half of them."""


def digest(*parts: object) -> str:
    """Of arrays' values and of anything else's text."""
    total = hashlib.sha256()
    for part in parts:
        total.update(
            np.ascontiguousarray(part.T).data if isinstance(part, np.ndarray) else repr(part).encode()
        )
    return total.hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def input_digest(*paths: Path) -> str:
    """Of the whole of these files, with any voxels that lie beside a header, or of all in these folders.

    Names do not count. Nor does a file that cannot be read: its reader names the fault.
    """
    files = set()
    for path in paths:
        files |= {*path.rglob("[!.]*")} if path.is_dir() else {path, *map(path.with_suffix, _DETACHED_VOXELS)}
    return digest(sorted(file_digest(file) for file in files if file.is_file() and os.access(file, os.R_OK)))


def textures(mr: Volume) -> list[str]:
    """For each channel, a digest that survives another format, order of axes, scale or bias field.

    Each bit is the sign of a sum, with fixed random signs, of whether voxels are brighter than the next.
    That is mostly noise and fine detail, which two scans never share, and the bits show none of it.
    """
    upright = reorient(mr, np.eye(4)).data
    found = []
    for channel in np.moveaxis(upright.reshape(*upright.shape[:3], -1), -1, 0):
        sample = channel[:, :: channel.shape[1] // 64 + 1, :: channel.shape[2] // 64 + 1].astype(np.float32)
        rises = np.sign(np.nan_to_num(np.diff(sample, axis=int(len(sample) == 1)))).ravel()
        random = np.frombuffer(hashlib.shake_128(b"texture").digest(2 * rises.size), np.uint8).reshape(2, -1)
        sums = np.bincount(random[0], rises * (random[1] - 127.5), _TEXTURE_BITS)
        found.append(np.packbits(sums > 0).tobytes().hex())
    return found


def is_from_another(sct: Volume, mr: Volume) -> bool:
    """Whether its header shows that an sCT was not made from this MR. Other voxel sizes hide the texture."""
    respaced = (
        sorted(sct.grid.shape) != sorted(mr.grid.shape) and math.dist(sct.grid.centre, mr.grid.centre) < 0.1
    )
    return (
        not respaced and "scans" in sct.provenance and not share_a_scan(sct.provenance["scans"], textures(mr))
    )


def share_a_scan(some: Iterable[str], others: list[str]) -> bool:
    """Whether two lists of `textures` have a channel in common."""
    unlike = ((int(one, 16) ^ int(other, 16)).bit_count() for one in some for other in others)
    return min(unlike, default=_TEXTURE_BITS) < _MOST_UNLIKE * _TEXTURE_BITS
