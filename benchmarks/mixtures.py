"""EM for the mixtures against scikit-learn, gmmx, hmmlearn and dynamax, on simulated voxels in float32."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from sklearn.mixture import GaussianMixture

import jaxsct
from benchmarks.timing import measure, options, print_table
from benchmarks.voxels import head_shaped, simulate
from jaxsct import Mixture

VOXELS, CHANNELS, CLASSES = 2_000_000, 5, 8
KEY = jax.random.key(0)
Rows = Iterator[Sequence[object]]


def our_step(model: Mixture, data: Any, steps: int = 20) -> tuple[float, float]:
    """Seconds a step of a whole call to `fit`, its checks and copies included; and of compilation."""
    timing = measure(lambda: jaxsct.fit(model, data, max_steps=steps, tol=0, key=KEY), repeats=2)
    return timing.best / steps, timing.first - timing.best


def parameters(model: Any) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, (model.prior.weights, model.emission.means, model.emission.covariances)))


def scikit_learn_step(model: Mixture, values: np.ndarray) -> float:
    """Its start and last E-step are taken off, by the difference between two lengths of fit."""
    weights, means, covariances = parameters(model)
    start = {"weights_init": weights / weights.sum(dtype=float), "means_init": means}
    start["precisions_init"] = np.linalg.inv(covariances.astype(float))

    def seconds(steps: int) -> float:
        peer = GaussianMixture(len(means), max_iter=steps, tol=0, init_params="random_from_data", **start)
        return measure(lambda: peer.fit(values).n_iter_, repeats=2 * (len(values) < 10**6)).best

    extra = 2 if len(values) >= 10**6 else 10
    return (seconds(1 + extra) - seconds(1)) / extra


def gmmx_step(model: Mixture, values: np.ndarray) -> float:
    from gmmx import EMFitter, GaussianMixtureModelJax

    weights, means, covariances = parameters(model)
    peer, data = GaussianMixtureModelJax.from_squeezed(means, covariances, weights), jax.device_put(values)
    # Under `jit`, or it would compile again at each call.
    fit = jax.jit(
        lambda data, peer: attrgetter("n_iter", "gmm")(EMFitter(max_iter=4, tol=-np.inf).fit(data, peer))
    )
    timing = measure(lambda: fit(data, peer), repeats=1)
    return timing.best / int(timing.value[0])


def gmm_row(voxels: int, channels: int, classes: int) -> Sequence[object]:
    values = simulate(voxels, channels, classes)
    model = jaxsct.gmm(values, classes, key=KEY)
    ours, compiling = our_step(model, values)
    # gmmx holds several arrays of voxels × classes × channels at once.
    peers = (
        scikit_learn_step(model, values),
        gmmx_step(model, values) if values.size * classes < 2e8 else np.nan,
    )
    speeds = (voxels / seconds / 1e6 for seconds in (ours, *peers))
    return f"{voxels:,}", channels, classes, *speeds, np.nanmin(peers) / ours, compiling


def whole_fits() -> Rows:
    """Each library from its own start; the likelihoods show whether ours went at least as far."""
    for voxels in 10**4, 10**5, VOXELS:
        values = simulate(voxels, CHANNELS + 1, CLASSES)
        theirs = measure(
            lambda values=values: GaussianMixture(CLASSES, random_state=0).fit(values), repeats=0
        )
        jax.clear_caches()
        ours = measure(lambda x=values: jaxsct.fit(jaxsct.gmm(x, CLASSES, key=KEY), x, tol=1e-4), repeats=1)
        likelihoods = theirs.value.score(values), ours.value.value.log_likelihood(values) / voxels
        yield f"{voxels:,}", theirs.best, ours.first, ours.best, *(f"{each:.4f}" for each in likelihoods)


def hmm_peers(model: Any, values: np.ndarray, starts: np.ndarray | None) -> dict[str, float]:
    """Seconds of an E-step. dynamax has no ragged chains, so it always gets the one sequence."""
    from dynamax.hidden_markov_model import GaussianHMM
    from hmmlearn import hmm

    chain = np.array(model.prior.initial, float), np.array(model.prior.transition, float)
    learn = hmm.GaussianHMM(CLASSES, "full", implementation="scaling", init_params="")
    learn.n_features, learn.means_, learn.covars_ = (
        CHANNELS,
        *map(np.float64, jax.tree.leaves(model.emission)[:2]),
    )
    learn.startprob_, learn.transmat_ = (rows / rows.sum(-1, keepdims=True) for rows in chain)
    lengths = None if starts is None else np.diff(np.append(np.flatnonzero(starts), len(values)))
    seconds = {"hmmlearn": measure(lambda: learn._do_estep(values, lengths)[1], repeats=0).best}

    dynamax = GaussianHMM(CLASSES, CHANNELS)
    given, _ = dynamax.initialize(
        initial_probs=model.prior.initial,
        transition_matrix=model.prior.transition,
        emission_means=model.emission.means,
        emission_covariances=model.emission.covariances,
    )
    e_step, data = jax.jit(dynamax.e_step), jax.device_put(values)
    return seconds | {"dynamax": measure(lambda: e_step(given, data), repeats=2).best}


def spatial() -> Rows:
    values = simulate(VOXELS, CHANNELS, CLASSES)
    head, gmm = head_shaped(values), jaxsct.gmm(values, CLASSES, key=KEY)

    def row(
        name: str, start: Callable[..., Mixture], data: Any, peers: Callable[[Any], dict[str, float]]
    ) -> Any:
        model = start(data, CLASSES, key=KEY)
        (ours, compiling), seconds = our_step(model, data), peers(model)
        best = min(seconds, key=seconds.__getitem__)
        return name, VOXELS / ours / 1e6, best, VOXELS / seconds[best] / 1e6, seconds[best] / ours, compiling

    yield row("SGMM", jaxsct.sgmm, values, lambda _: {"our GMM": our_step(gmm, values)[0]})
    yield row("HMM, one sequence", jaxsct.hmm, values, lambda model: hmm_peers(model, values, None))
    yield row(
        "HMM, a head's chains", jaxsct.hmm, head, lambda model: hmm_peers(model, values, head.lattice.starts)
    )
    yield row(
        "HMRF, five sweeps",
        jaxsct.hmrf,
        head,
        lambda _: {"scikit-learn's GMM": scikit_learn_step(gmm, values)},
    )


def lattices() -> Rows:
    for side in 64, 256:
        ball = np.linalg.norm(np.indices((side,) * 3, np.float32) - side / 2, axis=0) < side * 0.45
        order = measure(lambda ball=ball: (sites := jaxsct.lattice.curve(ball.shape))[ball.ravel()[sites]], 1)
        yield f"{side}³", order.best, measure(lambda ball=ball: jaxsct.lattice.build_lattice(ball), 1).best


def simulated_fields() -> dict[str, tuple[Mixture, Any]]:
    levels = jaxsct.Gaussian([[0], [1], [2]], np.full((3, 1, 1), 0.4**2))
    covariances = [[[1, 0.5], [0.5, 1]], [[0.6, -0.2], [-0.2, 1.2]], [[1.5, 0], [0, 0.4]]]
    pairs = jaxsct.Gaussian([[-2, 0], [0, 2], [2, -0.5]], covariances)
    fields = {
        "58², one channel": (levels, jaxsct.Potts([0, 0, 0], [0.7] * 3), (58, 58, 1)),
        "20³, two channels": (pairs, jaxsct.Potts([0, 0.3, -0.2], [0.45, 0.3, 0.5]), (20, 20, 20)),
    }
    return {
        name: (Mixture(emission, prior), jaxsct.lattice.build_lattice(np.ones(shape, bool)))
        for name, (emission, prior, shape) in fields.items()
    }


def field_numbers(model: Any) -> np.ndarray:
    (emission, prior), upper = jax.device_get((model.emission, model.prior)), np.triu_indices(model.channels)
    return np.r_[
        emission.means.ravel(), emission.covariances[:, *upper].ravel(), prior.trend[1:], prior.dependence
    ]


def fitted_field(truth: Mixture, lattice: Any, seed: int) -> tuple[Mixture, jaxsct.Voxels]:
    """A simulated field, fitted from its own start. The classes are put in the truth's order."""
    keys = jax.random.split(jax.random.key(seed), 3)
    data = jaxsct.Voxels(truth.sample(keys[0], lattice)[0], None, lattice)
    fitted: Any = jax.device_get(jaxsct.fit(jaxsct.hmrf(data, 3, key=keys[1]), data, key=keys[2]).value)
    order = np.argsort(fitted.emission.means[:, 0])
    fitted = jax.tree.map(lambda leaf: leaf[order] if len(leaf) == 3 else leaf, fitted)
    fitted.prior.trend[:] -= fitted.prior.trend[0]
    return fitted, data


def coverage(fields: int = 100) -> Rows:
    """A Monte Carlo error of 4% hardly changes the coverage, and takes a seventh of the time."""
    for name, (truth, lattice) in simulated_fields().items():
        scores = []
        for seed in range(fields):
            fitted, data = fitted_field(truth, lattice, seed)
            errors = jaxsct.standard_errors(fitted, data, key=jax.random.key(fields + seed), tol=0.04)
            scores.append((field_numbers(fitted) - field_numbers(truth)) / field_numbers(errors))
        covered = 100 * (np.abs(scores) < 1.96).mean(0)
        yield name, covered.mean(), covered.min(), covered.max(), np.sqrt(np.mean(np.square(scores)))


def over_keys(keys: int = 50) -> Rows:
    for name, field in simulated_fields().items():
        given = fitted_field(*field, 0)
        errors = [field_numbers(jaxsct.standard_errors(*given, key=jax.random.key(i))) for i in range(keys)]
        shares = 100 * np.divide(errors, np.mean(errors, 0))
        yield name, shares.std(0, ddof=1).max(), np.ptp(shares, axis=0).max(), np.isnan(errors).sum()


def main() -> None:
    chosen = options(__doc__, ["gmm", "sweep", "whole", "spatial", "lattice", "coverage", "keys"]).sections
    warnings.filterwarnings("ignore", ".*did not converge")
    header = ["Voxels", "Channels", "Classes", "jaxsct", "scikit-learn", "gmmx", "Ratio", "Compile, s"]
    sizes = [(VOXELS, CHANNELS, CLASSES)] * ("gmm" in chosen)
    if "sweep" in chosen:
        sizes += [(10**4, 5, 8), (2 * 10**5, 5, 8), (2 * 10**7, 5, 8)]
        sizes += [(5 * 10**5, *pair) for pair in ((2, 8), (16, 8), (5, 2), (5, 32))]
    if sizes:
        print_table("A GMM step, million voxels a second", header, itertools.starmap(gmm_row, sizes))
    if "whole" in chosen:
        header = ["Voxels", "scikit-learn, s", "jaxsct, cold", "jaxsct, warm", "Their log-likelihood", "Ours"]
        print_table("Whole fits of 6 channels and 8 classes", header, whole_fits())
    if "spatial" in chosen:
        header = ["Step", "jaxsct", "Against", "Its speed", "Ratio", "Compile, s"]
        print_table("The other mixtures, million voxels a second", header, spatial())
    if "coverage" in chosen:
        header = ["Field", "Covered, %", "The least covered", "The most", "RMS of error / standard error"]
        print_table("An HMRF's 95% intervals, on 100 simulated fields", header, coverage())
    if "keys" in chosen:
        header = ["Field", "Largest SD, %", "Largest range, %", "NaN"]
        print_table("An HMRF's standard errors, over 50 keys", header, over_keys())
    if "lattice" in chosen:
        print_table(
            "A ball's voxels, seconds", ["Grid", "Hilbert order", "With chains and neighbours"], lattices()
        )


if __name__ == "__main__":
    main()
