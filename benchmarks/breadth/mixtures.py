"""The rows of the mixtures, the lattice and boosting. The mixtures have four channels and six classes."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsct
from benchmarks.breadth.features import Job, Table
from benchmarks.mixtures import fitted_field, simulated_fields
from benchmarks.voxels import head_shaped, simulate, simulate_rows
from jaxsct import boosting

FEATURES = Table()
PASSIVE = (
    *("FlagWarning", "InputError", "InputWarning", "NumericalError", "Info", "Result", "Status"),
    *("mixtures.Density", "mixtures.Emission", "mixtures.LabelPrior", "mixtures.Posterior"),
    *("mixtures.Blocks", "mixtures.ClassDistributions", "mixtures.Expectation"),
    *("lattice.Lattice", "lattice.Order", "boosting.CRITERIA", "boosting.Rows", "boosting.Boosting"),
)
CHANNELS, CLASSES, STEPS = 4, 6, 10


def key() -> jax.Array:
    return jax.random.key(1)


def voxels(large: bool, most: int = 3_000_000) -> tuple[str, np.ndarray]:
    count = most if large else 30_000
    return f"{count:,}", simulate(count, CHANNELS, CLASSES)


def scikit_learn(**options: Any) -> Any:
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore")  # that ten steps did not converge
    return GaussianMixture(CLASSES, max_iter=STEPS, tol=0, random_state=0, **options)


def steps_from(start: Callable[..., jaxsct.Mixture], data: Any) -> Callable[[], Any]:
    return lambda: jaxsct.fit(start(data, CLASSES, key=key()), data, max_steps=STEPS, tol=0, key=key())


@FEATURES.row(
    "`Voxels.from_volume`, `curve`, `build_lattice`", "Voxels", "lattice.curve", "lattice.build_lattice"
)
def lattice(large: bool, _: Path) -> Job:
    shape = (240, 300, 170) if large else (50, 60, 40)
    values = np.random.default_rng(0).random((*shape, 2), np.float32)
    mask = (
        sum(
            (axis / side * 2 - 1) ** 2
            for axis, side in zip(np.indices(shape, sparse=True), shape, strict=True)
        )
        < 1
    )
    return Job("×".join(map(str, shape)), lambda: jaxsct.Voxels.from_volume(values, mask))


@FEATURES.row(
    "`gmm`, and `fit` for 10 steps", "gmm", "fit", "iterate", "Gaussian", "Independent", peer="scikit-learn"
)
def gmm(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    return Job(size, steps_from(jaxsct.gmm, data), partial(scikit_learn().fit, data))


@FEATURES.row("`sgmm`, likewise", "sgmm", "SkewNormal")
def sgmm(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    return Job(size, steps_from(jaxsct.sgmm, data))


@FEATURES.row("`hmm`, likewise", "hmm", "Markov", peer="hmmlearn")
def hmm(large: bool, _: Path) -> Job:
    from hmmlearn.hmm import GaussianHMM

    size, data = voxels(large, 300_000)
    peer = partial(GaussianHMM, CLASSES, "full", n_iter=STEPS, tol=-np.inf, implementation="scaling")
    return Job(size, steps_from(jaxsct.hmm, data), lambda: peer().fit(data))


@FEATURES.row("`hmrf`, likewise", "hmrf", "Potts")
def hmrf(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    return Job(size, steps_from(jaxsct.hmrf, head_shaped(data)))


@FEATURES.row("`gmm` with diagonal covariances, likewise", peer="scikit-learn")
def diagonal(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    ours = steps_from(partial(jaxsct.gmm, covariance_type="diag"), data)
    return Job(size, ours, partial(scikit_learn(covariance_type="diag").fit, data))


@FEATURES.row("`gmm` with a fifth of the values missing, likewise")
def missing(large: bool, _: Path) -> Job:
    size, data = voxels(large, 300_000)
    gaps = np.random.default_rng(0).random(data.shape) < 0.2
    return Job(size, steps_from(jaxsct.gmm, jaxsct.Voxels(np.ma.array(data, mask=gaps))))


@FEATURES.row("`em_step`", "em_step")
def em_step(large: bool, _: Path) -> Job:
    size, data = voxels(large)
    return Job(size, partial(jaxsct.em_step, jaxsct.gmm(data, CLASSES, key=key()), data))


@FEATURES.row("`fit_best` of four", "fit_best", peer="scikit-learn")
def fit_best(large: bool, _: Path) -> Job:
    size, data = voxels(large, 300_000)
    ours = partial(jaxsct.fit_best, jaxsct.gmm, data, CLASSES, key=key(), max_steps=STEPS, tol=0)
    return Job(size, ours, partial(scikit_learn(n_init=4).fit, data))


@FEATURES.row("`fit_shards`, 10 steps over 20 parts", "fit_shards")
def fit_shards(large: bool, _: Path) -> Job:
    size, data = voxels(large, 6_000_000)
    start, parts = jaxsct.gmm(data, CLASSES, key=key()), [*map(jaxsct.Voxels, np.array_split(data, 20))]
    return Job(size, partial(jaxsct.fit_shards, start, parts, max_steps=STEPS, tol=0))


@FEATURES.row(
    "`fit_gated`, 200 steps", "fit_gated", "GatedMixture", "mixtures.Gated", "LinearGaussian", "ResidualGate"
)
def fit_gated(large: bool, _: Path) -> Job:
    import optax

    size, data = voxels(large)
    emission = jaxsct.LinearGaussian.spanning(np.linspace(-4, 4, CLASSES, dtype="f"), CHANNELS - 1, 0.1)
    model = jaxsct.GatedMixture(emission, jaxsct.ResidualGate(CHANNELS - 1, CLASSES, key=key(), width=64))
    return Job(size, partial(jaxsct.fit_gated, model, data, optax.adam(1e-2), key=key(), steps=200))


@FEATURES.row("`Mixture.posterior`, `log_likelihood` and `sample`", "Mixture", peer="scikit-learn")
def inference(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    model, peer = jaxsct.gmm(data, CLASSES, key=key()), scikit_learn().fit(data[:10_000])
    return Job(
        size,
        lambda: (model.posterior(data), model.log_likelihood(data), model.sample(key(), len(data))),
        lambda: (peer.predict_proba(data), peer.score(data), peer.sample(len(data))),
    )


@FEATURES.row("`regress`, with its mean, SD and a quantile", "Predictive", "mixtures.Normal")
def regress(large: bool, _: Path) -> Job:
    size, data = voxels(large, 1_000_000)
    model = jaxsct.gmm(data, CLASSES, key=key())

    def summarise() -> Any:
        law = model.regress(data[:, 1:])
        return law.mean(), law.sd(), law.quantile(0.95)

    return Job(size, summarise)


@FEATURES.row("`fisher_information`, `standard_errors`", "fisher_information", "standard_errors")
def information(large: bool, _: Path) -> Job:
    size, data = voxels(large, 300_000)
    return Job(size, partial(jaxsct.standard_errors, steps_from(jaxsct.gmm, data)().value, data))


@FEATURES.row("An HMRF's information and codings", "mixtures.field_information", "mixtures.coding_estimates")
def field_information(large: bool, _: Path) -> Job:
    truth, side = simulated_fields()["20³, two channels"][0], 40 if large else 20
    given = fitted_field(truth, jaxsct.lattice.build_lattice(np.ones((side,) * 3, bool)), 0)
    calls = jaxsct.mixtures.field_information, jaxsct.mixtures.coding_estimates
    return Job(f"{side}³", lambda: [call(*given, key=key()) for call in calls])


@FEATURES.row("`check_gradients` of a log-likelihood", "check_gradients")
def check_gradients(large: bool, _: Path) -> Job:
    size, data = voxels(large, 300_000)
    model = jaxsct.gmm(data, CLASSES, key=key())
    return Job(size, partial(jaxsct.check_gradients, model.log_likelihood, data))


def chain(large: bool) -> tuple[str, list[np.ndarray], list[np.ndarray]]:
    """In single precision, and in the double that hmmlearn needs."""
    scores = np.random.default_rng(0).normal(size=(3_000_000 if large else 30_000, CLASSES))
    double = [np.full(CLASSES, 1 / CLASSES), (np.eye(CLASSES) * 10 + 1) / (10 + CLASSES), scores]
    return f"{len(scores):,}", [each.astype(np.float32) for each in double], double


@FEATURES.row("`forward_backward`", "forward_backward", peer="dynamax")
def forward_backward(large: bool, _: Path) -> Job:
    from dynamax.hidden_markov_model import hmm_smoother

    size, single, _double = chain(large)
    peer = partial(jax.jit(lambda *given: hmm_smoother(*given).smoothed_probs), *single)
    return Job(size, partial(jaxsct.forward_backward, *single), peer)


@FEATURES.row("`viterbi`", "viterbi", peer="hmmlearn")
def viterbi(large: bool, _: Path) -> Job:
    from hmmlearn import _hmmc

    size, single, double = chain(large)
    return Job(size, partial(jaxsct.viterbi, *single), partial(_hmmc.viterbi, *double))


@FEATURES.row("`sample_path`", "sample_path", peer="dynamax")
def sample_path(large: bool, _: Path) -> Job:
    from dynamax.hidden_markov_model import hmm_posterior_sample

    size, single, _double = chain(large)
    return Job(
        size, partial(jaxsct.sample_path, *single, key=key()), partial(hmm_posterior_sample, key(), *single)
    )


def table(large: bool) -> tuple[str, np.ndarray, np.ndarray]:
    count = 100_000 if large else 10_000
    return f"{count:,}×20", *simulate_rows(count, 20)


def tree() -> Any:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(max_depth=6)


_GROWTH = [f"boosting.{name}" for name in ("BoostingRound", "bin_edges", "bin_features", "grow_tree", "Tree")]


@FEATURES.row("`adaboost`, 10 trees of depth 6", "boosting.adaboost", *_GROWTH, peer="LightGBM")
def adaboost(large: bool, _: Path) -> Job:
    import lightgbm

    size, *data = table(large)
    settings = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "verbose": -1}
    return Job(
        size,
        partial(boosting.adaboost, *data, rounds=STEPS, depth=6),
        lambda: lightgbm.train(settings, lightgbm.Dataset(*data), STEPS),
    )


@FEATURES.row("`rusboost`, likewise", "boosting.rusboost", "boosting.Undersampler", peer="imbalanced-learn")
def rusboost(large: bool, _: Path) -> Job:
    from imblearn.ensemble import RUSBoostClassifier

    size, *data = table(large)
    peer = RUSBoostClassifier(tree(), n_estimators=STEPS, random_state=0)
    return Job(
        size, partial(boosting.rusboost, *data, key=key(), rounds=STEPS, depth=6), partial(peer.fit, *data)
    )


@FEATURES.row("`smoteboost`, likewise", "boosting.smoteboost", "boosting.Oversampler")
def smoteboost(large: bool, _: Path) -> Job:
    size, *data = table(large)
    return Job(size, partial(boosting.smoteboost, *data, key=key(), rounds=STEPS, depth=6))


@FEATURES.row("`calibrate`, `Ensemble.probabilities`", "boosting.calibrate", "boosting.Ensemble")
def calibrate(large: bool, _: Path) -> Job:
    size, rows, labels = table(large)
    trees = boosting.adaboost(rows[:2000], labels[:2000], rounds=STEPS, depth=6).value
    return Job(size, lambda: boosting.calibrate(trees, rows, labels).probabilities(rows))
