"""Coil maps from the centre of k-space by ESPIRiT (Uecker et al., 2014)."""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex

from jaxsct.core.checks import floats
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import power_iteration, ratio, squared, times

CALIBRATION_SIZE = 24
_SMALLEST_CALIBRATION = 6
_POWER_STEPS = 12
_ENTRIES_AT_ONCE = 2**17
_SIGNAL = 0.9
_LARGE_MATRIX = 600


def calibration_region(observed: Bool[np.ndarray, " *image"]) -> tuple[slice, ...]:
    """A fully sampled block about the centre, grown a side at a time."""
    region = sampled_centre(observed, CALIBRATION_SIZE)
    if not has_calibration(observed):
        sizes = [part.stop - part.start for part in region]
        raise InputError(
            f"the fully sampled centre of k-space is only {' x '.join(map(str, sizes))}, and coil maps "
            f"need {_SMALLEST_CALIBRATION} samples a side; give the maps"
        )
    return region


def has_calibration(observed: Bool[np.ndarray, " *image"]) -> bool:
    sizes = [part.stop - part.start for part in sampled_centre(observed, _SMALLEST_CALIBRATION)]
    return bool(np.all(sizes >= np.minimum(_SMALLEST_CALIBRATION, observed.shape)))


def sampled_centre(observed: Bool[np.ndarray, " *image"], size: int) -> tuple[slice, ...]:
    """`calibration_region`, however small."""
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
    return tuple(slice(*pair) for pair in bounds.tolist())


def espirit(
    calibration: Complex[ArrayLike, "coils *block"],
    shape: tuple[int, ...],
    *,
    noise_sd: float = 0.0,
    kernel_size: int = 6,
    threshold: float = 0.01,
    crop: float = 0.8,
    sets: int | None = None,
) -> Complex[Array, "..."]:
    """Maps of unit length on an image of the given `shape`, from a fully sampled block of k-space.

    Patches of the block span a subspace, that of singular values above `threshold` times the largest
    and above those of noise. In image space its projector is a matrix at each pixel, and the maps are its
    top eigenvector. They are 0 where its eigenvalue is below `crop`, and their phase is
    that of the strongest virtual coil.

    With a number of `sets`, the next eigenvectors follow on a new first axis. A second is not 0 where the
    body folds over into the field of view.
    """
    maps = Kernels.of(calibration, noise_sd, kernel_size, threshold).maps(tuple(shape), sets or 1, crop)
    return maps if sets else maps[0]


class Kernels(NamedTuple):
    """What ESPIRiT learns from the block. Outside `jit`, NumPy finds it, so that less is compiled."""

    lagged: Complex[Array, "coils coils *lags"]
    """The projector on the patches' subspace, summed over pairs of positions with the same lag."""
    tapered: Complex[Array, "coils *block"]
    virtual: Complex[Array, "virtual coils"]
    """The coils' principal combinations, the strongest first."""

    @staticmethod
    def of(calibration: Any, noise_sd: Any = 0.0, kernel_size: int = 6, threshold: float = 0.01) -> "Kernels":
        xp: Any = np if is_concrete(calibration, noise_sd, threshold) else jnp
        calibration = xp.asarray(floats(calibration)) * (1 + 0j)
        peak, (coils, *block) = xp.max(xp.abs(calibration)), calibration.shape
        samples = calibration.reshape(coils, -1) / peak
        kernel = tuple(max(1, min(kernel_size, size // 2)) for size in block)
        offsets = np.indices(kernel).reshape(len(kernel), -1)
        corners = np.indices((np.subtract(block, kernel) + 1).tolist()).reshape(len(kernel), 1, -1)
        index = np.ravel_multi_index(tuple(offsets[..., None] + corners), block)
        patches = samples[:, index].reshape(coils * math.prod(kernel), -1)
        # Below this edge of Marchenko and Pastur, a singular value is that of noise.
        edge = noise_sd / peak * sum(math.sqrt(size) for size in patches.shape)
        with jax.default_matmul_precision("highest"):
            # NumPy would work in double precision, which takes too long on the patches of a volume.
            eigh = (jnp if len(patches) > _LARGE_MATRIX else xp).linalg.eigh
            powers, vectors = map(xp.asarray, eigh(patches @ xp.conj(patches.T)))
            kept = vectors * (powers > xp.clip(edge**2, threshold**2 * powers[-1], powers[-1] / 100))
            lagged = (kept @ xp.conj(kept.T)).reshape(coils, *kernel, coils, *kernel)
            lagged = xp.moveaxis(lagged, len(kernel) + 1, 1)
            for done, size in enumerate(kernel):
                lags = np.eye(2 * size - 1, dtype=powers.dtype)[
                    np.subtract.outer(range(size), range(size)) + size - 1
                ]
                lagged = xp.tensordot(lagged, lags / size, ((2, 2 + len(kernel) - done), (0, 1)))
            virtual = xp.linalg.eigh(samples @ xp.conj(samples.T))[1].T[::-1]
        peaks = xp.take_along_axis(virtual, xp.argmax(xp.abs(virtual), axis=1, keepdims=True), axis=1)
        taper = math.prod(np.ix_(*(np.hanning(size + 2)[1:-1].astype(powers.dtype) for size in block)))
        return Kernels(lagged, samples.reshape(coils, *block) * taper, virtual * xp.abs(peaks) / peaks)

    def maps(
        self, shape: tuple[int, ...], sets: int, crop: float = 0.8
    ) -> Complex[Array, "sets coils *image"]:
        return _maps(self, shape, sets, np.float32(crop) if is_concrete(crop) else crop)

    def folded_share(self) -> float:
        """The share of the signal's energy that lies where a second eigenvalue is that of a signal too."""
        coarse = self.tapered.shape[1:]
        matrices, images = (
            _in_image(each, coarse, np.arange(coarse[0]) - coarse[0] // 2) for each in self[:2]
        )
        second = np.linalg.eigvalsh(np.moveaxis(matrices, (0, 1), (-2, -1)))[..., -2]
        power = np.sum(np.abs(images) ** 2, axis=0)
        return float(power[second > _SIGNAL].sum() / power.sum())


@eqx.filter_jit
def _maps(kernels: Kernels, shape: tuple[int, ...], sets: int, crop: ArrayLike) -> Array:
    def plane(position: Array) -> Array:
        """One plane at a time, as the matrices of a whole volume would not fit in memory."""
        with jax.default_matmul_precision("highest"):
            matrices, guess = (_in_image(spectrum, shape, position) for spectrum in kernels[:2])
        found = []
        for reference in kernels.virtual[:sets]:
            if found:
                matrices = _without(matrices, found[-1])
                guess = jnp.broadcast_to(reference.reshape(-1, *[1] * len(shape)), guess.shape)
            vector, eigenvalue = _top_eigenvector(matrices, guess, reference)
            found.append(vector * (eigenvalue > crop))
        return jnp.stack(found)

    planes = max(1, _ENTRIES_AT_ONCE // (len(kernels.virtual) ** 2 * math.prod(shape[1:])))
    count = math.ceil(shape[0] / planes)
    maps = jax.lax.map(plane, jnp.arange(count * planes).reshape(count, planes) - shape[0] // 2)
    return jax.lax.collapse(jnp.moveaxis(maps, 0, 2), 2, 4)[:, :, : shape[0]]


def _in_image(spectrum: Any, shape: tuple[int, ...], first_positions: Any) -> Any:
    """The inverse DFT of a centred spectrum, at some positions of the first axis and all of the rest."""
    xp = spectrum.__array_namespace__()
    for axis, size in enumerate(shape):
        positions = np.arange(size) - size // 2 if axis else first_positions
        length = spectrum.shape[-len(shape)]
        waves = xp.exp(2j * np.pi / size * xp.outer(np.arange(length) - length // 2, positions))
        spectrum = xp.tensordot(spectrum, waves.astype(spectrum.dtype), (spectrum.ndim - len(shape), 0))
    return spectrum


def _top_eigenvector(matrices: Array, guess: Array, reference: Array) -> tuple[Array, Array]:
    """With the phase of the `reference` coil, and its eigenvalue."""

    def length(vector: Array) -> Array:
        return jnp.sqrt(sum(squared(part) for part in vector))

    vector = power_iteration(functools.partial(_times, matrices), guess, _POWER_STEPS + 1, length)
    eigenvalue, phase = length(vector), jnp.angle(jnp.tensordot(jnp.conj(reference), vector, 1))
    return times(vector, ratio(1.0, eigenvalue)) * jnp.exp(-1j * phase), eigenvalue


def _without(matrices: Array, vector: Array) -> Array:
    """The matrices on the space that is orthogonal to a unit vector."""
    image = _times(matrices, vector)
    half = image - vector * jnp.sum(jnp.conj(vector) * image, axis=0) / 2
    return matrices - half[:, None] * jnp.conj(vector) - vector[:, None] * jnp.conj(half)


def _times(matrices: Array, vector: Array) -> Array:
    return jnp.asarray(sum(matrices[:, coil] * part for coil, part in enumerate(vector)))
