"""`hmrf`: a mixture whose classes form a Potts field."""

import functools

from jaxsct.mixtures import hmrf
from jaxsct.sct.methods.base import Method
from jaxsct.sct.methods.hmm import HMM
from jaxsct.sct.settings import Settings

_STRONGEST_DEPENDENCE = 4.5
"""Left free, a field of real voxels freezes into regions that the sampler cannot move without the CT."""
_SWEEPS = 2
"""The labels carry over from step to step, and the CT holds them nearly still, so more change nothing."""


class HMRF(HMM):
    name = "hmrf"
    options = (*Method.options, "neighbourhood", "field_inference")
    start = staticmethod(functools.partial(hmrf, strongest=_STRONGEST_DEPENDENCE, sweeps=_SWEEPS))

    @classmethod
    def draws_labels(cls, settings: Settings) -> bool:
        return settings.field_inference == "gibbs"
