import subprocess
import sys

import numpy as np
import pytest

from jaxsct import inverse as inv

SERIES = """
import sys
import numpy as np
from jaxsct import inverse as inv

frames, used = np.load(sys.argv[1]), set()

def problem(index):
    built = inv.mri_problem(frames[index, None])
    used.update(built.data.devices())
    return built

np.save(sys.argv[1], [each.image for each in inv.restore_series(problem, len(frames), 4, inv.Solver(), 0.01)])
print(len(used))
"""


@pytest.mark.long
def test_a_series_is_spread_over_the_devices_and_keeps_its_order(tmp_path, two_devices):
    images = np.stack([np.roll(inv.shepp_logan(16), shift, 0) for shift in range(5)])
    frames = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, (1, 2))), (1, 2)) * inv.radial_mask(
        (16, 16), 9
    )
    np.save(path := tmp_path / "frames.npy", frames)
    with subprocess.Popen(
        [sys.executable, "-c", SERIES, path], env=two_devices, stdout=subprocess.PIPE
    ) as other:
        alone = [inv.restore(inv.mri_problem(frame[None]), weight=0.01).image for frame in frames]
        assert other.communicate()[0].split() == [b"2"]
    np.testing.assert_allclose(np.load(path), alone, atol=1e-5 * np.abs(alone).max())
