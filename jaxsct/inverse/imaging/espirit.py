"""Coil maps from the centre of k-space by ESPIRiT (Uecker et al., 2014)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex

from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import power_iteration, ratio, squared, times

CALIBRATION_SIZE = 24
_SMALLEST_CALIBRATION = 6
_POWER_STEPS = 12
_ENTRIES_AT_ONCE = 2**17

_einsum = functools.partial(jnp.einsum, precision="highest")


def calibration_region(
    observed: Bool[np.ndarray, " *image"], size: int = CALIBRATION_SIZE
) -> tuple[slice, ...]:
    """A fully sampled block about the centre, grown a side at a time up to `size`."""
    bounds = np.array([[length // 2, length // 2 + 1] for length in observed.shape])
    growing = True
    while growing:
        growing = False
        for side, axis in np.ndindex(2, observed.ndim):
            wider = bounds.copy()
            wider[axis, side] += 2 * side - 1
            low, high = wider[axis]
            fits = low >= 0 and high <= observed.shape[axis] and high - low <= size
            if fits and observed[tuple(slice(*pair) for pair in wider)].all():
                bounds, growing = wider, True
    sizes = bounds[:, 1] - bounds[:, 0]
    if np.any(sizes < np.minimum(_SMALLEST_CALIBRATION, observed.shape)):
        raise InputError(
            f"the fully sampled centre of k-space is only {' x '.join(map(str, sizes))}, and coil maps "
            f"need {_SMALLEST_CALIBRATION} samples a side; give the maps"
        )
    return tuple(slice(*pair) for pair in bounds.tolist())


@functools.partial(jax.jit, static_argnames=("shape", "kernel_size"))
def espirit(
    calibration: Complex[ArrayLike, "coils *block"],
    shape: tuple[int, ...],
    *,
    noise_sd: float = 0.0,
    kernel_size: int = 6,
    threshold: float = 0.01,
    crop: float = 0.8,
) -> Complex[Array, "coils *image"]:
    """Maps of unit length on an image of the given `shape`, from a fully sampled block of k-space.

    Patches of the block span a subspace, that of singular values above `threshold` times the largest
    and above those of noise. In image space its projector is a matrix at each pixel, and the maps are its
    top eigenvector. They are 0 where its eigenvalue is below `crop`, and their phase is
    that of the strongest virtual coil.
    """
    peak = jnp.max(jnp.abs(calibration))
    calibration = jnp.asarray(calibration) / peak
    kernel = tuple(max(1, min(kernel_size, size // 2)) for size in calibration.shape[1:])
    lagged = _projector_by_lag(calibration, kernel, threshold, noise_sd / peak)
    samples = calibration.reshape(len(calibration), -1)
    strongest = jnp.linalg.eigh(_einsum("an,bn->ab", samples, jnp.conj(samples)))[1][:, -1]
    strongest = strongest * jnp.exp(-1j * jnp.angle(strongest[jnp.argmax(jnp.abs(strongest))]))
    tapered = calibration * math.prod(np.ix_(*(np.hanning(size + 2)[1:-1] for size in calibration.shape[1:])))

    def plane(position: Array) -> Array:
        """One plane at a time, as the matrices of a whole volume would not fit in memory."""
        matrices, guess = (_in_image(spectrum, shape, position) for spectrum in (lagged, tapered))
        return _top_eigenvector(matrices, guess.astype(matrices.dtype), strongest, crop)

    planes = max(1, _ENTRIES_AT_ONCE // (len(calibration) ** 2 * math.prod(shape[1:])))
    count = math.ceil(shape[0] / planes)
    maps = jax.lax.map(plane, jnp.arange(count * planes).reshape(count, planes) - shape[0] // 2)
    return jnp.moveaxis(maps, 0, 1).reshape(len(calibration), -1, *shape[1:])[:, : shape[0]]


def _projector_by_lag(
    calibration: Array, kernel: tuple[int, ...], threshold: float, noise_sd: Array
) -> Array:
    """The projector on the patches' subspace, summed over pairs of positions with the same lag."""
    coils, *block = calibration.shape
    offsets = np.indices(kernel).reshape(len(kernel), -1)
    corners = np.indices((np.subtract(block, kernel) + 1).tolist()).reshape(len(kernel), 1, -1)
    index = np.ravel_multi_index(tuple(offsets[..., None] + corners), block)
    patches = calibration.reshape(coils, -1)[:, index].reshape(coils * math.prod(kernel), -1)
    powers, vectors = jnp.linalg.eigh(_einsum("an,bn->ab", patches, jnp.conj(patches)))
    noise_edge = noise_sd * sum(math.sqrt(size) for size in patches.shape)  # of Marchenko and Pastur
    kept = vectors * (powers > jnp.clip(noise_edge**2, threshold**2 * powers[-1], powers[-1] / 100))
    projector = _einsum("an,bn->ab", kept, jnp.conj(kept)).reshape((coils, math.prod(kernel)) * 2)
    lags = tuple(2 * size - 1 for size in kernel)
    differences = offsets[:, :, None] - offsets[:, None, :] + np.reshape(kernel, (-1, 1, 1)) - 1
    summed = jnp.zeros((math.prod(lags), coils, coils), projector.dtype)
    summed = summed.at[np.ravel_multi_index(tuple(differences), lags)].add(projector.transpose(1, 3, 0, 2))
    return jnp.moveaxis(summed, 0, -1).reshape(coils, coils, *lags) / math.prod(kernel)


def _in_image(spectrum: Array, shape: tuple[int, ...], first_positions: Array) -> Array:
    """The inverse DFT of a centred spectrum, at some positions of the first axis and all of the rest."""
    for axis, size in enumerate(shape):
        positions = jnp.arange(size) - size // 2 if axis else first_positions
        length = spectrum.shape[-len(shape)]
        waves = jnp.exp(2j * jnp.pi / size * jnp.outer(jnp.arange(length) - length // 2, positions))
        spectrum = jnp.tensordot(spectrum, waves, (spectrum.ndim - len(shape), 0), precision="highest")
    return spectrum


def _top_eigenvector(matrices: Array, guess: Array, reference: Array, crop: float) -> Array:
    def length(vector: Array) -> Array:
        return jnp.sqrt(sum(squared(part) for part in vector))

    def multiply(vector: Array) -> Array:
        return jnp.asarray(sum(matrices[:, coil] * part for coil, part in enumerate(vector)))

    vector = power_iteration(multiply, guess, _POWER_STEPS, length)
    vector = times(vector, ratio(1.0, length(vector)))
    inside = length(multiply(vector)) > crop
    return vector * inside * jnp.exp(-1j * jnp.angle(jnp.tensordot(jnp.conj(reference), vector, 1)))
