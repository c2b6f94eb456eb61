"""Votes into probabilities. Resampling makes rare classes look common, and boosting pulls votes to a tie."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.boosting.adaboost import checked_rows
from jaxsct.boosting.ensemble import Ensemble, vote_terms
from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError

_RIDGE = 0.1


def calibrate(
    ensemble: Ensemble, features: Float[ArrayLike, "rows features"], labels: Int[ArrayLike, " rows"]
) -> Ensemble:
    """The ensemble with `probabilities`, by a logistic regression of these labels on its votes.

    The rows should have the classes at their true prevalence, and should not be those that the trees
    were grown on, where the votes are too often right.
    """
    features, labels = checked_rows(features, labels)
    classes = ensemble.trees.shares.shape[1]
    if labels.max() >= classes:
        raise InputError(f"labels go up to {labels.max()}, but the ensemble knows only {classes} classes")
    terms = np.asarray(vote_terms(ensemble.votes(features)), np.float64)
    basis = _whitening(terms)
    weights = _regress((terms @ basis).T, np.arange(classes)[:, None] == labels)
    return dataclasses.replace(ensemble, calibration=jax.device_put(basis @ np.asarray(weights)))


def _whitening(terms: Float[np.ndarray, "rows terms"]) -> Float[np.ndarray, "terms directions"]:
    """The terms are collinear, or nearly so; a search in float32 needs them uncorrelated."""
    variances, directions = np.linalg.eigh(terms.T @ terms / len(terms))
    kept = variances > 1e-8 * variances.max()
    return directions[:, kept] / np.sqrt(variances[kept])


@jax.jit
def _regress(terms: Float[Array, "terms rows"], truth: Array) -> Float[Array, "terms classes"]:
    """The last class's logit stays 0, as only differences matter."""
    import optax
    import optimistix

    def with_last(weights: Array) -> Array:
        return jnp.pad(weights, ((0, 1), (0, 0)))

    def cost(weights: Array, _: None) -> Float[Array, ""]:
        surprise = -jnp.sum(jax.nn.log_softmax(matmul(with_last(weights), terms), 0), where=truth)
        return (surprise + _RIDGE / 2 * jnp.sum(weights**2)) / terms.shape[1]

    # Optimistix's own BFGS only ever shortens a step, and stalls where the classes are nearly separable.
    solver = optimistix.OptaxMinimiser(optax.lbfgs(memory_size=30), rtol=1e-4, atol=1e-4)
    start = jnp.zeros((len(truth) - 1, len(terms)))
    return with_last(optimistix.minimise(cost, solver, start, max_steps=1000, throw=False).value).T
