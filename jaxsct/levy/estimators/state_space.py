"""A process in one variable, seen through a filter, as a linear recursion from one sample to the next."""

import math
from typing import NamedTuple

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import ArrayLike, Bool, Float, ScalarLike

from jaxsct.core.checks import check_range
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.operators.base import Whitening
from jaxsct.levy.operators.derivative import Derivative
from jaxsct.levy.operators.differential import Differential

_SLOWEST_RATE = 1e-4
_RATES_A_DECADE = 1.5
_AXIS = 2e-5
"""A mode that changes by less than this in a step counts as pinned. Rounding splits a repeated pole."""

Square = Float[np.ndarray, "state state"]


class Modes(NamedTuple):
    """The combinations `rows @ state` that die away, and their stationary moments for a unit noise."""

    rows: Float[np.ndarray, "modes state"]
    mean: Float[np.ndarray, " modes"]
    covariance: Float[np.ndarray, "modes modes"]


class StateSpace(eqx.Module):
    """state = transition @ state + what the noise adds in a step.

    The state holds the signal, its derivatives, the modes that stand for a fractional order's memory, the
    earlier values that a filter needs, and last the filter's output.
    """

    step: Float[np.ndarray, ""]
    transition: Square
    drift: Float[np.ndarray, " state"]
    spread: Square
    """With `drift`, the mean and covariance of what is added if the noise has mean and variance 1."""
    causal: Modes
    anticausal: Modes
    growth: Float[np.ndarray, ""]
    """The log of the factor by which a step stretches the volume of the anticausal modes."""
    pinned: Float[np.ndarray, "state pinned"]
    """The other modes, which have no stationary distribution."""
    fit: Float[np.ndarray, "pinned first"]
    response: Float[np.ndarray, "first pinned"]
    first: np.ndarray
    """The first known samples, the pinned modes' `response` at them, and its least-squares `fit`."""
    log_losses: Float[np.ndarray, " n"]
    """The log of the factor by which rounding errors grow in each sample's posterior variance."""
    signal: int = eqx.field(static=True)
    """The oldest value of the signal, about which the filters know most."""
    output: int = eqx.field(static=True)
    roughest: int = eqx.field(static=True)
    """The highest derivative, on which the noise acts."""
    margins: tuple[int, int] = eqx.field(static=True)
    """The steps before the first sample, and those after the last until its value is the oldest."""

    @staticmethod
    def of(
        operator: Whitening, step: ScalarLike, forward: ArrayLike | None, known: Bool[np.ndarray, " n"]
    ) -> "StateSpace":
        if not is_concrete(step, forward):
            raise InputError("step and forward set the form of the recursion, so they must not be traced")
        check_range("step", step)
        taps, (rates, entry, order) = (
            filter_taps(forward),
            _differential_equation(operator, np.asarray(step).item()),
        )
        size, extra = len(entry), len(taps) - 1
        transition = np.pad(scipy.linalg.expm(rates), (0, extra))
        history, output = [0, *range(size, size + extra)], np.eye(size + extra)
        transition[history[1:], history[:-1]] = 1
        output[history[-1], history] = taps
        transition, output = output @ transition, output[:, :size]
        both = np.kron(rates, np.eye(size)) + np.kron(np.eye(size), rates)
        spread = output @ _integral(both, np.kron(entry, entry)).reshape(size, size) @ output.T
        modes = [_stationary(sign * rates, sign * entry, extra) for sign in (1, -1)]
        settled = np.vstack([modes[0].rows, modes[1].rows, np.eye(size + extra)[size:]])
        pinned = np.linalg.svd(settled)[2][len(settled) :].T
        first = np.flatnonzero(known)[: 4 * size]
        response = np.array(
            [np.linalg.matrix_power(transition, at + extra + 1)[history[-1]] @ pinned for at in first]
        )
        if pinned.size and np.linalg.matrix_rank(response, 1e-9 * np.abs(taps).max()) < pinned.shape[1]:
            raise InputError(
                "the samples do not show where the process starts: too few are known, "
                "or forward removes a signal that the operator removes too"
            )
        return StateSpace(
            step=np.array(step, float),
            transition=transition,
            drift=output @ _integral(rates, entry),
            spread=spread,
            causal=modes[0],
            anticausal=modes[1],
            growth=np.array(np.linalg.eigvals(rates).real.clip(0).sum()),
            pinned=pinned,
            fit=np.linalg.pinv(response),
            response=response,
            first=first,
            log_losses=_log_losses(rates[:order, :order], known, extra),
            signal=history[-2:][0],
            output=history[-1],
            roughest=order - 1,
            margins=(extra, max(extra // 2 - 1, 0)),
        )


def filter_taps(forward: ArrayLike | None) -> Float[np.ndarray, " taps"]:
    """Checked, and at least three if there is a filter, so that its output is a state of its own."""
    if forward is None:
        return np.ones(1)
    taps = np.asarray(forward)
    if taps.ndim != 1 or taps.dtype.kind not in "fiu" or len(taps) % 2 == 0 or not taps.any():
        raise InputError(
            "forward must be the impulse response of the measurement: an odd number of real taps, "
            "not all zero, with lag 0 in the middle"
        )
    check_range("forward", taps, -math.inf)
    return np.pad(taps.astype(float), int(len(taps) == 1))


def _differential_equation(operator: Whitening, step: float) -> tuple[Square, np.ndarray, int]:
    """state' = rates @ state + entry * noise, with time in steps; and the number of derivatives in it."""
    if isinstance(operator, Differential):
        poles, fraction = np.array(operator.poles) * step, 0.0
    elif isinstance(operator, Derivative) and operator.tau == operator.order / 2 > 0.25:
        poles = np.zeros(math.ceil(operator.order - 0.5))
        fraction = operator.order - len(poles)
    else:
        raise InputError(
            f"the operator must be a Differential, or a causal Derivative of order over 1/2, not {operator}"
        )
    decays, residues, direct = _fractional_modes(fraction, operator.order)
    order = len(poles)
    rates = scipy.linalg.block_diag(np.eye(order, k=1), np.diag(-decays))
    rates[order - 1] = np.append(-np.poly(poles).real[:0:-1], residues)
    entry = np.concatenate([np.zeros(order - 1), [direct], np.ones(len(decays))])
    return rates, entry * step ** (operator.order - 1), order


def _fractional_modes(fraction: float, order: float) -> tuple[np.ndarray, np.ndarray, float]:
    """z ** -fraction as direct + the sum of residues / (z + decays), by Oustaloup's poles and zeros.

    They alternate along a geometric scale. The rougher the process, the more of its fast modes show.
    """
    fastest = 10 ** np.clip(1 / (order - 0.5), 2, 6)
    count = round(_RATES_A_DECADE * math.log10(fastest / _SLOWEST_RATE)) if fraction else 0
    decays, zeros = (
        _SLOWEST_RATE * (fastest / _SLOWEST_RATE) ** ((np.arange(count) + (1 + shift) / 2) / max(count, 1))
        for shift in (-fraction, fraction)
    )
    ratios = (zeros - decays[:, None]) / (decays - decays[:, None] + np.eye(count))
    return decays, fastest**-fraction * ratios.prod(axis=1), fastest**-fraction


def _log_losses(rates: Square, known: Bool[np.ndarray, " n"], extra: int) -> Float[np.ndarray, " n"]:
    """At the end of a gap, the posterior variance is the small difference of two that grew all through it.

    The power is measured, against the same samples in reverse.
    """
    poles, places = np.linalg.eigvals(rates).real[:, None], np.flatnonzero(known)
    gaps = np.diff(places, prepend=-1) - 1
    spans = np.append(gaps, 0)[np.searchsorted(places, np.arange(len(known)))] + extra + 3
    spans = scipy.ndimage.maximum_filter1d(spans, 2 * (len(rates) + extra) - 1)
    growths = np.log(spans * scipy.special.exprel(poles * spans) / scipy.special.exprel(poles))
    return (2 * growths.sum(axis=0) - np.log(spans)) * max(1, 0.47 * len(rates))


def _integral(matrix: Square, vector: np.ndarray) -> np.ndarray:
    """Of exp(matrix t) @ vector, from t = 0 to 1."""
    return scipy.linalg.expm(np.pad(np.column_stack([matrix, vector]), ((0, 1), (0, 0))))[:-1, -1]


def _stationary(rates: Square, entry: np.ndarray, extra: int) -> Modes:
    _, vectors, count = scipy.linalg.schur(rates.T, sort=lambda real, _: real < -_AXIS)
    rows = vectors[:, :count].T
    own, entry = rows @ rates @ rows.T, rows @ entry
    covariance = scipy.linalg.solve_continuous_lyapunov(own, -np.outer(entry, entry))
    return Modes(np.pad(rows, ((0, 0), (0, extra))), -np.linalg.solve(own, entry), covariance)
