"""`gmm`: one Gaussian mixture of the CT and the local features."""

from collections.abc import Callable
from typing import ClassVar, Self

from jaxsct.mixtures import Mixture, Predictive, gmm
from jaxsct.sct.features.inputs import Rows
from jaxsct.sct.methods.base import Method
from jaxsct.sct.methods.em import MixtureFitter
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.training_set import TrainingSet


class GMM(Method):
    mixture: Mixture

    name = "gmm"
    start: ClassVar[Callable[..., Mixture]] = gmm

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        fitter = MixtureFitter(cohort)
        fitted = cls(fitter.fit("Fitting", cls.start, cohort.settings.classes, fitter.keys[0]))
        # A mixture has too few parameters to learn a patient, so the training patients can calibrate it.
        return fitted, cohort.calibrate(fitted)

    def regress(self, features: Rows) -> Predictive:
        return self.mixture.regress(features)
