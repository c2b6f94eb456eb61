"""An sCT from an MR that is itself in doubt, such as one from undersampled k-space."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from jaxsct.core.errors import InputError
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.prediction.intervals import TAIL
from jaxsct.sct.synthetic import SyntheticCT

_BISECTIONS = 14
_LEAST_SD_HU = 1e-3


def predict_from_draws(
    model: Model, patient: Patient, draws: Iterable[Float[np.ndarray, "x y z channels"]], *, warn: bool = True
) -> SyntheticCT:
    """The sCT whose SD and interval allow for the doubt in the MR, given some of its posterior `draws`.

    Each draw is shaped as `patient.mr`, which holds the best estimate and gives the flags. The result is the
    mixture of the draws' predictions. A complex draw counts by its magnitude.
    """
    maps = []
    for draw in draws:
        if np.shape(draw) != patient.mr.shape:
            raise InputError(f"a draw has the shape {np.shape(draw)}, but the MR has {patient.mr.shape}")
        each = model.predict(replace(patient, mr=np.abs(draw) if np.iscomplexobj(draw) else draw), warn=False)
        maps.append((each.estimate, each.sd, each.lower, each.upper))
    if len(maps) < 2:
        raise InputError(f"the doubt in an MR needs at least two draws, not {len(maps)}")
    means, sds, lowers, uppers = np.stack(maps, axis=1)
    mean = means.mean(axis=0)
    return replace(
        model.predict(patient, warn=warn),
        estimate=mean,
        sd=np.sqrt(np.mean(sds**2, axis=0) + means.var(axis=0)),
        lower=np.minimum(-_upper_bound(-means, -uppers, -lowers), mean),
        upper=np.maximum(_upper_bound(means, lowers, uppers), mean),
    )


def _upper_bound(means: np.ndarray, lowers: np.ndarray, uppers: np.ndarray) -> np.ndarray:
    """Each draw is two half-normals through its own bounds, so that the model's calibration is kept."""
    below, above = (np.maximum(abs(bound - means) / -ndtri(TAIL), _LEAST_SD_HU) for bound in (lowers, uppers))
    low, high = uppers.min(axis=0), uppers.max(axis=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        short = ndtr((means - middle) / np.where(middle > means, above, below)).mean(axis=0) > TAIL
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high
