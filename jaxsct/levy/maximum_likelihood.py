"""Maximising a likelihood in the positive parameters of a noise, or of any pytree that holds one."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_fixed_point, without_derivatives
from jaxsct.core.loop import Info, Result, iterate

Model = TypeVar("Model")

_UPPER_LIMITS = {"sd": math.inf, "scale": math.inf, "rate": math.inf, "alpha": 2.0, "degrees": 1000.0}
"""The fields that are fitted. All are positive."""


@eqx.filter_jit
def maximise(
    score: Callable[[Model, Any], Float[Array, ""]], start: Model, data: Any, max_steps: int, tol: Array
) -> Result[Model]:
    """The model like `start` with the highest `score(model, data)`; `tol` is relative, in each field."""
    solver, frozen = optax.lbfgs(), without_derivatives((start, data))

    def loss(point: Any, given: tuple[Model, Any] = frozen) -> Float[Array, ""]:
        return -score(_with_parameters(given[0], point), given[1])

    def step(search: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], Info]:
        point, state = search
        value, gradient = optax.value_and_grad_from_state(loss)(point, state=state)
        move: Any
        move, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=lambda p: loss(p)
        )
        lowest = optax.tree.get(state, "value")
        # A parameter whose best value is at its limit never settles, but the score does.
        level = value - lowest <= jnp.finfo(lowest.dtype).eps * jnp.abs(lowest)
        return (point + move, state), Info(-lowest, jnp.abs(move).max(), done=level & (tol > 0))

    def slopes(point: Array, given: tuple[Model, Any]) -> Array:
        """By differences, as the second derivatives of a likelihood's far tails overflow in float32."""
        reach = float(jnp.finfo(point.dtype).eps) ** (1 / 3)
        shifts = reach * jnp.concatenate([jnp.eye(len(point)), -jnp.eye(len(point))])
        ahead, behind = jnp.split(jax.lax.map(lambda shift: loss(point + shift, given), shifts), 2)
        return (ahead - behind) / (2 * reach)

    def newton(point: Array, given: tuple[Model, Any]) -> Array:
        curvature = jax.jacfwd(slopes)(*without_derivatives((point, given)))
        return point - jnp.linalg.solve(curvature, slopes(point, given))

    first = jnp.stack([_unbounded(leaf, limit) for leaf, limit in parameters(frozen[0])])
    result = iterate(step, (first, solver.init(first)), None, max_steps=max_steps, tol=tol)
    point = differentiable_fixed_point(newton, result.value[0], (start, data), max_steps=1, tol=tol)
    return result.with_value(_with_parameters(start, point))


def parameters(model: Any) -> list[tuple[Array, float]]:
    """The fields that are fitted, each with its upper limit."""
    found = [
        (leaf, limit) for path, leaf in jax.tree.leaves_with_path(model) if (limit := _limit(path, leaf))
    ]
    if not found:
        raise InputError(f"the noise has no field to fit: none is named {', '.join(_UPPER_LIMITS)}")
    return found


def stretched(model: Model, factor: Array) -> Model:
    """With each of the fitted fields that has the units of the samples multiplied by `factor`."""

    def stretch(path: tuple[Any, ...], leaf: Any) -> Any:
        return factor * leaf if _limit(path, leaf) and path[-1].name in ("sd", "scale") else leaf

    return jax.tree.map_with_path(stretch, model)


def _limit(path: tuple[Any, ...], leaf: Any) -> float | None:
    is_number = eqx.is_inexact_array(leaf) and not leaf.ndim
    return _UPPER_LIMITS.get(getattr(path[-1], "name", "")) if is_number else None


def _unbounded(value: Array, limit: float) -> Array:
    """From (0, limit) to the whole line."""
    value = jnp.clip(value, 1e-30, 0.999 * limit)
    return jnp.log(value) - jnp.log1p(-value / limit)


def _with_parameters(model: Model, point: Float[Array, " parameters"]) -> Model:
    free = iter(point)

    def bounded(path: tuple[Any, ...], leaf: Any) -> Any:
        if (limit := _limit(path, leaf)) is None:
            return leaf
        value = next(free)
        return jnp.exp(value) if math.isinf(limit) else limit * jax.nn.sigmoid(value - math.log(limit))

    return jax.tree.map_with_path(bounded, model)
