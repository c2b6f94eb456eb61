import numpy as np

from jaxsct.io import write_prediction
from jaxsct.sct.synthetic import SyntheticCT
from tests.io.scanner import AXIAL, save_patient, save_series, small_patient


def prepare(folder):
    mr, ct, _ = small_patient()
    save_series(folder / "raw/anna/mr", mr)
    save_series(folder / "raw/anna/pet", mr[::2, ::2, :, 0], AXIAL @ np.diag([2, 2, 1, 1]), "PT")
    save_patient(folder / "cohort/anna")
    write_prediction(folder / "predictions", SyntheticCT("anna", AXIAL, ct), kvp=120)
    (folder / "scanner.csv").write_text("HU,RED\n-1000,0.001\n0,1\n1250,1.695\n3071,2.75\n")
