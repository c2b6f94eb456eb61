"""When a fit of the network aligns its CTs and calibrates, and how fast it learns at each step."""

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


class Schedule(NamedTuple):
    steps: int
    aligning: tuple[int, ...]
    calibrating: int
    """The held-out patients join the training after this step."""
    peak_rate: float
    """A short fit does best with larger steps."""

    @classmethod
    def of(cls, steps: int | None, patients: int, *, align: bool, adapting: bool) -> Self:
        # Longer training on few patients only learns those patients.
        steps = steps or min(_STEPS_A_PATIENT * (patients + (not adapting)), _MOST_STEPS)
        *aligning, calibrating = (
            int(share * steps) // CHUNK * CHUNK for share in (*_ALIGN_AT, _CALIBRATE_AT)
        )
        # A model that is adapted can guide from the start, before it has learned any misalignment.
        aligning = {0, aligning[-1]} if adapting else {at for at in aligning if at >= _LEAST_PILOT_STEPS}
        peak_rate = _ADAPTING_RATE if adapting else np.clip((_MOST_STEPS / steps) ** (1 / 3), 0.5, 3)
        return cls(steps, tuple(sorted(aligning)) * align, calibrating or steps, float(peak_rate))

    def rate(self, step: int) -> float:
        """It dips before the network is consulted, so that the noise of fast learning has died down."""
        brief = self.steps / 30
        dips = ((at - step) / brief for at in (*self.aligning, self.calibrating) if at > step)
        return self.peak_rate * min(1, (step + 1) / brief, (1 - step / self.steps) / _FADING, *dips)
