"""The named mixtures, each started from k-means on a sample of the voxels."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxsct.core.blocks import bucket
from jaxsct.core.checks import check_count
from jaxsct.core.errors import InputError
from jaxsct.core.limits import MAX_CLASSES
from jaxsct.core.loop import Result, finish
from jaxsct.core.tracing import is_concrete
from jaxsct.mixtures.em import fit
from jaxsct.mixtures.emissions.gaussian import CovarianceType, Gaussian
from jaxsct.mixtures.emissions.skew_normal import SkewNormal
from jaxsct.mixtures.kmeans import kmeans
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.independent import Independent
from jaxsct.mixtures.priors.markov import Markov
from jaxsct.mixtures.priors.potts import STRONGEST_FIELD, Potts
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels, is_volume

_SAMPLE = 2**15
_RELATIVE_FLOOR = 1e-5
Floor = Float[ArrayLike, "#channels"] | None


def gmm(
    data: Data,
    classes: int,
    *,
    key: PRNGKeyArray,
    floor: Floor = None,
    covariance_type: CovarianceType = "full",
) -> Mixture:
    """A Gaussian mixture, ready for `fit`.

    `floor` is the smallest variance that a class may have in each channel, in the data's own units.
    By default it is 1e-5 of the channel's variance. `covariance_type` is `full`, `diag` or `tied`.
    """
    return _start(data, classes, key, floor, covariance_type, skew=False, settle=False)


def sgmm(
    data: Data,
    classes: int,
    *,
    key: PRNGKeyArray,
    floor: Floor = None,
    covariance_type: CovarianceType = "full",
) -> Mixture:
    """A skew-normal mixture, started from a Gaussian mixture and its classes' sample skewness."""
    return _start(data, classes, key, floor, covariance_type, skew=True, settle=True)


def hmm(
    data: Data,
    classes: int,
    *,
    key: PRNGKeyArray,
    floor: Floor = None,
    skew: bool = False,
    covariance_type: CovarianceType = "full",
) -> Mixture:
    """A hidden Markov model along the data's chains, with Gaussian or skew-normal classes."""
    model = _start(data, classes, key, floor, covariance_type, skew=skew, settle=skew)
    chain = eqx.filter_jit(Markov.from_weights)(model.prior.weights)
    return Mixture(model.emission, chain.for_volumes() if is_volume(data) else chain)


def hmrf(
    data: Voxels,
    classes: int,
    *,
    key: PRNGKeyArray,
    floor: Floor = None,
    skew: bool = False,
    strongest: float = STRONGEST_FIELD,
    sweeps: int = 5,
    covariance_type: CovarianceType = "full",
) -> Mixture:
    """A hidden Markov random field on the data's lattice, started from a fitted Gaussian mixture.

    A fit keeps each dependence, times the size of the neighbourhood, below `strongest`. Each of its steps
    takes so many `sweeps` of the Gibbs sampler.
    """
    check_count("sweeps", sweeps)
    if not is_volume(data):
        raise InputError("a random field needs to know each voxel's neighbours: use Voxels.from_volume")
    model = _start(data, classes, key, floor, covariance_type, skew=skew, settle=True)
    field = eqx.filter_jit(Potts.from_weights)(model.prior.weights)
    return Mixture(model.emission, dataclasses.replace(field, strongest=float(strongest), sweeps=sweeps))


def fit_best(
    start: Callable[..., Mixture],
    data: Data,
    classes: int,
    *,
    key: PRNGKeyArray,
    restarts: int = 4,
    **options: Any,
) -> Result[Mixture]:
    """Fit from several starts side by side, such as those of `gmm`, and keep the likeliest.

    The `options` are those of `fit`.
    """
    check_count("restarts", restarts)

    def attempt(key: PRNGKeyArray) -> Result[Mixture]:
        start_key, fit_key = jax.random.split(key)
        return fit(start(data, classes, key=start_key), data, key=fit_key, **options)

    results = jax.vmap(attempt)(jax.random.split(key, restarts))
    last = jnp.take_along_axis(results.history, results.steps[:, None] - 1, axis=1)[:, 0]
    best = jnp.nan_to_num(last, nan=-jnp.inf).argmax()
    return finish(jax.tree.map(lambda leaf: leaf[best], results), "EM")


def _start(
    data: Data,
    classes: int,
    key: PRNGKeyArray,
    floor: Floor,
    covariance_type: CovarianceType,
    *,
    skew: bool,
    settle: bool,
) -> Any:
    voxels = as_voxels(data)
    if not isinstance(classes, numbers.Integral) or not 1 <= classes <= MAX_CLASSES:
        raise InputError(
            f"the number of classes must be a whole number from 1 to {MAX_CLASSES}, not {classes}"
        )
    if floor is not None and is_concrete(floor):
        floor = np.asarray(floor, float)
        if floor.shape not in ((), voxels.values.shape[1:]) or not (np.isfinite(floor) & (floor > 0)).all():
            raise InputError("the variance floor must be one positive number, or one for each channel")
    if is_concrete(voxels):
        voxels = _host_sample(voxels, int(classes))
    sample = Voxels(voxels.values, voxels.weights, missing=voxels.missing)
    return _from_sample(sample, int(classes), key, floor, covariance_type, skew, settle)


def _host_sample(voxels: Voxels, classes: int) -> Voxels:
    """A sample of one size, so that the start compiles once. It holds `classes` distinct values."""
    values, weights = np.asarray(voxels.values), np.asarray(voxels.weights)
    counted = np.flatnonzero(weights)
    if voxels.missing and (unseen := np.isnan(values[counted]).all(0)).any():
        raise InputError(f"channel {unseen.argmax()} is missing in every voxel")
    chosen = counted[_spread_out(len(counted))]
    if len(np.unique(values[chosen[:: max(len(chosen) // 1024, 1)]], axis=0)) < classes:
        _, firsts = np.unique(values[counted], axis=0, return_index=True)
        if len(firsts) < classes:
            raise InputError(f"cannot fit {classes} classes to data with only {len(firsts)} distinct values")
        rare = counted[firsts[:classes]]
        chosen = np.concatenate([rare, np.setdiff1d(chosen, rare)])[:_SAMPLE]
    return Voxels(values[chosen], weights[chosen], missing=voxels.missing).padded(bucket(len(chosen)))


def _spread_out(count: int) -> np.ndarray:
    """One voxel from each of `_SAMPLE` equal stretches, jittered so that no period of the data is aliased."""
    edges = np.linspace(0, count, min(count, _SAMPLE) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


@eqx.filter_jit
def _from_sample(
    voxels: Voxels,
    classes: int,
    key: PRNGKeyArray,
    floor: Floor,
    covariance_type: CovarianceType,
    skew: bool,
    settle: bool,
) -> Mixture:
    values, weights = jax.lax.stop_gradient((jnp.asarray(voxels.values), jnp.asarray(voxels.weights)))
    if len(values) > _SAMPLE:
        values, weights = values[_spread_out(len(values))], weights[_spread_out(len(values))]
    if voxels.missing:  # a gap takes its channel's mean, and then its voxel hardly counts
        seen = ~jnp.isnan(values) & (weights[:, None] > 0)
        values = jnp.where(seen, values, jnp.nan_to_num(jnp.mean(values, 0, where=seen)))
        weights *= jnp.where(seen.all(1), 1, 1e-2)
    weights = (weights / weights.sum()).astype(values.dtype)
    # Measured from one of the voxels, a constant channel is exactly zero.
    anchor = values[weights.argmax()]
    points = jnp.where(weights > 0, (values - anchor).T, 0)
    centre = (points * weights).sum(1, keepdims=True)
    variances = ((points - centre) ** 2 * weights).sum(1)
    variances = jnp.where(variances > 0, variances, jnp.maximum(anchor**2, 1))
    centres, members = kmeans((points - centre) / jnp.sqrt(variances)[:, None], weights, classes, key)

    rough = Gaussian(
        anchor + centre.T + centres * jnp.sqrt(variances),
        jnp.broadcast_to(jnp.diag(variances), (classes, len(variances), len(variances))),
        _RELATIVE_FLOOR * variances if floor is None else floor,
        covariance_type,
    )
    sample = Voxels(points.T + anchor, weights)
    gaussian = rough.maximise(rough.density().statistics(jnp.transpose(sample.values), members))
    model: Any = Mixture(gaussian, Independent(members.sum(1)))
    if settle:
        model = fit(model, sample, max_steps=50, tol=1e-4).value
    emission = model.emission
    if skew:
        members = model.posterior(sample) * weights[:, None]
        cubes = (sample.values[:, None] - emission.means) ** 3
        third_moments = (members[..., None] * cubes).sum(0) / jnp.maximum(members.sum(0), 1e-12)[:, None]
        emission = SkewNormal.from_moments(emission, third_moments)
    return Mixture(emission, model.prior)
