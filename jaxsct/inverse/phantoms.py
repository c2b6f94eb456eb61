"""Simulated test images and blurs, and the measure by which reconstructions are compared."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.inverse.arrays import energy

# Intensity, half axes, centre and angle in degrees (Shepp and Logan, 1974, with the contrast of Toft, 1996).
_ELLIPSES = (
    (1.0, 0.69, 0.92, 0.0, 0.0, 0),
    (-0.8, 0.6624, 0.874, 0.0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0.0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0.0, 18),
    (0.1, 0.21, 0.25, 0.0, 0.35, 0),
    (0.1, 0.046, 0.046, 0.0, 0.1, 0),
    (0.1, 0.046, 0.046, 0.0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0.0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
)


def shepp_logan(size: int = 256) -> Float[np.ndarray, "size size"]:
    """The Shepp-Logan head, between 0 and 1."""
    axis = np.linspace(-1, 1, size)
    points, image = axis[None, :] - 1j * axis[:, None], np.zeros((size, size))
    for intensity, width, height, x, y, angle in _ELLIPSES:
        local = (points - complex(x, y)) * np.exp(-1j * np.radians(angle))
        image += intensity * ((local.real / width) ** 2 + (local.imag / height) ** 2 <= 1)
    return np.round(image, 6).astype(np.float32)


def coil_maps(shape: tuple[int, ...], coils: int) -> np.ndarray:
    """Smooth complex maps of coils on a ring around the last two axes, with Σ|map|² = 1."""
    *_, rows, columns = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    positions = 1.5 * np.exp(2j * np.pi * np.arange(coils) / coils).reshape(-1, *[1] * len(shape))
    maps = 1 / (rows + 1j * columns - positions)
    return (maps / np.linalg.norm(maps, axis=0)).astype(np.complex64)


def disk_psf(diameter: int, ndim: int = 2) -> np.ndarray:
    """The blur of a lens out of focus: the pixels whose centres lie in a disk, with sum 1."""
    radius = diameter // 2  # about a pixel's centre even for an even diameter, or the image would shift
    offsets = np.indices((2 * radius + 1,) * ndim) - radius
    inside = np.sum(offsets**2, axis=0) <= (diameter / 2) ** 2
    return (inside / inside.sum()).astype(np.float32)


def gaussian_psf(sd: float, ndim: int = 2) -> np.ndarray:
    """A Gaussian blur of standard deviation `sd` pixels, cut at four of them, with sum 1."""
    radius = int(np.ceil(4 * sd))
    offsets = np.indices((2 * radius + 1,) * ndim) - radius
    psf = np.exp(-np.sum(offsets**2, axis=0) / (2 * sd**2))
    return (psf / psf.sum()).astype(np.float32)


def signal_to_error(truth: ArrayLike, estimate: ArrayLike) -> Float[Array, ""]:
    """The signal-to-error ratio, 20 log₁₀(‖truth‖ / ‖estimate − truth‖), in dB."""
    return 10 * jnp.log10(energy(jnp.asarray(truth)) / energy(jnp.subtract(estimate, truth)))
