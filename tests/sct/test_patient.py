import jax
import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.sct.patient import Patient, stack_patients
from tests.io.scanner import OBLIQUE, small_patient


def patient(shape, channels=("mr_1", "mr_2")):
    mr, ct, mask = small_patient(shape)
    return Patient(mr, OBLIQUE, channels, ct, mask == 1, str(shape))


def test_patients_of_different_sizes_stack_for_vmap():
    patients = [patient((9, 8, 7)), patient((6, 11, 5))]
    sums, spacing = jax.vmap(lambda each: ((each.ct * each.mask).sum(), each.spacing))(
        stack_patients(patients)
    )
    np.testing.assert_array_equal(sums, [each.ct[each.mask].sum() for each in patients])
    np.testing.assert_allclose(spacing, [[1.5, 2, 3]] * 2, rtol=1e-6)


def test_one_patient_is_a_pytree_of_its_arrays():
    one = patient((6, 6, 6))
    doubled = jax.tree.map(lambda leaf: 2 * leaf, one)
    np.testing.assert_array_equal(doubled.ct, 2 * one.ct)
    assert (doubled.name, doubled.channels) == (one.name, one.channels)


def test_different_channels_do_not_stack():
    with pytest.raises(InputError, match="same channels"):
        stack_patients([patient((6, 6, 6)), patient((6, 6, 6), ("mr_2", "mr_1"))])
