"""What every method does. Training, prediction, the model file and the commands know nothing else of one."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from jaxsct.core.findings import Finding
from jaxsct.sct import options
from jaxsct.sct.prediction.estimator import Estimator
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet


class Method(Estimator):
    """A way to estimate CT from MR. The class is the method, and an instance holds its fitted parameters.

    A method that predicts each voxel from its local features defines `name`, `train` and `regress`.
    Any other also defines `inputs`, `sample` and `distributions`.
    """

    Options: ClassVar[type[options.Options]] = options.VoxelOptions
    """The dataclass of its options. Its functions are given one of these as their `settings`."""
    brief: ClassVar[Mapping[str, Any]] = {"voxels": 2**18}
    """Options for a quick, rough fit."""
    parts: ClassVar[tuple[type, ...]] = ()
    """The classes of its fields that a model file must rebuild, besides those of mixtures and boosting."""
    tolerates: ClassVar[Mapping[str, float]] = {}
    """By the name of the guard's check, the values that are not flagged however clean the cohort was."""
    aligns_itself: ClassVar[bool] = False
    """Whether `train` calls `cohort.aligned`. If not, it is given CTs that were aligned to a brief fit."""
    adapts: ClassVar[bool] = False
    """Whether `train` heeds `cohort.start`."""

    @property
    def knows_open_air(self) -> bool:
        """Whether it has learned the air around the body and in its gaps, so that no rule need mend that."""
        return False

    def doubts(self, scan: Scan) -> tuple[Finding, ...]:
        """The flags of a scan that is unlike those that it learned from, besides those of the guard."""
        return ()

    @classmethod
    def beginning(cls, settings: Any) -> Any:
        """What `cohort.start` is, unless the user gives a start. It is found before any patient is read."""

    @classmethod
    def sample(cls, pair: Pair, settings: Any) -> Sample:
        """What training keeps of one patient. By default an equal share of `settings.voxels`, at random."""
        region = pair.draw(pair.share(settings), settings.seed)
        return Sample.of(pair, cls.inputs(pair.scan, region, settings))

    @classmethod
    @abc.abstractmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        """The fitted method, and the calibration of its intervals that `cohort.calibrate` gives."""
