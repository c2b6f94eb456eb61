"""The rows of `sct`."""

import numpy as np

from jaxsct import sct
from tests.contract.harness import Table

ROWS = Table()
EXEMPT = {
    "abstract, or only names a method": "sct.Method sct.Settings",
    "they work on patients on the host": "sct.train sct.run_training sct.Training sct.Comparison",
    "it calls `Model.predict` on the host": "sct.predict_from_draws",
    "it needs training; sct/test_methods.py checks `jit`, `vmap`, `grad` and `jvp` of `apply`": "sct.Model",
}
CURVE = np.array([[-1000, 0.01], [-100, 0.93], [100, 1.07], [3000, 2.6]])


@ROWS.row(
    lambda rng, size: (rng.uniform(-990, 2900, 40), CURVE), "sct.attenuation_511", "sct.electron_density"
)
def physics(hu, curve):
    return sct.attenuation_511(hu, 120), sct.electron_density(hu, curve)
