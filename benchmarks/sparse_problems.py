"""Simulated problems of sparse recovery, and the optimum of a small one, for the benchmark and the tests."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

SIGMA = 0.018
ROWS, COLUMNS = 8, 12


class Batch(NamedTuple):
    matrix: np.ndarray
    x: np.ndarray
    y: np.ndarray
    model: dict[str, Any]
    """The true σ, λ and κ."""

    def errors(self, estimate: Any) -> np.ndarray:
        """The mean squared error of each signal."""
        return np.mean((np.asarray(estimate) - self.x) ** 2, axis=0)


def gaussian_matrix(random: np.random.Generator, rows: int, columns: int, correlation: float) -> np.ndarray:
    """Columns of length 1, of which those d apart have the correlation `correlation ** d`."""
    matrix = random.normal(size=(columns, rows))
    for before, column in itertools.pairwise(matrix):
        column[:] = correlation * before + np.sqrt(1 - correlation**2) * column
    return matrix.T / np.linalg.norm(matrix, axis=1)


def batch(
    seed: int, signals: int, rows: int = 128, columns: int = 512, nonzeros: int = 30, correlation: float = 0.0
) -> Batch:
    """By default the setting of Paper IV: Laplace non-zeros of scale 1, and noise of 0.018."""
    random = np.random.default_rng(seed)
    matrix = gaussian_matrix(random, rows, columns, correlation)
    x = random.laplace(size=(columns, signals)) * (random.random((columns, signals)).argsort(0) < nonzeros)
    model = {"sigma": SIGMA, "lam": 2 * SIGMA**2, "kappa": nonzeros / columns}
    return Batch(matrix, x, matrix @ x + SIGMA * random.normal(size=(rows, signals)), model)


def small_problem(
    seed: int, correlation: float = 0.0, positive: bool = False
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Columns of unequal length, a γ for each, and a λ that is negligible, small or large."""
    random = np.random.default_rng(seed)
    matrix = gaussian_matrix(random, ROWS, COLUMNS, correlation) * random.uniform(0.5, 2, COLUMNS)
    x = random.laplace(size=COLUMNS) * (random.permutation(COLUMNS) < 4)
    y = matrix @ (np.abs(x) if positive else x) + 0.03 * random.normal(size=ROWS)
    return matrix, y, {"lam": [1e-4, 1e-2, 0.1][seed % 3], "gamma": random.uniform(0.003, 0.01, COLUMNS)}


def objective(matrix: np.ndarray, y: np.ndarray, x: Any, lam: float, gamma: np.ndarray) -> float:
    x = np.asarray(x, float)
    return np.sum((y - matrix @ x) ** 2) + lam * np.abs(x).sum() + gamma[(x != 0) | (gamma < 0)].sum()


def enumerated_optimum(
    matrix: np.ndarray, y: np.ndarray, lam: float, gamma: np.ndarray, positive: bool = False
) -> float:
    """Over every support and pattern of signs, but for those whose least-squares fit rules them out."""
    best, gram, paid = y @ y, matrix.T @ matrix, np.maximum(gamma, 0)
    for size in range(1, len(y) + 1):
        supports = np.array(list(itertools.combinations(range(len(gram)), size)))
        inverses, backs = np.linalg.inv(gram[supports[:, :, None], supports[:, None]]), (y @ matrix)[supports]
        spikes = y @ y + paid[supports].sum(1)
        hopeful = spikes - np.einsum("si,sij,sj->s", backs, inverses, backs) < best
        signs = np.array(list(itertools.product([1] if positive else [1, -1], repeat=size)))
        targets = backs[hopeful, None] - lam / 2 * signs
        x = targets @ inverses[hopeful]
        objectives = spikes[hopeful, None] - (targets * x).sum(-1)
        best = np.min(objectives, where=(x * signs > 0).all(-1), initial=best)
    return best + gamma[gamma < 0].sum()


def enumerated_posterior(
    matrix: np.ndarray, y: np.ndarray, sigma: float, lam: float, kappa: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each coefficient's inclusion, mean and SD, over every support, also those larger than y.

    A Laplace variable is a normal one of exponential variance, so a support's evidence is the mean of a
    normal density over the variances. Supports that matter after a few draws of those get many more.
    """
    supports = np.array(list(itertools.product([0, 1], repeat=matrix.shape[1])))
    uniform = stats.qmc.Sobol(matrix.shape[1], seed=0).random(4096)
    spreads = 2 * sigma / lam * np.sqrt(-2 * np.log(uniform))  # over σ
    gram, back = matrix.T @ matrix, matrix.T @ y / sigma

    def summary(support: np.ndarray, draws: int) -> np.ndarray:
        """The support's log posterior, and the first two moments given it."""
        (used,), moments = support.nonzero(), np.zeros((2, len(support)))
        sds = spreads[:draws, used]
        precision = np.eye(len(used)) + sds[:, :, None] * gram[np.ix_(used, used)] * sds[:, None]
        covariance = sds[:, :, None] * np.linalg.inv(precision) * sds[:, None]
        means = covariance @ back[used]
        logs = (means @ back[used] - np.linalg.slogdet(precision)[1]) / 2
        moments[:, used] = special.softmax(logs) @ [means, means**2 + covariance.diagonal(0, 1, 2)]
        return np.append(
            np.logaddexp.reduce(logs) - np.log(draws) + len(used) * special.logit(kappa), moments
        )

    found = np.array([summary(support, 16) for support in supports])
    for least, draws in (1e-5, 256), (1e-3, 4096):
        for index in np.flatnonzero(special.softmax(found[:, 0]) > least):
            found[index] = summary(supports[index], draws)
    chances = special.softmax(found[:, 0])
    mean, square = np.split(chances @ found[:, 1:], 2)
    return chances @ supports, sigma * mean, sigma * np.sqrt(square - mean**2)


def uncertain_problem(seed: int, rows: int, correlation: float, sigma: float) -> Batch:
    """Twelve columns of unequal length, and four non-zeros."""
    random = np.random.default_rng(seed)
    matrix = gaussian_matrix(random, rows, COLUMNS, correlation) * random.uniform(0.5, 2, COLUMNS)
    x = random.laplace(size=COLUMNS) * (random.permutation(COLUMNS) < 4)
    model = {"sigma": sigma, "lam": 2 * sigma**2, "kappa": 0.3}
    return Batch(matrix, x, matrix @ x + sigma * random.normal(size=rows), model)
