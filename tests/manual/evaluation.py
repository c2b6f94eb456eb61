from jaxsct.io import read_cohort, write_prediction
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.workflows.simulate_cohort import write_simulated_cohort


def prepare(folder):
    write_simulated_cohort(folder / "cohort", 1, size=16)
    (patient,) = read_cohort(folder / "cohort")
    write_prediction(folder / "predictions", SyntheticCT(patient.name, patient.affine, patient.ct + 10))
