"""The derivatives of what an iteration finds: those of its fixed point, or else those of its steps."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.custom_batching
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxsct.core.loop import Info, Outcome, iterate
from jaxsct.core.tracing import branch, is_concrete

Point = TypeVar("Point")
Tree = TypeVar("Tree")
Vector = Float[Array, " size"]
Pair = tuple[Vector, Any]


def without_derivatives(tree: Tree) -> Tree:
    """`stop_gradient` for a pytree that may hold functions and other things that are not arrays."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if eqx.is_array(leaf) else leaf, tree)


def stepwise_only(tree: Tree, stepwise: bool) -> Tree:
    """What a loop starts from and runs on. Unless derivatives pass through its steps, it needs none."""
    return tree if stepwise else without_derivatives(tree)


def differentiable_run(solve: Callable[..., Outcome], *given: Any, tol: Any) -> Outcome:
    """`solve(*given, stepwise)`, with its fixed point's derivatives if it converged, and else its steps'.

    Both ways find the same result. If `stepwise`, the loop is checkpointed and everything in it has
    derivatives; otherwise it has none, and ends with `differentiable_fixed_point`.
    """
    if is_concrete(given):
        return solve(*given, False)
    return solve(*given, True) if is_concrete(tol) and tol == 0 else _run(given, solve=solve)


@eqx.filter_custom_jvp
def _run(given: tuple[Any, ...], *, solve: Callable[..., Any]) -> Any:
    return solve(*given, False)


@_run.def_jvp
def _run_tangent(primals: Any, tangents: Any, *, solve: Callable[..., Any]) -> tuple[Any, Any]:
    def either(given: tuple[Any, ...]) -> Any:
        result = solve(*given, False)
        # As one checkpoint, so that a run which converged never touches the memory of the steps.
        stepwise = eqx.filter_checkpoint(lambda: solve(*given, True))
        again = branch(_in_any_lane(~result.converged), stepwise, lambda: result)
        return jax.tree.map(lambda first, second: jnp.where(result.converged, first, second), result, again)

    return eqx.filter_jvp(either, primals, tangents)


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Under `vmap`, a condition that differs between lanes would run both branches every time."""
    return flag


_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def near_rounding(like: Array) -> float:
    """A relative residual below which an iteration has nothing more to tell."""
    return float(jnp.finfo(like.dtype).eps) ** (2 / 3)


def differentiable_fixed_point(
    mapping: Callable[[Point, Any], Point],
    point: Point,
    data: Any,
    *,
    max_steps: int,
    tol: Float[Array, ""],
    residual: Float[Array, ""] | None = None,
) -> Point:
    """`point`, which satisfies point = mapping(point, data), made differentiable with respect to `data`.

    Find the point on `without_derivatives(data)`. Its tangent solves d = ∂₁mapping · d + ∂₂mapping · d(data)
    by the same iteration, and so converges wherever `mapping` does; reverse mode transposes that.
    `mapping` must not close over arrays.

    A point that has the derivatives of its steps keeps them, unless its relative `residual` is near rounding.
    Steps that choose their lengths from rounding errors have derivatives that grow without bound.
    """
    if residual is None:
        return _attach(point, data, tol, mapping=mapping, max_steps=max_steps)
    floor = near_rounding(residual)
    fixed = _attach(without_derivatives(point), data, tol + floor, mapping=mapping, max_steps=max_steps)
    return jax.tree.map(lambda exact, own: jnp.where(residual < floor, exact, own), fixed, point)


@eqx.filter_custom_jvp
def _attach(point: Any, data: Any, tol: Array, *, mapping: Callable[..., Any], max_steps: int) -> Any:
    return point


@_attach.def_jvp
def _tangent(primals: Any, tangents: Any, *, mapping: Callable[..., Any], max_steps: int) -> tuple[Any, Any]:
    """The data's tangent is part of the unknown, so that each step of `mapping` sees it beside the point's.

    A step with an inexact inner solve is not quite linear. It then still corrects its own errors, as it
    does for the point itself.
    """
    (point, data, tol), changes = primals, eqx.filter(tangents[1], eqx.is_inexact_array)
    moving = jax.tree.map(
        lambda change, x: None if change is None else x, changes, data, is_leaf=lambda x: x is None
    )
    vector, restore = _as_vector(point)
    _, linear = jax.linearize(
        lambda vector, moving: _as_vector(mapping(restore(vector), eqx.combine(moving, data)))[0],
        vector,
        moving,
    )

    def progress(total: Vector, change: Vector) -> Info:
        size = jnp.linalg.norm(total)
        return Info(size, jnp.linalg.norm(change) / jnp.where(size > 0, size, 1))

    def solve(system: Callable[[Pair], Pair], rhs: Pair) -> Pair:
        def step(current: Vector, _: None) -> tuple[Vector, Info]:
            change = rhs[0] - system((current, rhs[1]))[0]
            return current + change, progress(current + change, change)

        return iterate(step, rhs[0], None, max_steps=max_steps, tol=tol).value, rhs[1]

    def solve_transposed(system: Callable[[Pair], Pair], rhs: Pair) -> Pair:
        def step(state: tuple[Vector, Pair], _: None) -> tuple[Any, Info]:
            term, total = state
            image = system((term, jax.tree.map(jnp.zeros_like, rhs[1])))
            total = total[0] + term, jax.tree.map(jnp.subtract, total[1], image[1])
            return (term - image[0], total), progress(total[0], term - image[0])

        return iterate(
            step, (rhs[0], (jnp.zeros_like(vector), rhs[1])), None, max_steps=max_steps, tol=tol
        ).value[1]

    # JAX transposes a solve only if all of its right-hand side comes from the tangents.
    nothing = jnp.zeros_like(vector) * sum(each.real.sum() for each in jax.tree.leaves(changes))
    found = jax.lax.custom_linear_solve(
        lambda pair: (pair[0] - linear(*pair), pair[1]),
        (nothing.astype(vector.dtype), changes),
        solve,
        solve_transposed,
    )
    return point, restore(found[0])


def _as_vector(tree: Tree) -> tuple[Vector, Callable[[Vector], Tree]]:
    """One real vector, as a map of complex arrays is in general linear over the reals only."""
    leaves, structure = jax.tree.flatten(tree)
    vector, unravel = ravel_pytree([(x.real, x.imag) if jnp.iscomplexobj(x) else (x,) for x in leaves])

    def restore(vector: Vector) -> Tree:
        return structure.unflatten(jax.lax.complex(*x) if len(x) == 2 else x[0] for x in unravel(vector))

    return vector, restore
