"""The rows of the mixtures, the lattice and boosting.

The thresholds: a chain runs in lanes from 512 steps, and has its fallback for long memory from 8,192;
independent voxels fill several blocks at 33,000.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsct
from jaxsct import Gaussian, Independent, Markov, Mixture, Potts, SkewNormal, Voxels, boosting
from tests.contract.harness import Table

ROWS = Table()
EXEMPT = {
    "abstract; their subclasses have rows": """
        mixtures.Density mixtures.Emission mixtures.LabelPrior mixtures.ClassDistributions
    """,
    "driven from the host, on a pure step that has a row": """
        fit_shards boosting.adaboost boosting.rusboost boosting.smoteboost boosting.calibrate
    """,
}
MEANS, SPREAD = np.array([[-2.0, 1.0], [2.0, -1.0]]), np.array([[1.0, 0.3], [0.3, 0.8]])
BALL = np.linalg.norm(np.indices((4, 4, 5)) - 1.5, axis=0) < 2.2


def key(rng):
    return jax.random.key(rng.integers(1000))


def shares(weights):
    return weights / weights.sum(-1, keepdims=True)


def chain(rng, steps):
    return 0.5 + rng.random(3), 0.1 + rng.random((3, 3)) + 3 * np.eye(3), rng.normal(size=(steps, 3))


@ROWS.row(chain, "forward_backward", "mixtures.Posterior", sizes=(6, 601))
def forward_backward(initial, transition, log_likelihoods):
    return jaxsct.forward_backward(shares(initial), shares(transition), log_likelihoods)


@ROWS.row(
    lambda rng, steps: (*chain(rng, steps), key(rng)),
    *("viterbi", "sample_path"),
    sizes=(8200,),
    differentiable=False,
    random=True,
)
def paths(initial, transition, log_likelihoods, key):
    """Labels have no derivative."""
    given = shares(initial), shares(transition * np.tri(3, dtype=bool).T), log_likelihoods
    return jaxsct.viterbi(*given), jaxsct.sample_path(*given, key=key)


def mixture(rng, voxels):
    """The values; and the means, the classes' scales and the transition's weights."""
    values = MEANS[np.repeat(rng.integers(2, size=voxels), 3)[:voxels]]
    values = values + rng.normal(size=(voxels, 2)) @ np.linalg.cholesky(SPREAD).T
    return values, MEANS + 0.3 * rng.normal(size=(2, 2)), 1 + rng.random(2), 1 + rng.random((2, 2))


def gaussian(means, scales, floor=1e-4, kind="full"):
    return Gaussian(means, scales[:, None, None] * SPREAD.astype(scales.dtype), floor, kind)


@ROWS.row(
    mixture, "em_step", "Mixture", "Gaussian", "Independent", "Predictive", "mixtures.Normal", sizes=(33_000,)
)
def gmm(values, means, scales, weights):
    model = Mixture(gaussian(means, scales), Independent(shares(weights[0])))
    predictive = model.regress(values[:9, 1:])
    summary = predictive.sd(), predictive.quantile(0.9), predictive.log_prob(values[:9, 0])
    return jaxsct.em_step(model, values), model.posterior(values), summary


@ROWS.row(mixture, "SkewNormal", "Voxels", sizes=(50,))
def sgmm_with_gaps(values, means, scales, weights):
    gaps = np.arange(values.size).reshape(-1, 2) % 5 == 0
    data = Voxels(jnp.where(gaps, jnp.nan, values), missing=True)
    model = Mixture(
        SkewNormal(gaussian(means, scales, kind="tied"), weights - 1), Independent(shares(scales))
    )
    return jaxsct.em_step(model, data), model.regress(values[:, 1:]).cdf(0.5)


@ROWS.row(mixture, "Markov", "mixtures.Blocks", "mixtures.Expectation", sizes=(601,))
def hmm(values, means, scales, weights):
    model = Mixture(gaussian(means, scales), Markov(shares(scales), shares(weights)))
    data = Voxels.concatenate([values[:400], values[400:]])
    return jaxsct.em_step(model, data), model.regress(data.features).mean()


@ROWS.row(mixture, "fit", "Result", sizes=(50,))
def fit_on_the_floor(values, means, scales, weights):
    model = Mixture(gaussian(means, scales, floor=0.6 * weights[1]), Independent(shares(weights[0])))
    result = jaxsct.fit(model, values, max_steps=100, tol=0)
    return result.value, result.history[-1]


def volume(rng, size):
    values, *parameters = mixture(rng, BALL.size)
    return values.reshape(*BALL.shape, 2), *parameters


@ROWS.row(volume, "Potts", "lattice.build_lattice", "lattice.Lattice")
def mean_field(values, means, scales, weights):
    data = Voxels.from_volume(values, jnp.isfinite(values[..., 0]) & BALL)  # a mask that is traced
    model = Mixture(gaussian(means, scales), Potts(weights[0], weights[1] / 4))
    return data.to_volume(model.regress(data.features).mean(), BALL.shape)


@ROWS.row(
    lambda rng, size: (volume(rng, size)[0], key(rng)),
    "gmm",
    "sgmm",
    "hmm",
    "hmrf",
    differentiable=False,
    random=True,
)
def hmrf_over_keys(values, key):
    """The four constructors are one function, of which this one uses the most. Its step draws labels."""
    data = Voxels.from_volume(values[:, :, :4])
    model, objective = jaxsct.em_step(jaxsct.hmrf(data, 2, key=key), data, key=key)
    return model, objective, model.posterior(data, key=key)


@ROWS.row(
    lambda rng, size: (*volume(rng, size), key(rng)),
    *("mixtures.field_information", "mixtures.coding_estimates"),
    differentiable=False,
    random=True,
    slack=10,
)
def a_fields_draws(values, means, scales, weights, key):
    """Each of these draws labels."""
    data, model = (
        Voxels.from_volume(values),
        Mixture(gaussian(means, scales), Potts(weights[0], weights[1] / 4)),
    )
    information = jaxsct.mixtures.field_information(model, data, key=key, tol=0, max_steps=1)
    codings = jaxsct.mixtures.coding_estimates(model, data, key=key, steps=2)
    return information, codings, model.viterbi(data), model.sample_labels(data, key=key), model.bic(data)


@ROWS.row(
    lambda rng, size: (*mixture(rng, 50), key(rng)),
    *("fit_best", "standard_errors", "fisher_information"),
    differentiable=False,
    random=True,
    slack=3,
)
def best_fit_and_its_errors(values, means, scales, weights, key):
    """The next row has the derivatives."""

    def start(data, classes, key):
        return Mixture(
            gaussian(means + jax.random.normal(key, (2, 2)) / 9, scales, kind="diag"),
            Independent(shares(weights[0])),
        )

    best = jaxsct.fit_best(start, values, 2, key=key, restarts=2, max_steps=30, tol=0).value
    return best, jaxsct.standard_errors(best, values)


@ROWS.row(
    lambda rng, size: (mixture(rng, 50)[0], key(rng)),
    *("gmm", "fit_best", "standard_errors"),
    random=True,
    slack=3,
)
def from_the_data_alone(values, key):
    """The start counts as a constant, which is right once the fit has converged."""
    best = jaxsct.fit_best(jaxsct.gmm, values, 2, key=key, restarts=2, max_steps=60, tol=0).value
    means, errors = best.emission.means, jaxsct.standard_errors(best, values).emission.means
    return means[means[:, 0].argsort()], errors[means[:, 0].argsort()]


def gated_model(means, scales, key):
    emission = jaxsct.LinearGaussian(means[:, 0], means[:, 1:], scales, 0.1)
    return jaxsct.GatedMixture(emission, jaxsct.ResidualGate(1, 2, key=key, width=4, layers=2))


@ROWS.row(mixture, "GatedMixture", "LinearGaussian", "mixtures.Gated", sizes=(50,))
def gated(values, means, scales, weights):
    emission = jaxsct.LinearGaussian(means[:, 0], means[:, 1:], scales, 0.1)
    model = jaxsct.GatedMixture(emission, jax.tree_util.Partial(jnp.matmul, weights[:, :1] - 1.5))
    return model.log_likelihood(values), model.regress(values[:, 1:]).mean()


@ROWS.row(
    lambda rng, size: (*mixture(rng, 50)[:3], key(rng)),
    *("fit_gated", "ResidualGate", "iterate", "Info"),
    differentiable=False,
    random=True,
)
def fit_gated(values, means, scales, key, optimiser=optax.sgd(0.1)):  # noqa: B008
    """Training ends at no fixed point, so `grad` refuses it."""
    return jaxsct.fit_gated(gated_model(means, scales, key), values, optimiser, key=key, steps=5, batch=16)


LABELS = np.arange(60) % 4 // 3


@functools.cache
def resamplers():
    with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        rows = boosting.Rows(np.arange(60, dtype=np.uint8)[:, None], LABELS, np.ones(60))
        return jax.device_get((boosting.Undersampler(rows), boosting.Oversampler(rows, 2)))


@ROWS.row(
    lambda rng, size: (rng.integers(8, size=(60, 2), dtype=np.uint8), key(rng)),
    *(
        f"boosting.{name}"
        for name in ["Boosting", "BoostingRound", "Ensemble", "Oversampler", "Tree", "Undersampler"]
    ),
    differentiable=False,
    random=True,
)
def boosting_round(bins, key):
    """Its inputs are whole numbers."""
    under, over = jax.tree.map(jnp.asarray, resamplers())
    bins, labels = jnp.asarray(bins), jnp.asarray(LABELS)
    step = eqx.filter_jit(boosting.BoostingRound(key, under, bins=8))
    state, _ = step(boosting.Boosting.start(labels, 2, 1, 2), (bins, labels))
    votes = boosting.Ensemble(state.trees, state.say, None, 2).votes(bins)
    return state, votes, eqx.filter_jit(over)(boosting.Rows(bins, labels, state.mislabel.sum(0)), key)
