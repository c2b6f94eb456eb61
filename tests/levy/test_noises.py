"""Samples against characteristic functions written out by hand, and densities against SciPy or exact sums."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jaxsct import InputError, levy

DRAWS = 40_000
SIZE = 40
"""Every density is read at this many points, so that each noise compiles once."""
NEAR = np.linspace(-5.85, 5.85, SIZE)
FAR = np.append(0, np.geomspace(0.01, 300, SIZE - 1))
OMEGA = np.geomspace(0.05, 8, 12)


def gamma_jumps(a):
    return np.where(a > 0, 2 * np.exp(-np.abs(a)) / np.abs(a), 0)


def gamma_noise():
    """The drift undoes the compensator, so a cell of size t has the gamma law of shape 2 t."""
    return levy.LevyKhintchine(gamma_jumps, drift=2 * (1 - np.exp(-1)))


def poisson_pdf(x, count, sd, background=0.0):
    jumps = np.arange(0 if background else 1, 200)[:, None]
    return np.sum(
        stats.poisson.pmf(jumps, count) * stats.norm.pdf(x, 0, np.hypot(background, sd * jumps**0.5)), 0
    )


EXPONENTS = {
    "gaussian": (lambda: levy.Gaussian(1.3), lambda w: -((1.3 * w) ** 2) / 2),
    "laplace": (lambda: levy.Laplace(0.7), lambda w: -np.log1p((0.7 * w) ** 2)),
    "cauchy": (lambda: levy.Cauchy(0.5), lambda w: -0.5 * w),
    "stable-0.6": (lambda: levy.SymmetricStable(0.6, 2.0), lambda w: -((2 * w) ** 0.6)),
    "stable-1.7": (lambda: levy.SymmetricStable(1.7, 2.0), lambda w: -((2 * w) ** 1.7)),
    "student": (lambda: levy.Student(3.0, 3**-0.5), lambda w: np.log1p(w) - w),
    "poisson": (
        lambda: levy.CompoundPoisson(0.8, levy.Uniform(0, 2)),
        lambda w: 0.8 * (np.expm1(2j * w) / (2j * w) - 1),
    ),
    "sum": (
        lambda: levy.Gaussian(0.3) + levy.CompoundPoisson(2.0, levy.Discrete([1, -2], [3, 1])),
        lambda w: -0.045 * w**2 + 1.5 * np.exp(1j * w) + 0.5 * np.exp(-2j * w) - 2,
    ),
    "triplet": (gamma_noise, lambda w: -2 * np.log(1 - 1j * w)),
}


@pytest.mark.parametrize("name", EXPONENTS)
def test_samples_have_the_characteristic_function_at_any_step(name):
    make, exponent = EXPONENTS[name]
    noise, omega = make(), OMEGA
    own = eqx.filter_jit(type(noise).exponent)(noise, omega)
    np.testing.assert_allclose(own, exponent(omega), rtol=1e-3, atol=1e-5)
    for step in (0.05, 2.5):
        samples = np.asarray(noise.sample(jax.random.key(0), DRAWS, step), float)
        empirical = np.exp(1j * omega[:, None] * samples).mean(axis=1)
        np.testing.assert_allclose(empirical, np.exp(step * exponent(omega)), atol=3.5 / DRAWS**0.5)


@pytest.mark.parametrize("alpha", [0.6, 0.8, 1.0, 1.2, 1.5, 1.9])
def test_stable_density_is_scipys_out_to_300_scales(alpha):
    expected = stats.levy_stable.pdf(FAR, alpha, 0) / 2.5
    np.testing.assert_allclose(levy.SymmetricStable(alpha, 2.5).pdf(2.5 * FAR), expected, rtol=2e-3)


@given(alpha=st.floats(0.5, 1.95), scale=st.floats(1e-6, 1e6))
def test_stable_density_has_the_known_peak_and_tail(alpha, scale):
    far = 1e4 ** (1 / alpha)
    density = np.asarray(levy.SymmetricStable(alpha, scale).pdf(scale * np.linspace(0, far, SIZE))) * scale
    tail = special.gamma(alpha + 1) * np.sin(np.pi * alpha / 2) / np.pi / far ** (alpha + 1)
    np.testing.assert_allclose(density[[0, -1]], [special.gamma(1 + 1 / alpha) / np.pi, tail], rtol=2e-3)
    assert np.all(np.diff(density) < 0)


def variance_gamma(x, step):
    x = np.abs(x)
    return (x / 2) ** (step - 0.5) * special.kv(step - 0.5, x) / (np.sqrt(np.pi) * special.gamma(step))


DENSITIES = {
    "gaussian": (lambda: levy.Gaussian(2.0), 0.25, stats.norm.pdf),
    "cauchy": (lambda: levy.Cauchy(2.0), 0.25, stats.cauchy(0, 0.5).pdf),
    "stable-2": (lambda: levy.SymmetricStable(2.0, 1.5), 1, stats.norm(0, 1.5 * 2**0.5).pdf),
    "laplace": (lambda: levy.Laplace(0.7), 1, stats.laplace(0, 0.7).pdf),
    "laplace-short": (levy.Laplace, 0.3, lambda x: variance_gamma(x, 0.3)),
    "laplace-long": (levy.Laplace, 7.0, lambda x: variance_gamma(x, 7.0)),
    "student": (lambda: levy.Student(4.5, 0.7), 1, stats.t(4.5, 0, 0.7).pdf),
    "poisson-rare": (
        lambda: levy.CompoundPoisson(0.1, levy.Gaussian(2.0)),
        0.1,
        lambda x: poisson_pdf(x, 0.01, 2),
    ),
    "poisson-busy": (
        lambda: levy.CompoundPoisson(10.0, levy.Gaussian(0.5)),
        3.0,
        lambda x: poisson_pdf(x, 30, 0.5),
    ),
    "sum": (
        lambda: levy.Gaussian(0.1) + levy.CompoundPoisson(0.2, levy.Gaussian(2.0)),
        1,
        lambda x: poisson_pdf(x, 0.2, 2, 0.1),
    ),
    "triplet": (gamma_noise, 1.5, stats.gamma(3).pdf),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_density(name):
    make, step, expected = DENSITIES[name]
    np.testing.assert_allclose(
        make().pdf(NEAR, step), expected(NEAR), rtol=2e-3, atol=1e-5 * (name == "triplet")
    )


def test_discrete_jumps_have_a_density_once_anything_smooths_them():
    """A triplet that is only Gaussian, in a sum within a sum."""
    smooth = levy.LevyKhintchine(lambda a: 0 * a, sd=0.5)
    up, down = (levy.CompoundPoisson(0.3, levy.Discrete([size])) for size in (1, -1))
    jumps = np.arange(-15, 16)[:, None]
    expected = np.sum(stats.skellam.pmf(jumps, 0.3, 0.3) * stats.norm.pdf(NEAR, jumps, 0.5), axis=0)
    np.testing.assert_allclose((smooth + up + down).pdf(NEAR), expected, rtol=2e-3, atol=1e-5)
    assert not (levy.LevyKhintchine(lambda a: np.exp(-(a**2))) + up).has_density


def test_triplets_of_finite_and_infinite_activity_can_be_stacked():
    noises = [levy.LevyKhintchine(lambda a: np.exp(-(a**2)), sd=sd) for sd in (0, 2)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *noises)
    variances = jax.jit(jax.vmap(lambda noise: noise.variance))(stacked)
    np.testing.assert_allclose(variances, np.sqrt(np.pi) / 2 + np.array([0, 4]), rtol=1e-4)


def test_a_law_of_ones_own_may_use_any_sampler_of_jax():
    class Counts(levy.Law):
        mean = variance = 2.0

        def characteristic(self, omega):
            return jnp.exp(2 * jnp.expm1(1j * omega))

        def sample(self, key, shape=()):
            return jax.random.poisson(key, 2.0, shape).astype(float)

    cells = levy.CompoundPoisson(3.0, Counts()).sample(jax.random.PRNGKey(0), 4000)
    assert (cells.mean(), cells.var()) == pytest.approx((6, 18), rel=0.1)


def test_a_noise_that_has_run_in_single_precision_also_runs_in_double():
    noise = gamma_noise()
    noise.exponent(OMEGA)
    with jax.enable_x64():
        np.testing.assert_allclose(noise.exponent(OMEGA.copy()), -2 * np.log(1 - 1j * OMEGA), rtol=1e-3)


def test_the_atom_is_kept_apart_from_the_density():
    noise, x = levy.CompoundPoisson(0.4, levy.Uniform(1, 2)), np.linspace(-0.45, 1.95, SIZE)
    atom = np.exp(-0.2)
    assert noise.atom(0.5) == pytest.approx(atom)
    samples = np.asarray(noise.sample(jax.random.key(1), DRAWS, 0.5))
    assert np.mean(samples == 0) == pytest.approx(atom, abs=0.006)
    # Below 2 there is room for one impulse at most.
    np.testing.assert_allclose(noise.cdf(x, 0.5), atom * ((x >= 0) + 0.2 * np.clip(x - 1, 0, 1)), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "expected", "point"),
    [
        (levy.SymmetricStable, lambda a, s: stats.levy_stable.logpdf(2.5, a, 0, 0, s), (1.4, 0.8)),
        (
            lambda rate, sd: levy.CompoundPoisson(rate, levy.Gaussian(sd)),
            lambda rate, sd: np.log(poisson_pdf(2.5, rate, sd)[0]),
            (0.5, 1.2),
        ),
    ],
    ids=["stable", "poisson"],
)
def test_density_is_differentiable_in_its_parameters(make, expected, point):
    gradient = jax.jit(jax.grad(lambda p: make(*p).log_pdf(2.5)))(np.array(point))
    differences = [(expected(*(point + h)) - expected(*(point - h))) / 2e-3 for h in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(gradient, differences, rtol=5e-3)


def test_new_parameters_compile_nothing(count_compilations):
    levy.SymmetricStable(1.1, 2.0).pdf(NEAR)
    with count_compilations() as compiled:
        levy.SymmetricStable(1.3, 0.5).pdf(NEAR)
    assert compiled == []


@pytest.mark.parametrize(
    ("function", "valid"),
    [
        (lambda w: -(np.abs(w) ** 0.5), True),
        (lambda w: -(w**2), True),
        (lambda w: np.cos(w) - 1, True),
        (lambda w: -np.log(1 - 1j * w), True),
        (lambda w: -jnp.log1p(w**2), True),
        (lambda w: -(np.abs(w) ** 2.05), False),
        (lambda w: 1 - w**2, False),
        (lambda w: np.abs(w), False),
        (lambda w: 1j * np.abs(w), False),
        (
            lambda w: np.log(np.sinc(w) + 0j),
            False,
        ),  # the uniform law, a Beta law, is not infinitely divisible
    ],
)
def test_validity_of_exponents(function, valid):
    assert levy.is_levy_exponent(function) is valid


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: levy.SymmetricStable(2.1), r"alpha must lie in \(0, 2\], not 2.1"),
        (lambda: levy.SymmetricStable(np.nan), "alpha must lie in"),
        (lambda: levy.Gaussian(0), r"sd must lie in \(0, inf\)"),
        (lambda: levy.Gaussian([1.0, 2.0]), "sd must be one number"),
        (lambda: levy.Student(-1), "degrees must lie in"),
        (lambda: levy.CompoundPoisson(1.0, 2.0), "amplitude must be a Law"),
        (lambda: levy.Gaussian().pdf(0.0, step=0), "step must lie in"),
        (lambda: levy.CompoundPoisson(1.0, levy.Discrete([1])).pdf(1.0), "no density"),
        (lambda: levy.CompoundPoisson(1e9).sample(jax.random.key(0), 100), "number of impulses"),
        (lambda: levy.LevyKhintchine(lambda a: np.abs(a) ** -3.5), "integrable"),
        (lambda: levy.LevyKhintchine(lambda a: -np.exp(-(a**2))), "jump_density must lie in"),
    ],
)
def test_refusals_name_the_range(call, message):
    with pytest.raises(InputError, match=message):
        call()
