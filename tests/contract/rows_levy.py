import jax
import numpy as np

from jaxsct import inverse, levy
from tests.contract.harness import Table, tight

ROWS = Table()
EXEMPT = {
    "bases and results, which the rows of their subclasses and estimators cover": (
        "levy.Law levy.Noise levy.Whitening levy.Estimate levy.FittedProcess levy.Candidate levy.FittedSpline"
    ),
    "it sorts its fits on the host": "levy.rank_noises",
    "it adds and removes knots on the host, so their number depends on the samples": "levy.fit_spline",
}


def names(words):
    return [f"levy.{word}" for word in words.split()]


def signal(rng, _):
    return np.cumsum(rng.normal(size=12)), rng.uniform(0.5, 1, 2)


@ROWS.row(
    signal,
    *names("Gaussian Laplace Student Cauchy SymmetricStable CompoundPoisson Uniform Discrete Sum"),
    *names("LevyKhintchine log_likelihood"),
    step=1e-4,
    slack=10,
)
def noises(x, numbers):
    a, b = numbers
    closed = (
        levy.Gaussian(a),
        levy.Laplace(a),
        levy.Student(3 * b, a),
        levy.Cauchy(a),
        levy.SymmetricStable(2 * b, a),
    )
    impulses = (levy.CompoundPoisson(a, each) for each in (levy.Uniform(-a, b), levy.Discrete(numbers)))
    total = levy.Sum(levy.LevyKhintchine(lambda size: b * np.exp(-(size**2)), sd=a), *impulses)
    return [each.log_pdf(x) for each in closed], total.exponent(x), levy.log_likelihood(closed[0], x)


@ROWS.row(
    signal,
    *names("Derivative Differential MixedDerivative FractionalLaplacian Increments Spline operator_wavelet"),
    *names("k_term_error"),
)
def operators(x, numbers):
    lines = levy.Derivative(0.8), levy.Differential(-0.5, 0)
    planes = levy.MixedDerivative(), levy.FractionalLaplacian(1.5)
    return (
        [each.inverse(x) for each in lines] + [each.inverse(x.reshape(3, 4)) for each in planes],
        levy.Increments(lines[1]).adjoint(x),
        levy.Spline(lines[1], numbers, numbers)(x),
        levy.operator_wavelet(levy.Derivative(), 12, 2).wavelet * x,
        levy.k_term_error(x, inverse.Dct()),
    )


@ROWS.row(
    signal,
    *names("Process brownian_motion levy_flight FractionalBrownianMotion fractional_motion"),
    *names("increment_law wavelet_law dct_law coefficient_law"),
)
def distributions(weights, numbers):
    flight, fractional = (
        levy.levy_flight(2 * numbers[1], numbers[0]),
        levy.FractionalBrownianMotion(0.3, numbers[0]),
    )
    brownian = levy.brownian_motion(numbers[0])
    every = (
        flight.law(weights),
        fractional.law(weights),
        levy.dct_law(flight, 12, 1),
        levy.increment_law(brownian),
    )
    every += levy.wavelet_law(brownian, 1), levy.fractional_motion(0.7, brownian.noise).law(weights)
    return [each.exponent(1.0) for each in every]


@ROWS.row(
    lambda rng, _: (rng.uniform(0.5, 1, 2), jax.random.key(rng.integers(99))),
    *names("compound_poisson_process mondrian_process self_similar_field"),
    differentiable=False,
    random=True,
)
def draws(numbers, key):
    """The number of impulses jumps with the rate."""
    images = levy.mondrian_process(numbers[0]), levy.self_similar_field(0.7, noise=levy.Gaussian(numbers[1]))
    return levy.compound_poisson_process(numbers[0]).sample(key, 16), [
        each.sample(key, (4, 4)) for each in images
    ]


@ROWS.row(signal, *names("lmmse mmse"), step=1e-3, slack=100)
def smoothers(y, numbers):
    noise, observed = levy.Gaussian(numbers[0]), np.arange(12) != 5
    estimate = levy.mmse(noise, y, numbers[1], points=32)
    return levy.lmmse(noise, y, numbers[1], observed=observed), estimate.mean, estimate.log_likelihood


@ROWS.row(signal, *names("lmmse mmse"), step=1e-3, slack=300)
def filters(y, numbers):
    process = levy.Process(levy.Gaussian(numbers[0]), levy.Differential(0, -0.5))
    options = {"observed": np.arange(12) != 5, "forward": [0.2, 0.7, 0.1]}
    return levy.lmmse(process, y, numbers[1], **options), levy.mmse(process, y, numbers[1], **options)


@ROWS.row(signal, *names("BSplines Aperture"))
def splines(coefficients, x):
    basis = levy.BSplines(levy.Derivative(3), 0, 1.9, 0.2)
    sampling = basis.sampling(x, levy.Aperture(0.3, [1, 2]))
    return basis.evaluate(coefficients, x), sampling.gram(coefficients)


@ROWS.row(signal, *names("map_estimate NoisePotential"), step=1e-4, slack=10)
def most_probable(y, numbers):
    return levy.map_estimate(levy.Laplace(numbers[0]), y, numbers[1], **tight(y)).value


@ROWS.row(signal, *names("fit_noise"), step=1e-3, slack=30)
def fits(increments, numbers):
    return levy.fit_noise(levy.Cauchy(numbers[0]), increments, tol=1e-7).value.scale


@ROWS.row(
    lambda rng, _: (np.cumsum(rng.normal(size=60)) + 1.5 * rng.normal(size=60),),
    *names("fit_process"),
    step=1e-3,
    slack=100,
)
def learning(y):
    fit = levy.fit_process(levy.Gaussian(), y, points=32, tol=1e-7).value
    return fit.noise.sd, fit.noise_sd
