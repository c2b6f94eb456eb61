import jax
import numpy as np
import pytest

from jaxsct import Gaussian


@pytest.fixture(scope="session")
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def gaussian():
    """Makes three overlapping classes of two channels, in the precision in force."""

    def make():
        covariances = [[[1.0, 0.5], [0.5, 1.0]], [[0.6, -0.2], [-0.2, 1.2]], [[1.5, 0.0], [0.0, 0.4]]]
        return Gaussian(np.array([[-3.0, 0.0], [0.0, 2.5], [3.0, -0.5]]), np.array(covariances))

    return make
