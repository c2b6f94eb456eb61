"""`hmrf`: a mixture whose classes form a Potts field."""

import dataclasses
import functools
from typing import Literal

from jaxsct.mixtures import hmrf
from jaxsct.sct.methods.hmm import HMM, LatticeOptions

_STRONGEST_DEPENDENCE = 4.5
"""Left free, a field of real voxels freezes into regions that the sampler cannot move without the CT."""
_SWEEPS = 2
"""The labels carry over from step to step, and the CT holds them nearly still, so more change nothing."""


@dataclasses.dataclass(frozen=True)
class FieldOptions(LatticeOptions):
    field_inference: Literal["gibbs", "mean-field"] = "gibbs"


class HMRF(HMM):
    name = "hmrf"
    Options = FieldOptions
    start = staticmethod(functools.partial(hmrf, strongest=_STRONGEST_DEPENDENCE, sweeps=_SWEEPS))

    @classmethod
    def draws_labels(cls, settings: FieldOptions) -> bool:
        return settings.field_inference == "gibbs"
