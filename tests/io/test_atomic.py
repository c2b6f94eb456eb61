import signal
import subprocess
import sys

import numpy as np
import pytest

from jaxsct.io import read_volume
from jaxsct.io.atomic import atomic_path

WRITER = """
import resource, signal, sys
import numpy as np
from jaxsct.io import Volume, write_ct_series, write_volume

noise = np.random.default_rng(0).integers(-1000, 1000, (64, 64, 4)).astype(np.int16)
writer = write_volume if "." in sys.argv[1] else write_ct_series
if sys.argv[2] == "die":  # the kernel kills the process in the middle of the write that passes 4 kB
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
writer(sys.argv[1], Volume(noise, np.diag([-1.0, -1, 1, 1])))
"""


@pytest.mark.parametrize("name", ["volume.nii.gz", "series"])
def test_a_killed_writer_leaves_no_final_file_and_the_next_one_finishes(tmp_path, name):
    def run(fate):
        return subprocess.run(
            [sys.executable, "-c", WRITER, name, fate], cwd=tmp_path, capture_output=True
        ).returncode

    assert run("die") == -signal.SIGXFSZ
    (left,) = tmp_path.iterdir()
    assert left.name.startswith(".partial-")
    assert run("live") == 0
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".jaxsct"] == [name]
    expected = np.random.default_rng(0).integers(-1000, 1000, (64, 64, 4))
    np.testing.assert_array_equal(read_volume(tmp_path / name).data, expected)


def test_a_failure_keeps_the_old_file_and_another_file_s_work(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / ".partial-1-b-a").write_text("another file's")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a") as partial:
        partial.write_text("new")
        raise KeyboardInterrupt
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["another file's", "old"]
