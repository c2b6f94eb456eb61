"""Linear, MAP and MMSE estimates of a process from noisy samples."""

# The sampler of images is a solver of `inverse`, and is offered beside the estimators too.
from jaxsct.inverse.solvers.langevin import PosteriorImage as PosteriorImage
from jaxsct.inverse.solvers.langevin import sample_posterior as sample_posterior
