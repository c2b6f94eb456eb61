"""Linear, MAP and MMSE estimates of a process from noisy samples."""

from jaxsct.inverse.solvers.langevin import PosteriorImage as PosteriorImage
from jaxsct.inverse.solvers.langevin import sample_posterior as sample_posterior
