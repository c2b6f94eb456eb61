"""A Gaussian mixture of small patches as the prior of an image (Zoran and Weiss, 2011), and its fit."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from jaxsct.core.blocks import block_size, from_blocks, matmul, to_blocks
from jaxsct.core.checks import check_count, check_range, inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.potentials.base import Potential
from jaxsct.mixtures.em import em_step
from jaxsct.mixtures.emissions.gaussian import Gaussian
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.independent import Independent

CLASSES = 32
_BATCH = 8192
_LEVELS = 4
_FLOOR = 0.04
"""The least SD of a class in any direction, as a share of the patches' `contrast`."""

Rows = Float[np.ndarray, "patches pixels"]


class Patches(Potential):
    """weight · Σ −log p(patch), for a mixture p of Gaussians, such as `fit_patches` gives.

    The patches tile the last axes of u, which is mirrored at its edges. The sum is averaged over the tilings
    that start at `offsets`, by default all. The two parts of a complex u count as two images.

    `prox` is not exact, but the usual stand-in: each patch's posterior mean in white noise of the variance
    weight · step, averaged where patches overlap.
    """

    weight: Float[Array, ""]
    shares: Float[Array, " classes"]
    means: Float[Array, "classes *patch"]
    covariances: Float[Array, "classes pixels pixels"]
    offsets: Int[Array, "tilings axes"]

    def __init__(
        self,
        weight: ArrayLike,
        shares: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        offsets: ArrayLike | None = None,
    ) -> None:
        self.weight, self.shares, self.means, self.covariances = map(
            inexact, (weight, shares, means, covariances)
        )
        check_range("the weight of Patches", self.weight, ends="[)")
        if not self.shape or self.covariances.shape != (*self.shares.shape, *[math.prod(self.shape)] * 2):
            raise InputError("Patches need means [classes, *patch] and covariances [classes, pixels, pixels]")
        self.offsets = jnp.asarray(all_offsets(self.shape) if offsets is None else offsets)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a patch."""
        return self.means.shape[1:]

    @property
    def convex(self) -> bool:
        return False

    def value(self, u: Array) -> Float[Array, ""]:
        return -self.weight * self._log_density_and_pull(u, 0.0)[0]

    def prox(self, v: Array, step: ArrayLike) -> Array:
        variance = self.weight * step
        return v - variance * self._log_density_and_pull(v, variance)[1]  # Tweedie's formula

    def _log_density_and_pull(self, u: Array, variance: ArrayLike) -> tuple[Array, Array]:
        """The log-density of patches with noise of this variance, and its negative gradient."""
        if jnp.iscomplexobj(u):
            total, pull = self._log_density_and_pull(jnp.stack([u.real, u.imag]), variance)
            return total, jax.lax.complex(*pull)
        if u.ndim < len(self.shape):
            raise InputError(f"patches of the shape {self.shape} do not fit an array of the shape {u.shape}")
        size = math.prod(self.shape)
        noisy = Gaussian(
            self.means.reshape(-1, size).astype(u.dtype), self.covariances + variance * jnp.eye(size)
        )
        means, whitening = noisy.means[..., None], noisy.whitening()
        precisions = matmul(whitening.mT, whitening)
        centres = matmul(precisions, means)
        log_scales = jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2) / math.sqrt(math.tau)).sum(1)
        levels = (jnp.log(self.shares) + log_scales).astype(u.dtype)

        def of_block(block: Float[Array, "pixels patches"]) -> tuple[Array, Array]:
            # One product gives both each class's likelihood and its pull. XLA fuses only unrolled sums.
            pulls = matmul(precisions.reshape(-1, size), block).reshape(-1, *block.shape) - centres
            joint = levels[:, None] - sum(pulls[:, at] * (block[at] - means[:, at]) for at in range(size)) / 2
            evidence = jax.nn.logsumexp(joint, axis=0)
            return evidence, jnp.asarray(sum(map(jnp.multiply, jnp.exp(joint - evidence), pulls)))

        images = u.reshape(-1, *u.shape[-len(self.shape) :])
        patch, sides = np.array(self.shape), np.array(images.shape[1:])
        counts = -(-(sides + patch - 1) // patch)
        padded = jnp.pad(images, [(0, 0), *zip(patch - 1, counts * patch - sides, strict=True)], "symmetric")
        order = [0, *range(1, 2 * len(patch), 2), *range(2, 2 * len(patch) + 1, 2)]

        def add_tiling(sums: tuple[Array, Array], offset: Array) -> tuple[tuple[Array, Array], None]:
            window = jax.lax.dynamic_slice(padded, jnp.append(0, offset), (len(images), *(counts * patch)))
            tiles = window.reshape(-1, *np.stack([counts, patch], 1).flat).transpose(order)
            rows = tiles.reshape(-1, size)
            blocks = jax.lax.map(of_block, to_blocks(rows, block_size(len(rows), means.size)))
            evidence, pulls = (from_blocks(each)[: len(rows)] for each in blocks)
            pulls = pulls.reshape(tiles.shape).transpose(np.argsort(order)).reshape(window.shape)
            inside = jax.lax.dynamic_slice(pulls, jnp.append(0, patch - 1 - offset), images.shape)
            # The last tile along an axis may lie wholly beyond the image.
            reached = all_offsets(counts.tolist()) * patch + offset < sides + patch - 1
            total = jnp.sum(evidence.reshape(len(images), -1), where=reached.all(1))
            return (sums[0] + total, sums[1] + inside), None

        (total, pull), _ = jax.lax.scan(add_tiling, (jnp.zeros((), u.dtype), 0 * images), self.offsets)
        return total / len(self.offsets), pull.reshape(u.shape) / len(self.offsets)


def all_offsets(shape: Sequence[int]) -> Int[np.ndarray, "tilings axes"]:
    return np.argwhere(np.ones(shape, bool))


def fit_patches(
    images: Sequence[ArrayLike], size: int = 6, classes: int = CLASSES, *, steps: int = 30, seed: int = 0
) -> Patches:
    """The `Patches`, of weight 1, that describe these real images or volumes, in their own units.

    A patch has `size` pixels along each axis. Each of the `steps` of EM takes fresh patches at random.
    """
    for name, count, least in ("size", size, 2), ("classes", classes, 1), ("steps", steps, 1):
        check_count(name, count, least)
    arrays = [np.asarray(image) for image in images]
    if len({image.ndim for image in arrays}) != 1 or any(min(each.shape or [0]) < size for each in arrays):
        raise InputError(
            f"fit_patches needs a list of images with the same number of axes, each {size} or longer"
        )
    if any(np.iscomplexobj(image) or not np.isfinite(image).all() for image in arrays):
        raise InputError("the images must be real and finite; take the magnitude of a complex one")
    shape, random = (size,) * arrays[0].ndim, np.random.default_rng(seed)
    mixture = first_mixture(some_patches(arrays, shape, random), classes)
    for _ in range(steps):
        mixture = refitted(mixture, some_patches(arrays, shape, random))
    return as_patches(mixture, shape)


def some_patches(images: Sequence[np.ndarray], shape: tuple[int, ...], random: np.random.Generator) -> Rows:
    """Equally many of each image, from its last axes."""
    rows = []
    for image in images:
        windows = sliding_window_view(image, shape, tuple(range(-len(shape), 0)))
        count = -(-_BATCH // len(images))
        rows.append(windows[tuple(random.integers(side, size=count) for side in windows.shape[: image.ndim])])
    return np.concatenate(rows, dtype=np.float32).reshape(-1, math.prod(shape))


def contrast(rows: Rows) -> float:
    """The root mean square of the patches, each less its mean."""
    return float(np.sqrt(rows.var(axis=1).mean()))


def first_mixture(rows: Rows, classes: int) -> Mixture:
    """A few levels of contrast, each divided by which of a few of its own patches a patch is most like."""
    levels, groups = np.array_split(rows[np.argsort(rows.var(axis=1))], min(classes, _LEVELS)), []
    for level, own in zip(levels, np.array_split(range(classes), len(levels)), strict=True):
        shapes = level - level.mean(axis=1, keepdims=True)
        seeds = shapes[:: len(level) // len(own)][: len(own)]
        nearest = np.argmax(np.abs(shapes @ seeds.T) / (np.linalg.norm(seeds, axis=1) + 1e-30), axis=1)
        groups += [np.vstack([level[:1], level[nearest == index]]) for index in range(len(own))]
    floor, counts = (_FLOOR * contrast(rows) or 1) ** 2, np.array([len(group) for group in groups])
    covariances = np.stack([np.cov(group.T, bias=True) + floor * np.eye(rows.shape[1]) for group in groups])
    emission = Gaussian(np.stack([group.mean(axis=0) for group in groups]), covariances, floor)
    return Mixture(emission, Independent(counts / counts.sum()))


@eqx.filter_jit
def refitted(mixture: Mixture, rows: Rows) -> Mixture:
    """Half a step of EM, so that a rare class remembers the patches of earlier steps."""
    return jax.tree.map(lambda old, new: (old + new) / 2, mixture, em_step(mixture, rows)[0])


def as_patches(mixture: Mixture, shape: tuple[int, ...], offsets: ArrayLike | None = None) -> Patches:
    assert isinstance(mixture.emission, Gaussian) and isinstance(mixture.prior, Independent)
    means = np.asarray(mixture.emission.means).reshape(-1, *shape)
    return Patches(1.0, mixture.prior.weights, means, mixture.emission.covariances, offsets)
