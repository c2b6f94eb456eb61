import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsct

HU = np.linspace(-1000, 3000, 5000)


@pytest.mark.parametrize("double", [False, True])
def test_right_derivatives_pass_in_any_units_and_a_wrong_one_is_named(double):
    def right(model, scale):
        return {"mean": jnp.tanh(model["hu"] * scale).mean(), "each": 1e9 * model["hu"] ** 2, "count": 3}

    def wrong(model, scale):
        return model["hu"] * (0.9 * scale + 0.1 * jax.lax.stop_gradient(scale))

    with jax.enable_x64(double):
        jaxsct.check_gradients(jax.jit(right), {"hu": HU, "label": 7}, 1e-3)
        with pytest.raises(AssertionError, match=r"in arguments\[1\] differs"):
            jaxsct.check_gradients(jax.jit(wrong), {"hu": HU}, 1e-3)


def test_a_function_without_floats_is_refused():
    with pytest.raises(jaxsct.InputError, match="floating-point"):
        jaxsct.check_gradients(jnp.argmax, HU)
