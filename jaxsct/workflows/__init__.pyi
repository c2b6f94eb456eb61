from .demo import run_demo as run_demo
from .export import export_attenuation as export_attenuation
from .export import export_density as export_density
from .export import export_dicom as export_dicom
from .export import export_radiograph as export_radiograph
from .predict import predict_cohort as predict_cohort
from .prepare import prepare_cohort as prepare_cohort
from .simulate_cohort import write_simulated_cohort as write_simulated_cohort
