"""AADMM beside ICR, OMP, the lasso and exact solvers, on simulated signals; and `jaxsct recover`."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn import datasets
from sklearn.linear_model import LassoCV, OrthogonalMatchingPursuitCV, lars_path, orthogonal_mp
from sklearn.metrics import r2_score
from sklearn.preprocessing import PolynomialFeatures, scale

from benchmarks.sparse_problems import (
    Batch,
    batch,
    enumerated_optimum,
    enumerated_posterior,
    objective,
    small_problem,
    uncertain_problem,
)
from benchmarks.timing import measure, measure_command, options, print_table
from jaxsct.inverse import aadmm, icr, inclusion_probabilities, spike_slab_posterior, thesis_gamma

Rows = Iterator[list[object]]

SEARCHES: dict[str, Callable[..., Any]] = {
    "AADMM": aadmm,
    "no restarts": functools.partial(aadmm, restarts=0),
    "paper's rule": functools.partial(aadmm, rule="paper"),
    "ICR": icr,
}
PROVABLE = (0.0, 10), (0.8, 10), (0.95, 6)
"""Correlations and counts of non-zeros at which el0ps takes seconds, not minutes."""


def omp(problem: Batch, gram: bool = True) -> np.ndarray:
    count = np.count_nonzero(problem.x[:, 0])
    found = orthogonal_mp(problem.matrix, problem.y, n_nonzero_coefs=count, precompute=gram)
    return found.reshape(problem.x.shape)


def cross_validated_omp(problem: Batch) -> np.ndarray:
    peer = OrthogonalMatchingPursuitCV(fit_intercept=False)
    return np.transpose([peer.fit(problem.matrix, y).coef_ for y in problem.y.T])


def best_lasso(problem: Batch) -> np.ndarray:
    """For each signal, the point of its whole path that lies nearest to the truth."""
    paths = (lars_path(problem.matrix, y, method="lasso")[2].T for y in problem.y.T)
    pairs = zip(paths, problem.x.T, strict=True)
    return np.transpose([path[np.argmin(np.sum((path - x) ** 2, 1))] for path, x in pairs])


def on_true_support(problem: Batch) -> np.ndarray:
    found = np.zeros_like(problem.x)
    for column, support, y in zip(found.T, problem.x.T != 0, problem.y.T, strict=True):
        column[support] = np.linalg.lstsq(problem.matrix[:, support], y)[0]
    return found


def first(problem: Batch, signals: int) -> Batch:
    return problem._replace(x=problem.x[:, :signals], y=problem.y[:, :signals])


def enumeration() -> Rows:
    for correlation in (0.0, 0.9, 0.99):
        found = []
        for seed in range(1000, 1200):
            matrix, y, penalty = small_problem(seed, correlation)
            values = (solve(matrix, y, **penalty).value for solve in SEARCHES.values())
            reached = np.array([objective(matrix, y, value, **penalty) for value in values])
            found.append(reached <= enumerated_optimum(matrix, y, **penalty) * (1 + 1e-4))
        yield [correlation, *(f"{share:.1%}" for share in np.mean(found, 0))]


def exact() -> Rows:
    """el0ps needs a bound on |x|, and gets 1.5 times the true peak. Only optima that it proves count."""
    sys.modules["mpi4py"] = None  # the tree search of el0ps asks for an MPI library, but needs none
    import pybnb

    pybnb.Solver = functools.partial(pybnb.Solver, comm=None)
    from el0ps.datafit import Leastsquares
    from el0ps.penalty import BigmL1norm
    from el0ps.solver import BnbSolver, Status

    lam, gamma = 0.01, np.full(100, 0.01)
    solvers = aadmm, functools.partial(aadmm, restarts=60), SEARCHES["paper's rule"], icr
    for correlation, nonzeros in PROVABLE:
        problem, gaps, nodes = batch(1, 10, 50, 100, nonzeros, correlation), [], []
        found = [solve(problem.matrix, problem.y, lam=lam, gamma=gamma).value.T for solve in solvers]
        for x, y, *values in zip(problem.x.T, problem.y.T, *found, strict=True):
            slab = BigmL1norm(1.5 * np.abs(x).max(), lam / 2)
            peer = BnbSolver(1e-6, node_limit=3000).solve(
                Leastsquares(y.copy()), slab, problem.matrix, gamma[0] / 2
            )
            if peer.status == Status.OPTIMAL:
                best, *ours = (objective(problem.matrix, y, each, lam, gamma) for each in (peer.x, *values))
                gaps.append(np.divide(ours, best) - 1)
                nodes.append(peer.iter_count)
        cells = (f"{np.sum(gap < 1e-4)}; {np.mean(gap):z.2%}" for gap in np.transpose(gaps))
        yield [correlation, nonzeros, f"{len(gaps)} of {len(problem.y.T)}", int(np.median(nodes)), *cells]


def accuracy() -> Rows:
    problem = batch(2, 320)
    given = problem.matrix, problem.y
    thesis = {"lam": problem.model["lam"], "gamma": thesis_gamma(**problem.model)}
    estimates = {
        "least squares on the true support": lambda: on_true_support(problem),
        "AADMM, true σ, λ and κ": lambda: aadmm(*given, **problem.model).value,
        "AADMM, all estimated": lambda: aadmm(*given).value,
        "AADMM, bulk moves": lambda: aadmm(*given, **problem.model, rule="bulk").value,
        "AADMM, the paper's rule": lambda: aadmm(*given, **problem.model, rule="paper").value,
        "AADMM, the thesis's γ": lambda: aadmm(*given, **thesis).value,
        "OMP, told the count": lambda: omp(problem),
        "lasso, best λ for each signal": lambda: best_lasso(problem),
        "ICR": lambda: icr(*given, **problem.model).value,
    }
    for name, estimate in estimates.items():
        x = np.asarray(estimate())
        errors = np.quantile(problem.errors(x), [0.5, 0.95])
        yield [name, *(f"{error:.2e}" for error in errors), int(np.median(np.count_nonzero(x, 0)))]


def race(problem: Batch, icr_signals: int, repeats: int) -> list[object]:
    """Milliseconds a signal, then the median MSE. ICR, being slow, gets only the first few signals."""
    count, few = len(problem.y.T), first(problem, icr_signals)
    ours = measure(lambda: aadmm(problem.matrix, problem.y, **problem.model), max(repeats, 1))
    grams = (True, False) if repeats > 1 else (True,)  # on a large matrix, the other way is far slower
    peer = min(
        (measure(functools.partial(omp, problem, gram), repeats) for gram in grams), key=lambda t: t.best
    )
    baseline = measure(lambda: icr(few.matrix, few.y, **few.model), min(repeats, 1))
    times = ours.best / count, peer.best / count, baseline.best / icr_signals
    errors = problem.errors(ours.value.value), problem.errors(peer.value), few.errors(baseline.value.value)
    excess = np.asarray(ours.value.objective)[:icr_signals] / np.asarray(baseline.value.objective)
    return [
        *(1e3 * seconds for seconds in times),
        *(f"{np.median(error):.1e}" for error in errors),
        f"{np.sum(excess <= 1 + 1e-4)} of {icr_signals}",
    ]


def sizes() -> Rows:
    for columns, signals, icr_signals, repeats in ((128, 512, 32, 3), (512, 256, 32, 3), (2048, 32, 2, 1)):
        yield [
            columns,
            signals,
            *race(batch(3, signals, columns // 4, columns, columns * 30 // 512), icr_signals, repeats),
        ]


def large() -> Rows:
    """ICR runs once, so its time includes compilation."""
    yield [8192, 16, *race(batch(3, 16, 2048, 8192, 480), 1, 0)]


def sparsities() -> Rows:
    for nonzeros in (10, 20, 40, 50, 60):
        yield [nonzeros, 64, *race(batch(4, 64, nonzeros=nonzeros), 32, 2)]


def inclusion() -> Rows:
    for setting in (
        (8, 0.0, 0.03),
        (8, 0.9, 0.03),
        (8, 0.99, 0.03),
        (8, 0.9, 0.3),
        (8, 0.5, 0.003),
        (24, 0.99, 0.03),
    ):
        errors = []
        for seed in range(100, 104):
            matrix, _, y, model = uncertain_problem(seed, *setting)
            found = inclusion_probabilities(matrix, y, aadmm(matrix, y, **model), key=jax.random.key(0))
            errors.append(np.abs(found - enumerated_posterior(matrix, y, **model)[0]).max())
        yield [*setting, float(max(errors))]


def regression_tables() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """scikit-learn's. The wine's alcohol and the tumour's texture are predicted from the other columns."""

    def with_products(columns: np.ndarray) -> np.ndarray:
        return scale(
            PolynomialFeatures(interaction_only=True, include_bias=False).fit_transform(scale(columns))
        )

    diabetes, wine, cancer = (
        each(return_X_y=True)
        for each in (datasets.load_diabetes, datasets.load_wine, datasets.load_breast_cancer)
    )
    return {
        "diabetes, with products": (with_products(diabetes[0]), diabetes[1]),
        "wine, with products": (with_products(wine[0][:, 1:]), wine[0][:, 0]),
        "breast cancer": (scale(np.delete(cancer[0], 1, 1)), cancer[0][:, 1]),
    }


def prediction() -> Rows:
    for name, (matrix, y) in regression_tables().items():
        folds = np.random.default_rng(1).permutation(len(y))[: len(y) // 5 * 5].reshape(5, -1)
        predicted = []
        for index, test in enumerate(folds):
            train = np.delete(folds, index, 0).ravel()
            fit, lasso = aadmm(matrix[train], y[train]), LassoCV(max_iter=5000).fit(matrix[train], y[train])
            found = spike_slab_posterior(matrix[train], y[train], fit, key=jax.random.key(0), steps=10_000)
            models = (
                (found.mean, found.intercept),
                (fit.value, fit.intercept),
                (lasso.coef_, lasso.intercept_),
            )
            predicted.append([matrix[test] @ x + intercept for x, intercept in models])
        yield (
            name,
            " × ".join(map(str, matrix.shape)),
            *(f"{r2_score(y[folds.ravel()], each):.3f}" for each in np.hstack(predicted)),
        )


def failures() -> Rows:
    """How many results say that they converged, by their error over the length of the signal."""
    problems = [batch(12, 32, 100, 300, count) for count in range(10, 80, 10)]
    for name, told in ("given", True), ("estimated", False):
        errors, claimed = [], []
        for matrix, x, y, model in problems:
            found = aadmm(matrix, y, **(model if told else {}))
            errors += list(np.linalg.norm(found.value - x, axis=0) / np.linalg.norm(x, axis=0))
            claimed += list(np.asarray(found.converged))
        kinds = (
            np.less(errors, 0.1),
            np.abs(np.subtract(errors, 13 / 60)) <= 7 / 60,
            np.greater(errors, 1 / 3),
        )
        yield name, *(f"{np.sum(claimed, where=kind)} of {kind.sum()}" for kind in kinds)


def untold() -> Rows:
    for rows, columns, nonzeros, signals in ((128, 512, 30, 64), (240, 900, 50, 32), (300, 1000, 60, 32)):
        problem = batch(7, signals, rows, columns, nonzeros)
        peer = measure(functools.partial(cross_validated_omp, problem), 0)
        for rule in ("exact", "bulk"):
            ours = measure(functools.partial(aadmm, problem.matrix, problem.y, rule=rule))
            errors = (f"{np.median(problem.errors(x)):.1e}" for x in (ours.value.value, peer.value))
            yield [f"{rows} × {columns}", rule, 1e3 * ours.best / signals, peer.best / ours.best, *errors]


def calls() -> Rows:
    problem = batch(3, 256)
    jax.clear_caches()
    for name, y in (("1", problem.y[:, 0]), ("256", problem.y)):
        for parameters, model in (("given", problem.model), ("estimated", {})):
            timing = measure(functools.partial(aadmm, problem.matrix, y, **model))
            yield [name, parameters, timing.first, 1e3 * timing.best / int(name)]


def command() -> Rows:
    """The parameters are estimated. The first run compiles, and the second finds that in the cache."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
        for suffix, problem in ((".csv", batch(5, 1)), (".npy", batch(5, 1024))):
            files = [folder / f"{stem}{suffix}" for stem in "Ayx"]
            for file, array in zip(files, (problem.matrix, problem.y), strict=False):
                np.save(file, array) if suffix == ".npy" else np.savetxt(file, array, delimiter=",")
            runs = [
                measure_command("jaxsct", "recover", *files[:2], "--out", files[2], "--overwrite")
                for _ in range(2)
            ]
            yield [suffix, len(problem.y.T), runs[0].seconds, runs[1].seconds, runs[1].peak_gb]


RACE = ["signals", "AADMM ms", "OMP ms", "ICR ms", "AADMM MSE", "OMP MSE", "ICR MSE", "objective ≤ ICR's"]
SECTIONS = {
    enumeration: ("Share of 200 optima found, 8 × 12", ["correlation", *SEARCHES]),
    prediction: ("R² of five folds", ["table", "size", "posterior mean", "AADMM", "LassoCV"]),
    failures: ("Converged, by the error of x", ["parameters", "under a tenth", "between", "over a third"]),
    inclusion: ("Inclusion probabilities of 12 columns", ["rows", "correlation", "σ", "largest error"]),
    exact: (
        "Optima found and mean gap to el0ps, 50 × 100",
        ["correlation", "non-zeros", "proved", "nodes", "AADMM", "60 restarts", "paper's rule", "ICR"],
    ),
    accuracy: (
        "320 signals, 128 × 512, 30 non-zeros",
        ["method", "median MSE", "95th percentile", "non-zeros"],
    ),
    sizes: ("A quarter as many rows as columns, 5.9% non-zeros", ["columns", *RACE]),
    large: ("The same, with bulk moves", ["columns", *RACE]),
    sparsities: ("128 × 512", ["non-zeros", *RACE]),
    untold: (
        "Told nothing, beside cross-validated OMP",
        ["matrix", "rule", "ms", "times faster", "MSE", "OMP MSE"],
    ),
    calls: ("Calls of aadmm, 128 × 512", ["signals", "parameters", "first call, s", "later, ms a signal"]),
    command: ("jaxsct recover, 128 × 512", ["format", "signals", "first run, s", "later, s", "GB"]),
}


def main() -> None:
    wanted = options(__doc__, [section.__name__ for section in SECTIONS]).sections
    for section, (title, header) in SECTIONS.items():
        if section.__name__ in wanted:
            print_table(title, header, section())


if __name__ == "__main__":
    main()
