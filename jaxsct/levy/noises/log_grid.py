"""Functions tabulated at exp(k SPACING): one table then holds a narrow core and a far tail alike.

On such grids a Fourier integral, whose kernel depends only on the product of x and omega, becomes a
correlation with fixed taps. That is one small matrix product, whatever the function.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

SPACING = 0.02


def decades(low: float, high: float) -> range:
    """The indices of the nodes from 10 ** low to 10 ** high."""
    return range(round(low * math.log(10) / SPACING), round(high * math.log(10) / SPACING) + 1)


def nodes(indices: range) -> Float[np.ndarray, " nodes"]:
    return np.exp(SPACING * np.asarray(indices))


def taper(phase: Float[np.ndarray, " taps"]) -> Float[np.ndarray, " taps"]:
    """Fades an oscillation out before the grid can alias it, so smoothly that its integral stays put."""
    return scipy.special.erfc((phase - 72) / 12) / 2


def transform(
    kernel: Callable[[np.ndarray], np.ndarray],
    values: Float[Array, "*batch inputs"],
    inputs: range,
    outputs: range,
) -> Float[Array, "*batch outputs"]:
    """The integral of kernel(x y) values(y) dy / y, by the trapezoidal rule, at each output node x."""
    block = math.isqrt(len(outputs))
    width = len(inputs) + block
    first = inputs.start + outputs.start
    taps = SPACING * kernel(nodes(range(first, first + len(outputs) + width)))
    windows = np.lib.stride_tricks.sliding_window_view(taps, width)[: len(outputs) : block]
    batch = values.shape[:-1]
    padded = jnp.pad(values, [(0, 0)] * len(batch) + [(block, block)])
    # A loop, as XLA would fuse a gather with whatever made the values, and compute them anew for each row.
    shifted = jax.lax.map(
        lambda r: jax.lax.dynamic_slice_in_dim(padded, block - r, width, -1), jnp.arange(block)
    )
    sums = jnp.einsum("bm,r...m->...br", windows.astype(values.dtype), shifted, precision="highest")
    return sums.reshape(*batch, -1)[..., : len(outputs)]


def interpolate(
    table: Float[Array, "*rows nodes"], indices: range, x: Float[Array, "*shape"], *row: Array
) -> Float[Array, "*shape"]:
    """Cubic in log x between the nodes; constant below them, and linear in log x above.

    `row` picks, for each x, one of several tables.
    """
    position = jnp.log(jnp.maximum(x, math.exp(SPACING * (indices[0] + 1)))) / SPACING
    inside = jnp.minimum(position, indices[-1] - 1)
    cell = jnp.clip(jnp.floor(jax.lax.stop_gradient(inside)), indices[0] + 1, indices[-1] - 2)
    t = inside - cell
    index = cell.astype(int) - indices[0]
    before, here, after, beyond = (table.at[(*row, index + k)].get(mode="clip") for k in (-1, 0, 1, 2))
    slope, bend = after - here, (after - here) - (here - before)
    twist = (beyond - after) - slope - bend
    cubic = here + t * (slope + (t - 1) * (bend / 2 + (t + 1) * twist / 6))
    return cubic + (position - inside) * end_slope(table)[row]


def end_slope(table: Float[Array, "*rows nodes"]) -> Float[Array, "*rows"]:
    """The change from one node to the next at the end, over a baseline long enough to beat rounding."""
    return (table[..., -1] - table[..., -51]) / 50


def remainder(terms: Float[Array, "*rows nodes"]) -> Float[Array, "*rows"]:
    """The sum of the terms that would follow, if they go on as a power law; infinite if that diverges."""
    present = terms[..., -1] > 0
    slope = end_slope(jnp.log(jnp.where(present[..., None] & (terms > 0), terms, 1)))
    decays = slope < -1e-3 * SPACING
    total = terms[..., -1] / jnp.expm1(-jnp.where(decays, slope, -1))
    return jnp.where(present & ~decays, jnp.inf, total)
