"""Whether `converged` can be believed: every solver on seeded random problems, against CVXPY in float64.

The operator and the data each have a scale of their own, from 1e-6 to 1e6, and the weight is from 1e-4 of the
one that flattens the solution up to that weight. The solvers run in float32 with their default tolerances.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pywt
import scipy.linalg

from benchmarks.sparse_problems import gaussian_matrix
from benchmarks.timing import parser, print_table
from jaxsct import inverse as inv
from jaxsct import levy

SIZE = 32
IDENTITY = np.eye(SIZE)
FOURIER = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(IDENTITY, 0), axis=0, norm="ortho"), 0)
TRANSFORMS = {
    "identity": (inv.Identity(), IDENTITY),
    "haar": (inv.Wavelet("haar", 2), np.concatenate(pywt.wavedec(IDENTITY, "haar", "periodization", 2, 0))),
    "gradient": (inv.Gradient(periodic=False), np.diff(IDENTITY, axis=0)),
}
FAMILIES = (
    ("wide", "identity"),
    ("tall", "haar"),
    ("blur", "haar"),
    ("blur", "gradient"),
    ("scan", "gradient"),
)


class Problem(NamedTuple):
    """Of unit scale. The solvers get `gain` times the matrix and `unit` times y."""

    operator: inv.Operator
    transform: inv.Operator
    matrix: np.ndarray
    analysis: np.ndarray
    y: np.ndarray
    weight: float
    radius: float
    gain: float
    unit: float

    @property
    def given(self) -> tuple[inv.Operator, np.ndarray]:
        return self.operator, self.unit * self.y

    @property
    def term(self) -> inv.Term:
        return inv.Term(self.transform, inv.Laplace(self.weight * self.unit * self.gain))

    def misfit(self, x: np.ndarray) -> float:
        return float(np.linalg.norm(self.y - self.matrix @ x))


def problem(seed: int, family: tuple[str, str]) -> Problem:
    random, (transform, analysis) = np.random.default_rng(seed), TRANSFORMS[family[1]]
    gain, unit = 10 ** random.uniform(-6, 6, 2)
    if family[0] == "blur":
        kernel = np.exp(-((np.arange(-4, 5) / random.uniform(0.5, 2)) ** 2) / 2)
        matrix = scipy.linalg.circulant(np.roll(np.pad(kernel / kernel.sum(), (0, SIZE - 9)), -4))
        operator = inv.Convolution(gain * kernel / kernel.sum(), (SIZE,))
    elif family[0] == "scan":
        mask = (random.random(SIZE) < 0.4) | (np.arange(SIZE) == SIZE // 2)
        matrix, operator = mask[:, None] * FOURIER, inv.Mask(gain * mask) @ inv.Fourier() @ inv.Real()
    elif family[0] == "samples":
        gain, matrix, operator = 1.0, IDENTITY, inv.Identity()
    else:
        matrix = gaussian_matrix(random, 20 if family[0] == "wide" else 48, SIZE, random.uniform(0, 0.95))
        operator = inv.Matrix(gain * matrix)
    sparse = random.laplace(size=len(analysis)) * (random.permutation(len(analysis)) < 5)
    clean = matrix @ (np.linalg.pinv(analysis) @ sparse + (family[1] == "gradient") * random.normal())
    noise = random.normal(size=len(clean)) * np.abs(matrix).any(1)
    noise *= 10 ** random.uniform(-3, -0.5) * np.linalg.norm(clean) / np.linalg.norm(noise)
    flattening = np.abs(np.linalg.pinv(analysis.T) @ (matrix.conj().T @ (clean + noise)).real).max()
    weight, radius = flattening * 10 ** random.uniform(-4, 0), 1.1 * np.linalg.norm(noise)
    return Problem(operator, transform, matrix, analysis, clean + noise, weight, radius, gain, unit)


def cost(given: Problem, x: np.ndarray, form: str) -> float:
    coefficients = given.analysis @ x
    if form == "constrained":
        return np.abs(coefficients).sum()
    prior = np.abs(coefficients).sum() if form == "sparse" else coefficients @ coefficients / 2
    return given.misfit(x) ** 2 / 2 + given.weight * prior


@functools.cache
def optimum(seed: int, family: tuple[str, str], form: str) -> np.ndarray:
    import cvxpy

    given, x = problem(seed, family), cvxpy.Variable(SIZE)
    matrix, y = (np.concatenate([each.real, each.imag]) for each in (given.matrix, given.y))
    if form == "quadratic":
        return np.linalg.solve(
            matrix.T @ matrix + given.weight * given.analysis.T @ given.analysis, matrix.T @ y
        )
    prior, residual = cvxpy.norm1(given.analysis @ x), y - matrix @ x
    if form == "constrained":
        cvxpy.Problem(cvxpy.Minimize(prior), [cvxpy.norm(residual) <= given.radius]).solve(cvxpy.CLARABEL)
    else:
        cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(residual) / (2 * given.weight) + prior)).solve(
            cvxpy.CLARABEL
        )
    return np.asarray(x.value)


def _wiener(given: Problem) -> Any:
    spectrum = np.full(SIZE, (given.unit / given.gain) ** 2)
    return inv.wiener(*given.given, given.unit * given.weight**0.5, spectrum)


def _lasso(solve: Callable[..., Any]) -> Callable[[Problem], Any]:
    return lambda given: solve(*given.given, lam=2 * given.term.potential.weight, gamma=0)


def _map_estimate(given: Problem) -> Any:
    return levy.map_estimate(levy.Laplace(given.unit / given.weight), given.given[1], given.unit)


def _plain(name: str) -> Callable[[Problem], Any]:
    return lambda given: getattr(inv, name)(*given.given, given.term)


SOLVERS = {
    **{name: (_plain(name), "sparse", FAMILIES) for name in ("admm", "ista", "fista", "irls", "irwl1")},
    "fwista": (_plain("fwista"), "sparse", FAMILIES[1:3]),
    "radius": (lambda p: inv.admm(*p.given, p.term, radius=p.unit * p.radius), "constrained", FAMILIES),
    "tikhonov": (lambda p: inv.tikhonov(*p.given, p.weight * p.gain**2, p.transform), "quadratic", FAMILIES),
    "wiener": (_wiener, "quadratic", FAMILIES[:3]),
    "aadmm": (_lasso(functools.partial(inv.aadmm, restarts=0)), "sparse", FAMILIES[:1]),
    "icr": (_lasso(inv.icr), "sparse", FAMILIES[:1]),
    "map_estimate": (_map_estimate, "sparse", [("samples", "gradient")]),
}
"""Each with the form of its objective and its families of problems. AADMM and ICR have γ = 0: a lasso."""


def errors(name: str, seed: int, family: tuple[str, str]) -> tuple[bool, float, float]:
    """Whether it says `converged`, the excess of its objective or misfit, and the relative error of x."""
    (solve, form, _), given = SOLVERS[name], problem(seed, family)
    result, best = solve(given), optimum(seed, family, form)
    x = np.asarray(result.value).real.astype(float) * given.gain / given.unit
    # An optimum of 0 is compared with a thousandth of the data's scale.
    least, floor = cost(given, best, form), 1e-3 * np.linalg.norm(given.y)
    excess = (cost(given, x, form) - least) / max(least, floor * (form == "constrained"))
    if form == "constrained":
        excess = max(excess, given.misfit(x) / given.radius - 1)
    return bool(result.converged), excess, np.linalg.norm(x - best) / max(np.linalg.norm(best), floor)


def rows(names: list[str], count: int) -> Iterator[list[object]]:
    for name in names:
        cases = zip(range(count), itertools.cycle(SOLVERS[name][2]))
        found = np.array([errors(name, *case) for case in cases])
        excess, distance = found[found[:, 0] == 1, 1:].T
        yield [name, len(excess), f"{excess.max():.3%}", np.sum(excess > 0.01), np.sum(distance > 0.01)]


if __name__ == "__main__":
    options = parser(__doc__, list(SOLVERS))
    options.add_argument("--problems", type=int, default=500)
    chosen = options.parse_args()
    header = "solver", "converged", "largest excess of the objective", "over 1% in it", "over 1% in x"
    print_table(f"{chosen.problems} problems each", header, rows(chosen.sections, chosen.problems))
