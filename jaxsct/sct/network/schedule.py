"""When a fit of the network aligns its CTs and calibrates, and how fast it learns at each step."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

CHUNK = 20
"""The steps between two reports of progress. Each stage begins at a multiple of it."""
_STEPS_A_PATIENT, _MOST_STEPS = 300, 5400
_ALIGN_AT = 0.14, 0.34, 0.56
_LEAST_PILOT_STEPS = 200
"""A network that has trained for less is no guide to alignment."""
_CALIBRATE_AT = 0.8
_FADING = 0.6
"""Over this last share of the steps, the learning rate falls to 0."""
_ADAPTING_RATE = 0.4
_MOST_NETWORKS = 4
_SCORED_TIMES = 8


class Schedule(NamedTuple):
    networks: int
    steps: int
    """Of each network."""
    aligning: tuple[int, ...]
    calibrating: int
    """The held-out patients join the training after this step."""
    peak_rate: float
    """A short fit does best with larger steps."""

    @classmethod
    def of(
        cls, steps: int | None, planes: Sequence[int], *, align: bool, adapted: int = 0, effort: float = 1
    ) -> Self:
        """`planes` counts those of each patient, and `adapted` the networks of a model to start from."""
        patients = len(planes)
        usual = steps or min(_STEPS_A_PATIENT * (patients if adapted else 2 * patients + 2), _MOST_STEPS)
        # Longer training on few patients only learns those patients, so further networks get the work.
        enough = steps or max(_STEPS_A_PATIENT * (sum(planes) + 1), _MOST_STEPS) / 2
        networks = adapted or int(np.clip(round(effort * usual / enough), 1, _MOST_NETWORKS))
        steps, adapting = math.ceil(effort * usual / (1 if adapted else networks)), adapted > 0
        *aligning, calibrating = (
            int(share * steps) // CHUNK * CHUNK for share in (*_ALIGN_AT, _CALIBRATE_AT)
        )
        # A model that is adapted can guide from the start, before it has learned any misalignment.
        aligning = {0, aligning[-1]} if adapting else {at for at in aligning if at >= _LEAST_PILOT_STEPS}
        peak_rate = _ADAPTING_RATE if adapting else np.clip((_MOST_STEPS / steps) ** (1 / 3), 0.5, 3)
        return cls(networks, steps, tuple(sorted(aligning)) * align, calibrating or steps, float(peak_rate))

    @property
    def scoring(self) -> list[int]:
        """The steps after which the held-out patients are scored."""
        count = min(_SCORED_TIMES, self.calibrating // _LEAST_PILOT_STEPS)
        earlier = (self.calibrating * each // count // CHUNK * CHUNK for each in range(1, count))
        return [*earlier, self.calibrating]

    def rate(self, step: int) -> float:
        """It dips before the network is consulted, so that the noise of fast learning has died down."""
        brief = self.steps / 30
        dips = ((at - step) / brief for at in (*self.aligning, self.calibrating) if at > step)
        return self.peak_rate * min(1, (step + 1) / brief, (1 - step / self.steps) / _FADING, *dips)
