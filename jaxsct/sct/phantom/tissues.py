"""The phantom's tissues, and the signal that each gives in its MR sequences."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsct.sct.patient import AIR_HU

REPETITION_MS = 6.0
SEQUENCES = {
    "mr_flip10_echo1": (10.0, 0.07),
    "mr_flip10_echo2": (10.0, 3.76),
    "mr_flip30_echo1": (30.0, 0.07),
    "mr_flip30_echo2": (30.0, 3.76),
}
"""Each channel's flip angle in degrees and echo time in ms."""


class Tissue(NamedTuple):
    proton_density: float
    t1_ms: float
    t2_star_ms: float
    hu: float


TISSUES = {
    # Air has no protons, but a radial readout smears some signal into a cavity, and it dephases fast there.
    "air": Tissue(0.07, 600, 1.0, AIR_HU),
    "bone": Tissue(0.10, 350, 0.45, 1350),
    "marrow": Tissue(0.45, 400, 4.0, 450),
    "csf": Tissue(1.0, 4000, 300, 8),
    "grey matter": Tissue(0.82, 1100, 70, 40),
    "white matter": Tissue(0.70, 650, 60, 28),
    "muscle": Tissue(0.72, 1000, 28, 50),
    "fat": Tissue(0.90, 290, 12, -100),
    "skin": Tissue(0.62, 800, 10, 70),
}
"""Round values, plausible at 1.5 T. `marrow` is spongy bone with the marrow in it."""


def spoiled_gradient_echo(tissue: Tissue, flip_degrees: float, echo_ms: float) -> float:
    """The steady-state signal ρ sin α (1 - E) / (1 - E cos α) exp(-TE / T2*), with E = exp(-TR / T1)."""
    flip, remaining = np.radians(flip_degrees), np.exp(-REPETITION_MS / tissue.t1_ms)
    steady = np.sin(flip) * (1 - remaining) / (1 - remaining * np.cos(flip))
    return float(tissue.proton_density * steady * np.exp(-echo_ms / tissue.t2_star_ms))


def draw_tissues(rng: np.random.Generator) -> dict[str, Float[np.ndarray, " values"]]:
    """One patient's tissues: each constant differs by a few percent, and the scant signals by more."""
    values = {}
    for name, typical in TISSUES.items():
        spread = [0.15 if name in ("air", "bone") else 0.02, 0.04, 0.06, 0 if name == "air" else 0.06]
        tissue = Tissue(*(np.array(typical) * rng.lognormal(0, spread)))
        signals = [spoiled_gradient_echo(tissue, *sequence) for sequence in SEQUENCES.values()]
        values[name] = np.array([*signals, tissue.hu - AIR_HU], np.float32)
    return values
