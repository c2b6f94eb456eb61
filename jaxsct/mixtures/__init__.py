"""Mixtures of an emission and a label prior, their fitting by EM, and the regression of CT on MR."""

from jaxsct.mixtures.chains.forward_backward import Posterior, forward_backward, sample_path, viterbi
from jaxsct.mixtures.em import em_step, fit
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.emissions.gaussian import Gaussian
from jaxsct.mixtures.emissions.linear_gaussian import LinearGaussian
from jaxsct.mixtures.emissions.skew_normal import SkewNormal
from jaxsct.mixtures.fisher import fisher_information, standard_errors
from jaxsct.mixtures.gated import GatedMixture, fit_gated
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.predictive import Predictive
from jaxsct.mixtures.priors.base import LabelPrior
from jaxsct.mixtures.priors.gated import Gated, ResidualGate
from jaxsct.mixtures.priors.independent import Independent
from jaxsct.mixtures.priors.markov import Markov
from jaxsct.mixtures.priors.potts import Potts
from jaxsct.mixtures.shards import fit_shards
from jaxsct.mixtures.start import fit_best, gmm, hmm, hmrf, sgmm
from jaxsct.mixtures.voxels import Voxels

__all__ = [
    "Density",
    "Emission",
    "Gated",
    "GatedMixture",
    "Gaussian",
    "Independent",
    "LabelPrior",
    "LinearGaussian",
    "Markov",
    "Mixture",
    "Posterior",
    "Potts",
    "Predictive",
    "ResidualGate",
    "SkewNormal",
    "Voxels",
    "em_step",
    "fisher_information",
    "fit",
    "fit_best",
    "fit_gated",
    "fit_shards",
    "forward_backward",
    "gmm",
    "hmm",
    "hmrf",
    "sample_path",
    "sgmm",
    "standard_errors",
    "viterbi",
]
