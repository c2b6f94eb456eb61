import jax
import jax.numpy as jnp
import numpy as np

from jaxsct import inverse as inv
from tests.contract.harness import Table, tight

ROWS = Table()
EXEMPT = {
    "bases and results, which the rows of their subclasses and solvers cover": (
        "inverse.Operator inverse.Potential inverse.Pointwise inverse.AdmmResult inverse.AdmmState "
        "inverse.Recovery inverse.PosteriorImage inverse.Problem inverse.ErrorBars"
    ),
    "they choose shapes and weights on the host, and return NumPy arrays or numbers": (
        "inverse.Prior inverse.Solver inverse.restore inverse.restore_series "
        "inverse.choose_weight inverse.residual_noise_sd inverse.error_bars inverse.fit_patches"
    ),
}


def names(words):
    return [f"inverse.{word}" for word in words.split()]


def waves(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@ROWS.row(
    lambda rng, _: (rng.normal(size=(3, 4)), waves(rng, 2, 3, 4), rng.uniform(0.5, 1, (2, 2))),
    *names("Identity Mask Coils MapSets Real Fourier Dct Convolution Stack Wavelet signal_to_error"),
    *names("Gradient Laplacian FractionalLaplacian"),
)
def operators(x, maps, kernel):
    scan = inv.Mask(kernel[0, 0]) @ inv.Fourier(2) @ inv.Coils(maps) @ inv.Real()
    filters = (
        inv.Convolution(kernel, x.shape),
        inv.Gradient(),
        inv.Laplacian(),
        inv.FractionalLaplacian(kernel[0, 1]),
    )
    every = inv.Stack(scan, inv.Identity(), inv.Dct(), inv.Wavelet("haar", 1), *filters)
    back = every.adjoint(every(x))
    return back, inv.MapSets(maps[None])(x[None]), inv.signal_to_error(x, back)


@ROWS.row(lambda rng, _: (rng.normal(size=(32769, 3)), rng.normal(size=(3, 3))), *names("Matrix Term"))
def long_sums(vectors, matrix):
    """At this length, jaxlib 0.10.2 gets a product wrong if it is fused with its sum."""
    return jax.vmap(inv.Term(inv.Matrix(matrix), inv.Gaussian(2.0)).value)(vectors)


@ROWS.row(lambda rng, _: (rng.uniform(-2, 2, (1, 7, 1)), waves(rng, 1, 4)), *names("Nufft NufftSeries"))
def nufft(trajectories, x):
    operator = inv.NufftSeries(trajectories, (4,), accuracy=1e-8)
    return operator(x), operator.gram(x)


@ROWS.row(lambda rng, _: (rng.normal(size=(2, 3, 4)),), *names("Radon"))
def tomography(x):
    operator = inv.Radon((3, 4), [0.3, 1.2, 2.5])
    return operator(x), operator.gram(x), operator.filtered_back_projection(operator(x))


@ROWS.row(lambda rng, _: (rng.uniform(-2, 2, (7, 1)),), *names("density_compensation"), slack=300, step=3e-3)
def density(trajectory):
    return inv.density_compensation(trajectory, (4,))


@ROWS.row(
    lambda rng, _: (rng.normal(size=(2, 4)), rng.uniform(0.2, 0.4, 3)),
    *names("Gaussian Laplace Student Cauchy Lp SpikeSlab Custom NonNegative Ball Poisson LocallyLowRank"),
    step=1e-4,
    slack=10,
)
def potentials(v, numbers):
    weight, shape, step = numbers
    every = [inv.Gaussian(weight), inv.Laplace(weight, isotropic=True), inv.Custom(weight, jnp.log1p)]
    every += [family(weight, shape) for family in (inv.Student, inv.Cauchy, inv.Lp, inv.SpikeSlab, inv.Ball)]
    every += [inv.NonNegative(), inv.Poisson(v**2, weight), inv.LocallyLowRank(weight, 4, ndim=1)]
    return [(each.prox(v, step), each.value(v)) for each in every]


@ROWS.row(
    lambda rng, _: (rng.normal(size=5), rng.uniform(1, 2, 2)), *names("Patches log_posterior"), slack=10
)
def patches(v, spreads):
    potential = inv.Patches(
        spreads[0], v[:2] ** 0 / 2, v[:4].reshape(2, 2), spreads[:, None, None] * jnp.eye(2)
    )
    return potential.prox(v, 0.3), inv.log_posterior(
        inv.Identity(), v, inv.Term(inv.Identity(), potential), 0.5
    )(v / 2)


def regression(rng, _):
    matrix = rng.normal(size=(9, 4))
    return matrix, matrix @ [2, 0, 0, -1] + 0.2 * rng.normal(size=9), np.array(rng.uniform(1, 2))


SOLVER = {"step": 1e-4, "slack": 3}


@ROWS.row(regression, *names("admm tikhonov"), **SOLVER)
def splitting(matrix, y, weight):
    lasso = inv.admm(inv.Matrix(matrix), y, inv.Term(inv.Identity(), inv.Laplace(weight)), **tight(y))
    return lasso.value, inv.tikhonov(inv.Matrix(matrix), y, weight, **tight(y)).value


@ROWS.row(regression, *names("admm Custom"), **SOLVER)
def unrolled(matrix, y, weight):
    term = inv.Term(inv.Gradient(), inv.Custom(0.5, lambda m: jnp.hypot(m, weight), is_convex=True))
    return inv.admm(inv.Matrix(matrix), y, term, start=y[:4], max_steps=3, tol=0).value


@ROWS.row(regression, *names("fista"), **SOLVER)
def proximal_gradient(matrix, y, weight):
    return inv.fista(inv.Matrix(matrix), y, inv.Term(inv.Gradient(), inv.Laplace(weight)), **tight(y)).value


@ROWS.row(regression, *names("ista fwista"), **SOLVER)
def other_step_sizes(matrix, y, weight):
    term = inv.Term(inv.Wavelet("haar", 1), inv.Laplace(weight))
    return [solve(inv.Matrix(matrix), y, term, **tight(y)).value for solve in (inv.ista, inv.fwista)]


@ROWS.row(regression, *names("irls irwl1 wiener"), **SOLVER)
def reweighting(matrix, y, weight):
    term = inv.Term(inv.Identity(), inv.Laplace(weight / 10))
    found = [solve(inv.Identity(), y, term, **tight(y)).value for solve in (inv.irls, inv.irwl1)]
    return found, inv.wiener(inv.Identity(), y, weight, 1 + matrix[:, 0] ** 2).value


@ROWS.row(regression, *names("aadmm thesis_gamma"), **SOLVER)
def spike_and_slab(matrix, y, weight):
    fit = inv.aadmm(matrix, y + 5, kappa=weight / 5, restarts=0)
    return fit.value, fit.intercept, fit.sigma, fit.objective, inv.thesis_gamma(fit.sigma, weight, fit.kappa)


@ROWS.row(
    lambda rng, _: (*regression(rng, _), jax.random.key(rng.integers(99))),
    *names("icr inclusion_probabilities spike_slab_posterior SpikeSlabPosterior sample_posterior"),
    differentiable=False,
    random=True,
    slack=10,
)
def sampling(matrix, y, weight, key):
    """A chain's draws have no derivative. That of `icr` is the one of `aadmm`."""
    fit = inv.icr(matrix, y, sigma=0.2, lam=weight / 20, kappa=0.4)
    term = inv.Term(inv.Identity(), inv.Laplace(weight))
    image = inv.sample_posterior(inv.Identity(), y, term, 0.2, start=y, key=key, samples=10)
    return (
        fit.value,
        inv.spike_slab_posterior(matrix, y, fit, key=key, steps=10, draws=2),
        image.mean,
        image.sd,
    )


@ROWS.row(lambda rng, _: (waves(rng, 2, 1) * waves(rng, 1, 8),), *names("espirit"), differentiable=False)
def coil_maps(calibration):
    """A threshold chooses the kernels, and an eigenvector's phase is arbitrary."""
    return inv.espirit(calibration, (8,), kernel_size=2)
