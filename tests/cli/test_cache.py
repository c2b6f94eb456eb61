import os
import subprocess
import sys

import numpy as np


def test_a_damaged_compilation_cache_heals_in_silence(tmp_path):
    def draw():
        command = [
            sys.executable,
            "-m",
            "jaxsct",
            "simulate",
            "process",
            "--out",
            tmp_path / "a.npy",
        ]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (0, "")
        return {path: path.stat().st_size for path in tmp_path.glob("jaxsct/*-cache")}

    environment = {key: value for key, value in os.environ.items() if "JAX_" not in key}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    sizes = draw()
    assert sizes
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    healed = draw()
    np.testing.assert_allclose([healed[path] for path in sizes], list(sizes.values()), rtol=0.1)
