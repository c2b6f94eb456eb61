"""Simulated heads with four ultrashort-echo (UTE) MR channels and a CT, for the demo and the tests."""

from jaxsct.sct.phantom.simulation import FIELD_OF_VIEW_MM, patient_name, simulate_cohort, simulate_patient
from jaxsct.sct.phantom.tissues import REPETITION_MS, SEQUENCES

__all__ = [
    "FIELD_OF_VIEW_MM",
    "REPETITION_MS",
    "SEQUENCES",
    "patient_name",
    "simulate_cohort",
    "simulate_patient",
]
