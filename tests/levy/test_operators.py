"""Whitening operators against their frequency responses, their Green's functions and known splines."""

import jax
import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.special import binom, gamma

from jaxsct import InputError, levy

LOCAL = {
    "D": levy.Derivative(),
    "D3": levy.Derivative(3),
    "first-order": levy.Differential(-0.7),
    "product": levy.Differential(0, 0.5) * levy.Differential(-0.2 + 1j, -0.2 - 1j),
    "DxDy": levy.MixedDerivative(),
}
FRACTIONAL = {
    "causal": levy.Derivative(0.8),
    "skewed": levy.Derivative(1.7, tau=0.3),
    "laplacian": levy.FractionalLaplacian(2.5),
    "laplacian-log": levy.FractionalLaplacian(2.0, periodic=True),
}
OPERATORS = LOCAL | FRACTIONAL


def grid(ndim, size, step):
    """Points that straddle the origin, where a Green's function may be infinite."""
    axes = np.meshgrid(*[step * (np.arange(size) - size // 2 + 0.5)] * ndim, indexing="ij")
    return np.stack(axes, axis=-1) if ndim > 1 else axes[0]


@pytest.mark.parametrize("name", OPERATORS)
def test_greens_function_and_inverses(name, float64):
    operator = OPERATORS[name]
    size = (4096, 256)[operator.ndim - 1] // (4 if operator.order > 2 and operator.ndim == 1 else 1)
    step, origin = 16 / size, size // 2
    x = grid(operator.ndim, size, step)
    coordinates = x.reshape(*(size,) * operator.ndim, -1)
    # A wave packet has no moments to speak of, so it does not see where the grid cuts Green's function off.
    packet = np.exp(-np.sum(coordinates**2, axis=-1) / 4) * np.cos(coordinates @ [4, -4][: operator.ndim])
    omega = grid(operator.ndim, size, 2 * np.pi / 16) - np.pi / 16

    @jax.jit
    def results(x, packet, omega):
        green, inverse = operator.green(x), operator.inverse(packet, step, origin)
        restored = operator.adjoint_inverse(operator.adjoint(packet, step), step, origin)
        applied = (operator.apply(each, step) for each in (green, inverse, packet))
        return green, inverse, restored, operator.response(omega), *applied

    green, inverse, restored, response, impulse, undone, applied = jax.device_get(results(x, packet, omega))
    volume, inner = step**operator.ndim, (slice(size // 4, -size // 4),) * operator.ndim
    assert np.sum(impulse * packet) * volume == pytest.approx(1, abs=0.01)
    if name in LOCAL:
        impulse, near = impulse[inner], np.abs(coordinates[inner]).max(axis=-1) < operator.lag * step
        assert impulse[near].sum() * volume == pytest.approx(1, abs=1e-4)
        assert np.abs(impulse[~near]).max() * volume < 1e-6

    # The same without the discrete operator: <rho, L* phi> = phi(0), with L* from the response.
    spectrum, response = np.fft.fftn(packet), np.fft.ifftshift(response)
    assert np.sum(green * np.fft.ifftn(response.conj() * spectrum).real) * volume == pytest.approx(
        1, abs=0.01
    )
    expected = np.fft.ifftn(response * spectrum).real  # which differences lag by half a step each
    assert np.linalg.norm(applied - expected) < 4 * step * operator.order * np.linalg.norm(expected)
    assert np.sum(undone * packet) == pytest.approx(np.sum(packet**2), rel=1e-3)
    np.testing.assert_allclose(restored[inner], packet[inner], atol=1e-3)
    if name not in ("first-order", "laplacian-log"):
        assert inverse[(origin,) * operator.ndim] == pytest.approx(0, abs=1e-12)


def test_adjoint_inverse_of_d_removes_the_mean_at_the_origin():
    """Its window is the integral of phi from x on, less all of phi's to the left of the origin."""
    phi = np.zeros(9)
    phi[[1, 7]] = 2, 3
    window = jax.jit(lambda phi: levy.Derivative().adjoint_inverse(phi, origin=4))(phi)
    np.testing.assert_array_equal(window, [0, 0, -2, -2, -2, 3, 3, 3, 0])


X = np.linspace(-1.05, 4.95, 61)


def causal_fractional_spline(x, order):
    k = np.arange(6)[:, None]
    return np.sum((-1) ** k * binom(order, k) * np.maximum(x - k, 0) ** (order - 1), axis=0) / gamma(order)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (levy.Derivative(4), np.nan_to_num(BSpline.basis_element(range(5), extrapolate=False)(X))),
        (levy.Differential(-0.7), np.exp(-0.7 * X) * ((X > 0) & (X < 1))),
        (levy.Derivative(1.5), causal_fractional_spline(X, 1.5)),
        (levy.FractionalLaplacian(2, ndim=1), np.maximum(1 - np.abs(X), 0)),
    ],
    ids=["cubic", "exponential", "fractional", "hat"],
)
def test_bspline(operator, expected):
    np.testing.assert_allclose(jax.jit(operator.bspline)(X), expected, atol=2e-5)


def test_greens_function_of_repeated_and_distant_poles():
    x = np.append(X, np.geomspace(10, 1e4, 9))
    repeated, stiff = levy.Differential(-0.5, -0.5, -0.5), levy.Differential(-300, -1e-3, 2)
    np.testing.assert_allclose(repeated.green(x), (x > 0) * x**2 / 2 * np.exp(-x / 2), rtol=1e-5, atol=1e-30)
    slow, fast = np.exp(-1e-3 * np.abs(x)) / (299.999 * -2.001), np.exp(-300 * np.abs(x)) / (299.999 * 302)
    expected = np.where(x > 0, slow + fast, -np.exp(-2 * np.abs(x)) / (302 * 2.001))
    np.testing.assert_allclose(stiff.green(x), expected, rtol=1e-5)


def test_greens_function_of_an_integrator_is_a_power_at_any_distance():
    np.testing.assert_allclose(levy.Differential(0, 0).green(np.array([-1, 3, 1e10])), [0, 3, 1e10])
    np.testing.assert_allclose(levy.Differential(*[0] * 6).green(2.0), 2**5 / 120, rtol=1e-6)


def test_an_operator_compiles_once(count_compilations):
    levy.Differential(-0.5).inverse(X)
    with count_compilations() as compiled:
        levy.Differential(-0.5).inverse(2 * X)
    assert compiled == []


def test_spline_is_whitened_to_its_knots_and_weights():
    spline = levy.Spline(levy.Differential(-0.5), [1.0, 2.5], [2.0, -3.0])
    expected = 2 * np.exp(-0.5 * (X - 1)) * (X > 1) - 3 * np.exp(-0.5 * (X - 2.5)) * (X > 2.5)
    np.testing.assert_allclose(spline(X), expected, atol=1e-5)
    impulses = np.asarray(jax.jit(lambda s: spline.operator.apply(s, 0.1) * 0.1)(expected))
    np.testing.assert_allclose(X[np.abs(impulses) > 1e-3], [1.05, 2.55])
    np.testing.assert_allclose(impulses[np.abs(impulses) > 1e-3], [2, -3], rtol=1e-3)


def test_wavelet_of_d_is_haars_and_sees_only_the_noise_under_it():
    wavelet, smoothing = jax.device_get(levy.operator_wavelet(levy.Derivative(), 32, scale=4))
    np.testing.assert_allclose(wavelet * 8**0.5, np.pad(np.repeat([-1, 1], 4), 12), atol=1e-5)
    noise = np.random.default_rng(0).normal(size=32)
    assert np.cumsum(noise) @ wavelet == pytest.approx(noise @ smoothing, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: levy.Derivative(0), r"order must lie in \(0, 16\]"),
        (lambda: levy.Derivative(2, tau=0), "tau must be 1"),
        (lambda: levy.Derivative(1.5).inverse(np.ones(8)), r"no inverse.*\(0.5, 1.5\) or \(1.5, 2.5\)"),
        (lambda: levy.Differential(1j), "conjugate pairs"),
        (lambda: levy.Differential(4j, -4j).inverse(np.ones(8)), r"step must lie in \(0, 0.785"),
        (lambda: levy.MixedDerivative().apply(np.ones(8)), "2-D arrays"),
        (lambda: levy.Derivative().inverse(np.ones(8), origin=8), "origin must be an index"),
        (lambda: levy.Spline(levy.MixedDerivative(), [1.0], [1.0]), "need knots of"),
    ],
)
def test_refusals_name_the_range(call, message):
    with pytest.raises(InputError, match=message):
        call()
