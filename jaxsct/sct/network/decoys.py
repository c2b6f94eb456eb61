"""Made-up soft tissue that looks like bone, for training crops.

Where bone may lie anywhere and patients are few, a network takes a fold of skin for a cortex, and a fatty
tumour for spongy bone, unless it has seen some that are not.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsct.core.tracing import stored
from jaxsct.sct.patient import AIR_HU

_FOLDED, _WITH_MASS = 0.25, 0.5
"""The shares of the crops."""
_SOFT_HU = -200, 100
_GRAIN_MM = 4.0

Picture = Float[Array, "x y"]
Stack = Float[Array, "seen channels x y"]


def with_decoys(
    mr: Stack, ct: Picture, key: PRNGKeyArray, mm: np.ndarray, neighbours_mm: tuple[float, ...], often: Array
) -> tuple[Stack, Picture]:
    """The MR, and the change of the CT. `mm` has the places of the rows, and `often` runs from 0 to 1."""
    keys = jax.random.split(key)
    of_fold, of_mass = jax.random.uniform(keys[0], (2, 10), "f4")
    blur, denoise = (np.exp(-0.5 * np.minimum(((mm[:, None] - mm) / sd) ** 2, 30)) for sd in (_GRAIN_MM, 1.2))
    blur, denoise = blur / np.linalg.norm(blur, axis=1)[:, None], denoise / denoise.sum(1)[:, None]
    grain, drift = blur @ jax.random.normal(keys[1], (2, *ct.shape), "f4") @ blur.T
    grain = grain + np.array(neighbours_mm, np.float32)[:, None, None] / 8 * drift
    mr, change = _mass(mr, denoise @ jnp.nan_to_num(ct, nan=AIR_HU) @ denoise.T, grain, of_mass, mm, often)
    return mr * stored(_fold(of_fold, mm, often)), change


def _fold(uniform: Array, mm: np.ndarray, often: Array) -> Picture:
    """The share of the signal that a dark arc leaves."""
    chosen, angle, offset, bend, width, depth, middle, length = uniform[:8]
    along, across = _axes(mm, angle, middle, offset)
    across += (bend - 0.5) * along**2 / 50
    line = jnp.exp(-((across / (1 + 2.5 * width**2)) ** 2) - (along / (25 + 75 * length)) ** 4)
    return 1 - jnp.where(chosen < _FOLDED * often, 0.6 + 0.4 * depth, 0) * line


def _mass(
    mr: Stack, ct: Picture, grain: Float[Array, "seen x y"], uniform: Array, mm: np.ndarray, often: Array
) -> tuple[Stack, Picture]:
    """A lobed, mottled lump in a capsule. Made of a tissue of the crop's own, it suits any contrast."""
    chosen, angle, middle, offset, size, length, tissue, mottling, capsule, gain = uniform
    along, across = _axes(mm, angle, middle, offset)
    radius = 12 + 28 * size
    below_mm = radius - jnp.hypot(along / (1 + 1.5 * length**2), across) + grain
    middle_slice, soft = len(mr) // 2, (ct > _SOFT_HU[0]) & (ct < _SOFT_HU[1])
    within = below_mm[middle_slice] > 0
    alike = soft * jnp.exp(-jnp.minimum(((ct + 120 - 160 * tissue**2) / 25) ** 2, 50))
    signal, hu = ((alike * each).sum((-2, -1)) / (alike.sum() + 1e-6) for each in (mr[middle_slice], ct))
    in_bone = (within & (ct >= _SOFT_HU[1])).sum() > 0.1 * within.sum()
    allowed = soft & ~in_bone & (alike.sum() > 30) & (chosen < _WITH_MASS * often)
    share = stored(allowed * jnp.clip(below_mm / 2, 0, 1) * (1 - 0.5 * mottling * jnp.clip(grain, 0, 2)))
    rim = stored(1 - allowed * 0.7 * capsule * jnp.exp(-jnp.minimum((below_mm / 1.5) ** 2, 50)))
    mr += share[:, None] * ((0.9 + 0.35 * gain) * signal[:, None, None] - mr)
    return mr * rim[:, None], share[middle_slice] * (hu - ct)


def _axes(mm: np.ndarray, angle: Array, middle: Array, offset: Array) -> tuple[Picture, Picture]:
    """Each pixel's place along and across a line through the crop, in mm."""
    cosine, sine = jnp.cos(2 * math.pi * angle), jnp.sin(2 * math.pi * angle)
    along, across = mm[:, None] * sine - mm * cosine, mm[:, None] * cosine + mm * sine
    return along - mm[-1] * (middle - 0.5), across - 0.7 * mm[-1] * offset
