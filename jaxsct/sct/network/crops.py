"""Training crops. The host cuts a window from a scan, and the device turns, scales and spoils it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.tracing import stored
from jaxsct.sct.network.decoys import with_decoys
from jaxsct.sct.network.unet import COARSEST_CELLS, Image, Inside
from jaxsct.sct.network.views import PLANES, Slices, View, as_image, bilinear, count_planes
from jaxsct.sct.patient import BONE_HU

_NARROW, _WIDE = (8, 32, 96), (4, 48, 144)
"""The crops of a step, and their most cells and pixels a side."""
_PLANE_SHARES = 0.5, 0.25, 0.25
_BLANKED_CROPS, _BLANK_SCORED_MM = 0.06, 20.0
_SCORED_ROWS, _MOST_APART = 24, 4
_CENTRES = 2048
_MAP_SIDE = 10
_SCARCE_PATIENTS = 10
_DEGRADED_STEPS = 0.35
"""Blur and noise are dear, so all crops of some steps get them, and those of the rest none."""
_WINDOW = 1.5
"""A window is this much wider than the crop, so that the crop can turn in it."""


class Target(NamedTuple):
    """What a patient's crops are trained to give, and where they are centred."""

    ct: Float[np.ndarray, "z x y"]
    """NaN where it is not to be learned."""
    centres: Int[np.ndarray, "centres 3"]
    """Half are anywhere in the mask, and half in bone."""
    probes: Int[np.ndarray, "probes 4"]
    """Where the network's features are sampled for the guard."""

    @classmethod
    def of(
        cls, ct: Float[np.ndarray, "z x y"], mask: np.ndarray, probes: np.ndarray, rng: np.random.Generator
    ) -> "Target":
        anywhere, bone = np.flatnonzero(mask), np.flatnonzero(mask & (ct > BONE_HU))
        centres = [rng.choice(sites if len(sites) else anywhere, _CENTRES) for sites in (anywhere, bone)]
        return cls(
            ct.astype(np.float16, "C"),
            np.transpose(np.unravel_index(np.concatenate(centres), ct.shape)),
            probes,
        )

    def bone_share(self) -> float:
        return float(np.mean(self.ct[*self.centres[:_CENTRES].T] > BONE_HU))

    def bone_map(self) -> Float[np.ndarray, " places"]:
        """Where the bone lies within the body's extent, seen along z, on a coarse grid."""
        body, bone = np.split(self.centres[:, 1:], 2)
        extent = np.stack([body.min(0), body.max(0) + 1], 1)
        return np.histogram2d(bone[:, 0], bone[:, 1], _MAP_SIDE, extent.tolist())[0].ravel()


class Variety(NamedTuple):
    """How widely the crops are varied, each from 0 to 1."""

    pose: Float[np.ndarray, ""]
    """The share of crops that are turned by any angle. That pays if the patients' bones lie differently,
    as in parts of limbs, and only slows the learning if they lie alike, as in heads."""
    scarcity: Float[np.ndarray, ""]
    """Few patients show few sizes and contrasts."""

    @classmethod
    def suiting(cls, bone_maps: Float[np.ndarray, "patients places"]) -> "Variety":
        pairs = np.corrcoef(bone_maps)[np.triu_indices(len(bone_maps), 1)] if len(bone_maps) > 1 else 1
        pose = float(np.interp(np.median(pairs), [0.15, 0.4], [1, 0]))
        return cls(*np.array([pose, max(pose, min(_SCARCE_PATIENTS / len(bone_maps), 1) ** 2)], np.float32))


class Window(NamedTuple):
    mr: Float[np.ndarray, "*crops seen channels x y"]
    ct: Float[np.ndarray, "*crops x y"]
    bounds: Float[np.ndarray, "*crops 2 2"]
    """Along x and y, where the field of view begins and ends."""
    scale: Float[np.ndarray, "*crops 2"]
    """The window's pixels to one of the view's."""


class Sizes(NamedTuple):
    crop: int
    window: int
    crops: int

    @classmethod
    def suiting(
        cls, view: View, shapes: Int[np.ndarray, "patients 3"], spacings: np.ndarray, variety: Variety
    ) -> "Sizes":
        """Small crops teach faster, but where bone may lie anywhere, only a wide one tells it from a mass."""
        (crops, cells, pixels), unit = _WIDE if variety.pose > 0.5 else _NARROW, COARSEST_CELLS * view.cell
        whole = view.padded((shapes * spacings)[:, 1:].max() / view.pixel_mm - 2 * view.cell)
        crop = min(cells * view.cell, pixels // unit * unit, whole)
        scales = view.pixel_mm / spacings[shapes > 1]
        return cls(crop, math.ceil(crop * _WINDOW * (scales / _strides(scales)).max() / 8 - 0.1) * 8, crops)


def cut_window(slices: Slices, target: Target, view: View, sizes: Sizes, rng: np.random.Generator) -> Window:
    plane = rng.choice(3, p=_PLANE_SHARES) if count_planes(slices.size, slices.spacing) > 1 else 0
    slices, order = slices.turned(plane), list(PLANES[plane])
    z, *centre = target.centres[rng.integers(len(target.centres)), order]
    seen = np.asarray(view.neighbours(z, len(slices.mr), slices.spacing[0]))[:: rng.choice([-1, 1])]
    scale = view.pixel_mm / slices.spacing[1:]
    strides = _strides(scale)
    planes = np.s_[..., :: strides[0], :: strides[1]]
    mr, ct = slices.mr[planes], target.ct.transpose(order)[z][planes]
    corner = (
        (centre + rng.uniform(-0.25, 0.25, 2) * sizes.crop * scale) / strides - sizes.window / 2
    ).astype(int)
    low, high = np.clip([corner, corner + sizes.window], 0, ct.shape)
    source, place = ((..., *map(slice, low - origin, high - origin)) for origin in (0, corner))
    window = Window(
        np.zeros((len(seen), mr.shape[1], sizes.window, sizes.window), np.float16),
        np.full((sizes.window, sizes.window), np.nan, np.float16),
        np.stack([low - corner, high - corner], 1).astype(np.float32),
        (scale / strides).astype(np.float32),
    )
    for image, index in zip(window.mr, seen, strict=True):
        image[place] = mr[index][source]
    window.ct[place] = ct[source]
    return window


def _strides(scale: np.ndarray) -> np.ndarray:
    """Of a much finer scan, a window holds every second or third voxel."""
    return np.maximum(scale + 0.05, 1).astype(int)


class Crop(NamedTuple):
    image: Image
    inside: Inside
    x: Float[Array, " voxels"]
    y: Float[Array, " voxels"]
    """Only a sparse grid of pixels is scored, since their neighbours teach nearly the same."""
    ct: Float[Array, " voxels"]
    weights: Float[Array, " voxels"]


def vary(windows: Window, key: PRNGKeyArray, view: View, side: int, variety: Variety) -> Crop:
    """A random crop of each window."""
    crops, seen, channels = windows.mr.shape[:3]
    keys = jax.random.split(key, 4)  # the faster Philox does not compile for several devices
    uniform = jax.random.uniform(keys[0], (3, crops, 10), "f4")
    normal = jax.random.normal(keys[1], (crops, 5, channels, 1, 1), "f4")
    normal = 0.97 * normal[:, :, :1] + 0.25 * normal * (channels > 1)  # echoes keep nearly their ratios
    mm = (np.arange(side, dtype=np.float32) - (side - 1) / 2) * np.float32(view.pixel_mm)

    def cut(window: Window, uniform: Array, key: PRNGKeyArray) -> tuple[Array, ...]:
        turn, steps = _turn(window, uniform, variety), mm / np.float32(view.pixel_mm)
        x, y = (len(window.ct) / 2 + steps[:, None] * along[0] + steps * along[1] for along in turn)
        (left, right), (front, back) = window.bounds - 0.5
        inside = (x > left) & (x < right) & (y > front) & (y < back)
        x, y = jnp.clip(x, left + 0.5, right - 0.5), jnp.clip(y, front + 0.5, back - 0.5)
        planes = jnp.asarray(window.mr, "f4").reshape(1, -1, *window.ct.shape).transpose(0, 2, 3, 1)
        mr = bilinear(planes, 0, x, y).transpose(2, 0, 1).reshape(seen, channels, side, side)
        apart = min(max(side // _SCORED_ROWS, 1), _MOST_APART)
        rows, columns = (
            np.arange(side // apart) * apart + (each * apart).astype(int) for each in uniform[:2]
        )
        scored = jnp.repeat(rows, len(columns)), jnp.tile(columns, len(rows))
        # Each moves to its nearest voxel, since interpolation would take the noise out of the CT.
        voxels = jnp.rint(places := jnp.stack([x[scored], y[scored]]))
        (a, b), (c, d) = turn
        moved = jnp.asarray(scored, "f4") + jnp.array([[d, -b], [-c, a]]) @ (voxels - places) / (
            a * d - b * c
        )
        hu, blank_mm = jnp.asarray(window.ct, "f4"), _blank(uniform[7:], mm)

        def decoyed() -> tuple[Array, Array]:
            ct = hu[jnp.rint(x).astype(int), jnp.rint(y).astype(int)]
            return with_decoys(mr, ct, key, mm, view.neighbours_mm, jnp.asarray(variety.pose))

        mr, change = jax.lax.cond(variety.pose > 0, decoyed, lambda: (mr, jnp.zeros_like(x)))
        ct = hu[*voxels.astype(int)] + change[scored]
        known = inside[scored] & jnp.isfinite(ct) & (blank_mm[scored] < _BLANK_SCORED_MM)
        return mr, inside, blank_mm > 0, *moved, jnp.where(known, ct, 0), known.astype("f4")

    def degrade(mr: Array) -> Array:
        noise = jax.random.normal(keys[2], (2, *mr.shape[1:]), "f4")
        return jax.vmap(lambda mr, uniform: _degrade(mr, uniform, noise, mm, variety))(mr, uniform[2])

    mr, inside, blank, x, y, ct, weights = jax.vmap(cut)(
        windows, uniform[0], jax.random.split(keys[3], crops)
    )
    mr = jax.vmap(_shade, (0, 0, 0, None, None))(mr, uniform[1], normal, mm, variety)
    mr = jax.lax.cond(uniform[1, 0, 1] < _DEGRADED_STEPS, degrade, lambda mr: mr, mr)
    mr = stored(jnp.moveaxis(mr.reshape(crops, -1, side, side) * ~blank[:, None], 1, -1))
    image, inside = as_image(mr, inside)
    return stored(Crop(image, inside, x, y, ct, weights))


def _turn(window: Window, uniform: Array, variety: Variety) -> Float[Array, "2 2"]:
    """From steps in a mirrored, stretched and turned crop to steps in the window."""
    mirror, turn, zoom, stretch = 2 * uniform[2:6] - 1
    angle = turn * jnp.where(uniform[6] < variety.pose, math.pi, 0.15)
    zoom, stretch = (0.07 + 0.13 * variety.scarcity) * zoom, (0.04 + 0.06 * variety.scarcity) * stretch
    sizes = jnp.array([jnp.where(mirror < 0, -1, 1) * jnp.exp(zoom + stretch), jnp.exp(zoom - stretch)])
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[cosine, -sine], [sine, cosine]]) * window.scale[:, None] * sizes


def _blank(uniform: Array, mm: np.ndarray) -> Float[Array, "x y"]:
    """How far each pixel lies beyond a line at which a few crops' MR ends, as when a face is removed."""
    angle = 2 * math.pi * uniform[0]
    beyond = mm[:, None] * jnp.cos(angle) + mm * jnp.sin(angle) - 0.6 * mm[-1] * uniform[1]
    return jnp.where(uniform[2] < _BLANKED_CROPS, beyond, -1)


def _shade(mr: Array, uniform: Array, normal: Array, mm: np.ndarray, variety: Variety) -> Array:
    """Another contrast, and a bias field that now and then is strong."""
    (gamma, gain, along_x, along_y, twist), x, y = normal, mm[:, None] / 80, mm / 80
    strength = jnp.where(uniform[0] < 0.2, 0.25, 0.06 + 0.06 * variety.scarcity)
    uneven = jnp.clip(strength * (along_x * x + along_y * y + twist * x * y / 2), -0.8, 0.8)
    return mr * jnp.exp((0.06 + 0.08 * variety.scarcity) * (gamma * jnp.log(mr + 1e-4) + 1.2 * gain) + uneven)


def _degrade(mr: Array, uniform: Array, noise: Array, mm: np.ndarray, variety: Variety) -> Array:
    """The blur of a coarser scan, or of thick slices in another direction; and Rician noise."""

    def blur(sd_mm: Array) -> Array:
        weights = jnp.exp(-0.5 * jnp.minimum(((mm[:, None] - mm) / (sd_mm + 0.05)) ** 2, 50))
        return weights / weights.sum(1, keepdims=True)

    even = jnp.where(uniform[0] < 0.4, 2.5 * uniform[1], 0)
    upright = jnp.where(uniform[2] < 0.3, 3 * uniform[3], 0)
    mr, sd = blur(even) @ mr @ blur(even + upright).T, jnp.where(uniform[4] < 0.6, 0.2 * uniform[5] ** 1.5, 0)
    return jnp.sqrt((mr + sd * noise[0]) ** 2 + (sd * noise[1]) ** 2)
