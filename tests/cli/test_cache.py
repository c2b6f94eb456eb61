import os
import subprocess
import sys

import numpy as np

from tests.io.scanner import save_nifti, small_patient


def test_a_damaged_compilation_cache_heals_in_silence(tmp_path):
    def draw():
        command = [sys.executable, "-m", "jaxsct", "export", "drr", ct, "--out", tmp_path / "drr.nii"]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (0, "")
        return {path: path.stat().st_size for path in tmp_path.glob("jaxsct/*-cache")}

    ct = save_nifti(tmp_path / "ct.nii", small_patient()[1])
    environment = {key: value for key, value in os.environ.items() if "JAX_" not in key}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    sizes = draw()
    assert sizes
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    healed = draw()
    np.testing.assert_allclose([healed[path] for path in sizes], list(sizes.values()), rtol=0.1)
