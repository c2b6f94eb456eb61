import jax
import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.sct.physics.attenuation import attenuation_511, electron_density


@pytest.mark.parametrize(("kvp", "bone"), [(80, 0.1354), (120, 0.1491), (140, 0.1536), (90, 0.1392)])
def test_carney_s_values(kvp, bone):
    mu = attenuation_511(np.array([-1024.0, -1000, 0, 1000]), kvp)
    np.testing.assert_allclose(mu, [0, 0, 0.096, bone], atol=1e-6)


def test_the_two_lines_meet_at_every_voltage():
    hu = np.arange(0.0, 100)
    for kvp in range(80, 141, 5):
        assert np.abs(np.diff(attenuation_511(hu, kvp))).max() < 3e-4


def test_other_voltages_are_refused():
    with pytest.raises(InputError, match="80 to 140 kVp, not at 70"):
        attenuation_511(0.0, 70)


def test_density_follows_the_table_and_can_be_differentiated():
    table = np.array([[-1000, 0], [0, 1], [1000, 1.5]])
    np.testing.assert_allclose(
        electron_density(np.array([-1024, -500, 500, 3000]), table), [0, 0.5, 1.25, 1.5]
    )
    steps = np.array([[-1000, 0], [-1000, 0], [0, 1], [0, 1.02], [50, 1.05], [900, 1.5], [900, 1.52]])
    hu = np.linspace(-1100, 1000, 43)
    for rows in steps, steps[[0, -1]]:
        np.testing.assert_allclose(electron_density(hu, rows), np.interp(hu, *rows.T), atol=1e-6)
    assert jax.grad(electron_density)(500.0, table) == pytest.approx(5e-4)
