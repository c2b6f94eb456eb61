import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from benchmarks import convergence
from jaxsct import InputError, NumericalError, Status
from jaxsct import inverse as inv

RANDOM = np.random.default_rng(1)
MATRIX = (RANDOM.normal(size=(12, 16)) / 4).astype(np.float32)
Y = (MATRIX @ np.repeat([1, -1, 2, 0], 4) + 0.05 * RANDOM.normal(size=12)).astype(np.float32)
HAAR = np.concatenate(pywt.wavedec(np.eye(16), "haar", "periodization", 2, axis=0))


def lasso(y, weight):
    fit = Lasso(weight / len(y), fit_intercept=False, tol=1e-12, max_iter=10**6)
    return HAAR.T @ fit.fit(MATRIX @ HAAR.T, y.astype(float)).coef_


def haar_term(weight):
    return inv.Term(inv.Wavelet("haar", 2), inv.Laplace(weight))


@pytest.mark.parametrize("name", ["admm", "ista", "fista", "fwista", "irls", "irwl1"])
def test_every_solver_finds_scikit_learns_lasso(name):
    result = getattr(inv, name)(inv.Matrix(MATRIX), Y, haar_term(0.1))
    best = lasso(Y, 0.1)
    assert result.converged
    np.testing.assert_allclose(result.value, best, atol=3e-3)
    least = np.sum((Y - MATRIX @ best) ** 2) / 2 + 0.1 * np.abs(HAAR @ best).sum()
    assert result.history[-1] == pytest.approx(least, rel=1e-3)


@given(st.integers(0, 99), st.floats(0.02, 3), st.sampled_from([1e-6, 1.0, 1e6]))
def test_admm_needs_no_tuning_at_any_weight_or_scale(seed, weight, scale):
    y = np.random.default_rng(seed).normal(size=12).astype(np.float32)
    result = inv.admm(inv.Matrix(MATRIX), np.float32(scale) * y, haar_term(scale * weight))
    assert result.converged
    np.testing.assert_allclose(np.asarray(result.value) / scale, lasso(y, weight), atol=3e-3)


def test_stopping_short_and_bad_data_are_reported():
    result = inv.admm(inv.Matrix(MATRIX), Y, haar_term(0.1), tol=0)
    assert (result.status, result.steps) == (Status.MAX_STEPS, 2000)
    with pytest.raises(NumericalError, match="NaN"):
        inv.admm(inv.Matrix(MATRIX), Y * np.float32("nan"), haar_term(0.1))


def test_the_constrained_form_has_the_solution_of_the_matching_weight():
    best = lasso(Y, 0.1)
    result = inv.admm(inv.Matrix(MATRIX), Y, haar_term(1.0), radius=np.linalg.norm(Y - MATRIX @ best))
    np.testing.assert_allclose(result.value, best, atol=3e-3)


@pytest.mark.parametrize("name", ["admm", "fista"])
def test_derivatives_match_differences_of_the_lasso(name):
    def loss(y, weight):
        return jnp.sum(getattr(inv, name)(inv.Matrix(MATRIX), y, haar_term(weight)).value ** 2)

    def difference(dy, dw):
        above, below = (np.sum(lasso(Y + h * dy, 0.1 + h * dw) ** 2) for h in (1e-3, -1e-3))
        return (above - below) / 2e-3

    program = jax.jit(jax.grad(loss, (0, 1))).lower(Y, 0.1).compile()
    by_data, by_weight = program(Y, 0.1)
    np.testing.assert_allclose(by_data, [difference(unit, 0) for unit in np.eye(12)], atol=0.05)
    assert by_weight == pytest.approx(difference(0, 1), rel=5e-3)
    # Less than it would take to keep x for each of the 2,000 steps allowed.
    assert program.memory_analysis().temp_size_in_bytes < 2000 * 16 * 4 / 2


SHAPE = (5, 6)
PIXELS = np.indices(SHAPE).reshape(2, -1).T - np.floor_divide(SHAPE, 2)
MAPS, MASK = inv.coil_maps(SHAPE, 2) * (PIXELS[:, 0] < 2).reshape(SHAPE), RANDOM.random(SHAPE) < 0.6
MASK[2, 3] = True
POINTS = (RANDOM.normal(size=(25, 2)) * 1.2).astype(np.float32)
SHIFTS = [np.roll(np.eye(30).reshape(30, *SHAPE), 1, axis).reshape(30, 30) for axis in (1, 2)]
DIFFERENCES = np.stack(SHIFTS) - np.eye(30)
DENSE = RANDOM.normal(size=(20, 30)).astype(np.float32) / 5


class Flattened(inv.Operator):
    """A user's operator, which tells the solver nothing about itself."""

    def __call__(self, x):
        return DENSE @ x.ravel()

    def adjoint(self, y):
        return (DENSE.T @ y).reshape(SHAPE)


def waves(points):
    return np.exp(-2j * np.pi * points @ (PIXELS / SHAPE).T) / 30**0.5


def with_coils(matrix):
    return np.concatenate([matrix * each.ravel() for each in MAPS])


def primal_dual(matrix, y, weight, nonnegative):
    """Isotropic total variation by Chambolle and Pock's method, in double precision."""
    inverse = np.linalg.inv(np.eye(30) + matrix.conj().T @ matrix)
    x, ahead, dual, floor = np.zeros(30), np.zeros(30), np.zeros((2, 30)), np.zeros(30)
    for _ in range(6000):
        dual = dual + DIFFERENCES @ ahead / 10
        dual /= np.maximum(1, np.linalg.norm(dual, axis=0) / weight)
        floor = np.minimum(floor + ahead.real / 10, 0) * nonnegative
        new = inverse @ (x - np.einsum("dij,di->j", DIFFERENCES, dual) - floor + matrix.conj().T @ y)
        x, ahead = new, 2 * new - x
    return x.reshape(SHAPE)


# One for each way in which ADMM can take its linear step: the operator, its matrix, and the data's shape.
CARTESIAN = MASK.reshape(-1, 1) * waves(PIXELS)
SCANS = {
    "division": (lambda: inv.Mask(MASK) @ inv.Fourier(), CARTESIAN, SHAPE),
    "coil images": (
        lambda: inv.Mask(MASK) @ inv.Fourier(2) @ inv.Coils(MAPS),
        with_coils(CARTESIAN),
        (2, *SHAPE),
    ),
    "samples": (
        lambda: inv.Nufft(POINTS, SHAPE, np.ones(25)) @ inv.Coils(MAPS),
        with_coils(waves(POINTS)),
        (2, 25),
    ),
    "conjugate gradients": (Flattened, DENSE, (20,)),
}


@pytest.mark.parametrize("name", SCANS)
def test_total_variation_matches_an_independent_solver(name):
    build, matrix, shape = SCANS[name]
    y, nonnegative = matrix @ RANDOM.normal(size=30), not np.iscomplexobj(matrix)
    terms = [inv.Term(inv.Gradient(), inv.Laplace(0.05, isotropic=True))]
    terms += [inv.Term(inv.Identity(), inv.NonNegative())] * nonnegative
    result = inv.admm(build(), y.reshape(shape), terms, max_steps=5000)
    assert result.converged
    np.testing.assert_allclose(result.value, primal_dual(matrix, y, 0.05, nonnegative), atol=5e-3)
    assert not nonnegative or result.value.min() == 0


def test_fista_solves_total_variation():
    y = CARTESIAN @ RANDOM.normal(size=30)
    term = inv.Term(inv.Gradient(), inv.Laplace(0.05, isotropic=True))
    result = inv.fista(SCANS["division"][0](), y.reshape(SHAPE), term)
    assert result.converged
    np.testing.assert_allclose(result.value, primal_dual(CARTESIAN, y, 0.05, False), atol=5e-3)


def test_the_constrained_form_of_a_radial_scan_is_the_penalised_one_of_the_same_misfit():
    truth = inv.shepp_logan(32)
    scan = inv.Mask(inv.radial_mask(truth.shape, 16)) @ inv.Fourier()
    y, term = scan(truth), inv.Term(inv.Gradient(), inv.Laplace(0.002, isotropic=True))
    penalised = np.asarray(inv.admm(scan, y, term, tol=1e-4).value)
    misfit = np.linalg.norm(scan(penalised) - y)
    for radius in (0.05, misfit):
        result = inv.admm(scan, y, term, radius=float(radius), tol=1e-4)
        assert result.converged
        assert np.linalg.norm(scan(result.value) - y) == pytest.approx(radius, rel=0.01)
    np.testing.assert_allclose(result.value, penalised, atol=5e-3)


def test_steps_that_are_only_small_beside_x_are_no_convergence():
    """From an exact fit of the data, a weak prior or a huge penalty moves x very slowly."""
    start = np.linalg.pinv(MATRIX) @ Y
    assert not inv.ista(inv.Matrix(MATRIX), Y, haar_term(3e-7), start=start).converged
    assert not inv.admm(
        inv.Matrix(MATRIX), Y, haar_term(0.1), start=start, penalty=1e7, balance=False
    ).converged


@pytest.mark.parametrize(
    ("name", "family"), [("radius", 0), ("admm", 0), ("fista", 0), ("irls", 3), ("tikhonov", 4)]
)
def test_converged_results_are_cvxpys_optimum_at_any_scale(name, family):
    found = np.array([convergence.errors(name, seed, convergence.FAMILIES[family]) for seed in range(15)])
    converged, excess, _ = found.T
    assert converged.mean() > 0.5
    assert excess[converged == 1].max() < 0.01


def test_a_large_lasso_needs_no_svd_and_is_scikit_learns(monkeypatch):
    monkeypatch.setattr("jax.numpy.linalg.svd", None)
    random = np.random.default_rng(0)
    matrix = random.normal(size=(160, 300)) / 13
    y = matrix[:, ::20].sum(1) + 0.05 * random.normal(size=160)
    result = inv.admm(inv.Matrix(matrix), y, inv.Term(inv.Identity(), inv.Laplace(0.1)))
    assert result.converged
    best = Lasso(0.1 / 160, fit_intercept=False, tol=1e-10).fit(matrix, y).coef_
    np.testing.assert_allclose(result.value, best, atol=1e-3)


def test_tikhonov_and_its_derivative_solve_the_normal_equations():
    laplacian = scipy.linalg.circulant([2, -1, *[0] * 13, -1])
    system = MATRIX.T @ MATRIX + 0.3 * laplacian
    best = np.linalg.solve(system, MATRIX.T @ Y)

    def solve(weight):
        return inv.tikhonov(inv.Matrix(MATRIX), Y, weight, inv.Gradient()).value

    x, slope = jax.jit(lambda weight: jax.jvp(solve, (weight,), (1.0,)))(0.3)
    np.testing.assert_allclose(x, best, atol=1e-3)
    np.testing.assert_allclose(slope, -np.linalg.solve(system, laplacian @ best), atol=1e-3)


def test_tikhonov_takes_a_weight_for_each_coefficient():
    weights, y = np.linspace(0.1, 3, 16), np.cos(np.arange(16))
    blur = scipy.linalg.circulant([2, 1, *[0] * 13, 1])
    found = inv.tikhonov(inv.Convolution([1, 2, 1], (16,)), y, weights).value
    np.testing.assert_allclose(found, np.linalg.solve(blur @ blur + np.diag(weights), blur @ y), atol=1e-3)


def test_the_weight_of_an_own_prior_multiplies_the_spike_as_well_as_the_slab():
    term, problem = inv.Term(inv.Identity(), inv.SpikeSlab(1.0, 2.0)), inv.deconvolution_problem(Y, [1.0])
    (weighted,) = inv.Solver(term).prior.terms(problem, 0.1)
    assert weighted.value(Y) == pytest.approx(0.1 * term.value(Y))


def test_wiener_is_the_posterior_mean_in_one_step():
    spectrum, y = 1 / (1 + np.arange(-8, 8) ** 2), RANDOM.normal(size=16)
    covariance = scipy.linalg.circulant(np.fft.ifft(np.fft.ifftshift(spectrum)).real)
    result = inv.wiener(inv.Identity(), y, 0.5, spectrum)
    assert result.steps == 1
    expected = covariance @ np.linalg.solve(covariance + 0.25 * np.eye(16), y)
    np.testing.assert_allclose(result.value, expected, atol=1e-5)


def test_a_non_convex_prior_settles_where_the_objective_is_flat():
    y = np.cumsum(RANDOM.standard_cauchy(200).clip(-30, 30)) + RANDOM.normal(size=200)
    result = inv.admm(inv.Identity(), y, inv.Term(inv.Gradient(), inv.Cauchy(1.0, 1.0)))
    x = np.asarray(result.value, float)
    jumps = np.roll(x, -1) - x
    pulls = 2 * jumps / (1 + jumps**2)
    assert result.converged
    np.testing.assert_allclose(x - y, pulls - np.roll(pulls, 1), atol=5e-3)


def test_student_recovers_shepp_logan_from_twelve_lines():
    truth = inv.shepp_logan(64)
    mask = inv.radial_mask(truth.shape, 12)
    y = mask * np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(truth), norm="ortho"))
    term = inv.Term(inv.Gradient(), inv.Student(1e-7, 1e-3, isotropic=True))
    result = inv.admm(inv.Mask(mask) @ inv.Fourier() @ inv.Real(), y, term, sweeps=10, max_steps=5)
    assert np.linalg.norm(np.asarray(result.value) - truth) < 1e-3 * np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda A: inv.admm(A, Y, []), "at least one Term"),
        (lambda A: inv.admm(A, Y, haar_term(1.0), relaxation=2), "between 0 and 2"),
        (lambda A: inv.admm(A, Y, haar_term(1.0), start=np.zeros(3)), "start has the shape"),
        (lambda A: inv.fista(A, Y, inv.Term(inv.Gradient(), inv.Lp(1.0)), start=np.zeros(16)), "orthogonal"),
        (lambda A: inv.fwista(A, Y, inv.Term(inv.Identity(), inv.Laplace(1.0))), "Wavelet"),
        (lambda A: inv.irls(A, Y, inv.Term(inv.Identity(), inv.NonNegative())), "slope"),
    ],
)
def test_unsuitable_arguments_are_named(solve, message):
    with pytest.raises(InputError, match=message):
        solve(inv.Matrix(MATRIX))
