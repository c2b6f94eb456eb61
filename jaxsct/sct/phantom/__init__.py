"""Simulated heads with four ultrashort-echo (UTE) MR channels and a CT, for the demo and the tests."""

from jaxsct.sct.phantom.simulation import FIELD_OF_VIEW_MM as FIELD_OF_VIEW_MM
from jaxsct.sct.phantom.simulation import patient_name as patient_name
from jaxsct.sct.phantom.simulation import simulate_cohort as simulate_cohort
from jaxsct.sct.phantom.simulation import simulate_patient as simulate_patient
from jaxsct.sct.phantom.tissues import REPETITION_MS as REPETITION_MS
from jaxsct.sct.phantom.tissues import SEQUENCES as SEQUENCES
