import jax
import numpy as np
import pytest

from jaxsct.mixtures.priors.potts_sweeps import Field
from jaxsct.mixtures.probabilities import exp


def test_the_exponential_is_as_exact_as_its_argument():
    logs = np.linspace(-87, 88, 100_001, dtype=np.float32)
    error = np.abs(jax.jit(exp)(logs) / np.exp(logs.astype(float)) - 1)
    assert (error < 3e-7 + 6e-8 * np.abs(logs)).all()
    special = np.array([0, -88, -1e30, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(jax.jit(exp)(special), [1, 0, 0, 0, np.nan])
    assert jax.grad(jax.grad(exp))(-1.0) == pytest.approx(np.exp(-1))


@pytest.mark.parametrize("sides", [6, 26])
@pytest.mark.parametrize("classes", [1, 11, 127])
def test_neighbours_are_counted_for_any_number_of_classes(sides, classes):
    rng = np.random.default_rng(0)
    labels = np.arange(-1, classes, dtype=np.int8)
    alike = np.tile(np.arange(classes + 1), (sides, 1))
    neighbours = np.hstack([alike, rng.integers(classes + 1, size=(sides, 500))])
    counts = jax.jit(Field.counts)(Field(*np.zeros((2, classes))), labels, neighbours)
    np.testing.assert_array_equal(counts, (labels[neighbours] == np.arange(classes)[:, None, None]).sum(1))
