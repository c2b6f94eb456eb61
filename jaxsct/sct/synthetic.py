"""What a prediction gives for one patient."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxsct.core.findings import Finding
from jaxsct.sct.correlation import Correlation

if TYPE_CHECKING:
    from jaxsct.volumes.cuts import Cut

UNSURE_SD_HU = 200.0
"""Above this SD, the model cannot tell soft tissue from bone or air."""


@dataclass(frozen=True)
class Samples:
    """Volumes that are drawn or read one at a time, as they are iterated over."""

    count: int
    produce: Callable[[], Iterator[Float[np.ndarray, "x y z"]]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Float[np.ndarray, "x y z"]]:
        return self.produce()


@dataclass(frozen=True, eq=False)
class SyntheticCT:
    """A synthetic CT and its uncertainty, in HU on the MR's grid. Another tool's has only an estimate."""

    name: str
    affine: Float[np.ndarray, "4 4"]
    """From voxel indices to RAS coordinates in mm."""
    estimate: Float[np.ndarray, "x y z"]
    sd: Float[np.ndarray, "x y z"] | None = None
    lower: Float[np.ndarray, "x y z"] | None = None
    """With `upper`, the 90% predictive interval."""
    upper: Float[np.ndarray, "x y z"] | None = None
    probabilities: Float[np.ndarray, "x y z classes"] | None = None
    flags: tuple[Finding, ...] = ()
    """The ways in which the patient is unlike the training cohort, each as a sentence."""
    frame: str | None = None
    """The MR's `Volume.frame`, which keeps an export from going into another examination."""
    trained_on: bool = False
    """Whether the model was trained on this patient, so that their scores flatter it."""
    correlation: Correlation | None = None
    """Of its errors in space. With the SD, it gives the bands on a beam's range."""
    samples: Samples | Sequence[Float[np.ndarray, "x y z"]] = ()
    """Whole plausible CTs."""
    tissue_ml: Mapping[str, float] | None = None
    """The volumes of its body, its bone and the air in it, measured as those of the training CTs were."""
    cuts: "Sequence[Cut] | None" = None
    """Where the MR's field of view cuts the body, each with its `side`, `area_cm2` and `place`."""
