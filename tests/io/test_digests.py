import itertools

import numpy as np

from jaxsct.io import Volume, read_volume
from jaxsct.io.digests import share_a_scan, textures
from jaxsct.sct.phantom import simulate_patient
from tests.io.scanner import AXIAL, turned


def check(scans):
    """All are given the same field of view, as one protocol would."""
    known = [textures(Volume(scan, AXIAL)) for scan in scans]
    assert not any(share_a_scan(*pair) for pair in itertools.combinations(known, 2))
    for scan, own in zip(scans, known, strict=True):
        bias = np.linspace(0.8, 1.2, scan.shape[1])[:, None]
        for twin in (
            (scan * 1e-3, AXIAL),
            (np.rint(scan * 7.3), AXIAL),
            (scan * bias, AXIAL),
            turned(scan, AXIAL),
        ):
            assert share_a_scan(own, textures(Volume(*twin)))


def test_a_scan_is_known_however_it_is_stored_and_told_from_others():
    check([simulate_patient(seed, size=24).mr[..., 0] for seed in range(6)])


def test_real_scans_too(data_dir):
    for cohort, box in ("heads", np.s_[:600, :224]), ("limbs", np.s_[:60, :60, :12]):
        check(
            [read_volume(path).data[box] for path in sorted(data_dir.glob(f"{cohort}/*/mr_t1.nii.gz"))[:12]]
        )
