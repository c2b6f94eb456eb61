import numpy as np
import pydicom
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct.io import Volume, write_ct_series

CT = Volume(np.zeros((2, 2, 2), np.float32), np.eye(4))


@settings(max_examples=8)
@given(st.text("aZ9_-é", min_size=55, max_size=80))
def test_names_that_differ_only_at_the_end_are_two_patients(tmp_path_factory, start):
    def exported(name):
        write_ct_series(folder := tmp_path_factory.mktemp("series"), CT, name=name, position="HFS")
        return pydicom.dcmread(next(folder.glob("*.dcm"))).PatientID

    one, other, again = (exported(start + end) for end in "121")
    assert one == again != other and len(one) <= 64
    assert one == start + "1" if len(start) < 64 else one.startswith(start[:50])
