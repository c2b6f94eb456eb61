import subprocess
import sys

SESSION = """
import sys
from pathlib import Path
from jaxsct.cli.main import main

Path("table.csv").write_text("HU,RED\\n-1000,0\\n0,1\\n3000,2.6\\n")
ct = "cohort/simulated-001/ct.nii.gz"
for line in [
    "simulate cohort --out cohort --size 16 --patients 1",
    f"export dicom {ct} --out series",
    f"export attenuation {ct} --kvp 120 --out mu.nii",
    f"export density {ct} --calibration table.csv --out red.nii",
    f"evaluate {ct} cohort --out scores",
    "prepare cohort --out prepared",
]:
    assert main(line.split()) == 0, line
    assert "jax" not in sys.modules, line
    assert "matplotlib.figure" not in sys.modules or line.startswith(("evaluate", "prepare")), line
"""


def test_commands_on_files_load_neither_jax_nor_figures_that_they_do_not_draw(tmp_path):
    run = subprocess.run([sys.executable, "-c", SESSION], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
