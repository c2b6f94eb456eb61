"""The gradients of solvers that run a fixed number of steps, beside finite differences, and their memory."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsct
from benchmarks.timing import options, print_table
from jaxsct import inverse as inv

RANDOM = np.random.default_rng(0)
MATRIX, CHANGE = RANDOM.normal(size=(2, 12, 16)) / 4
Y = MATRIX @ np.repeat([1, -1, 2, 0], 4) + 0.05 * RANDOM.normal(size=12)
START, TARGET, NOISE = RANDOM.normal(size=(3, 16))
POINTS, SAMPLES = 2 * RANDOM.normal(size=(12, 1)), RANDOM.normal(np.repeat([0, 2], 8))[:, None]
STEPS = (1, 5, 40, 2000)


class Median(inv.Potential):
    def value(self, u: jax.Array) -> jax.Array:
        return jnp.zeros(())

    def prox(self, v: jax.Array, step: Any) -> jax.Array:
        return jnp.median(jnp.stack([jnp.roll(v, shift) for shift in (-1, 0, 1)]), axis=0)


def solvers(change: jax.Array) -> dict[str, Callable[..., Any]]:
    """The four numbers change the operator, the data, the prior and the start."""
    matrix, y, weight = inv.Matrix(MATRIX + change[0] * CHANGE), Y + change[1] * NOISE[:12], 0.1 + change[2]
    start, mask = change[3] * START + 0.1 * NOISE, inv.Mask(np.linspace(0.3, 1.5, 16) + change[0] * START)
    haar, rough = (inv.Term(each, inv.Laplace(weight)) for each in (inv.Wavelet("haar", 2), inv.Gradient()))
    student, signal = inv.Term(inv.Gradient(), inv.Cauchy(weight, 1.0)), matrix.adjoint(y)
    median = {"penalty": 10 * weight, "balance": False, "relaxation": 1.0, "start": start}
    emission = jaxsct.Gaussian(start[:2, None] + np.array([[0], [1]]), jnp.full((2, 1, 1), 10 * weight))
    model = jaxsct.Mixture(emission, jaxsct.Independent([0.5, 0.5]))

    def non_cartesian(**limits: Any) -> Any:
        scan = inv.Nufft(POINTS + change[0] * CHANGE[:, :1], (16,), accuracy=1e-10)
        return inv.admm(scan, y + 0j, rough, start=start, **limits)

    def em(**limits: Any) -> Any:
        result = jaxsct.fit(model, SAMPLES + change[1] * NOISE[:, None], **limits)
        return result.with_value(jnp.tile(result.value.emission.means[:, 0], 8))

    return {
        "admm": functools.partial(inv.admm, matrix, y, haar, start=start),
        "admm, with CG": functools.partial(inv.admm, matrix, y, rough),
        "admm, with a radius": functools.partial(inv.admm, matrix, y, haar, radius=3 * weight),
        "admm, not convex": functools.partial(inv.admm, mask, signal, student),
        "admm, with a Nufft": non_cartesian,
        "admm, with a median": functools.partial(
            inv.admm, mask, signal, inv.Term(inv.Identity(), Median()), **median
        ),
        "ista": functools.partial(inv.ista, matrix, y, haar, start=start),
        "fista": functools.partial(inv.fista, matrix, y, haar),
        "fista, total variation": functools.partial(inv.fista, matrix, y, rough, start=start),
        "fwista": functools.partial(inv.fwista, matrix, y, haar),
        "irls": functools.partial(inv.irls, matrix, y, haar),
        "irwl1": functools.partial(
            inv.irwl1, matrix, y, inv.Term(inv.Identity(), student.potential), start=start
        ),
        "tikhonov": functools.partial(inv.tikhonov, matrix, y, weight, inv.Gradient(), start=start),
        "fit": em,
    }


def gradient(name: str, steps: int, tol: float = 0) -> Any:
    """The compiled value and gradient of a loss."""

    def loss(change: jax.Array) -> jax.Array:
        return jnp.sum(jnp.abs(solvers(change)[name](max_steps=steps, tol=tol).value - TARGET) ** 2)

    return jax.jit(jax.value_and_grad(loss)).lower(np.zeros(4)).compile()


def error(program: Any) -> float:
    """The largest difference from finite differences over the largest of these, at the best of three steps.

    A long step can cross a restart of the momentum, and a short one drowns in the rounding errors of CG.
    """

    def at(step: float) -> float:
        expected = np.array([program(each)[0] - program(-each)[0] for each in step * np.eye(4)]) / (2 * step)
        return float(np.abs(program(np.zeros(4))[1] - expected).max() / np.abs(expected).max())

    return min(map(at, (1e-8, 1e-6, 1e-3)))


def errors() -> Iterator[tuple[object, ...]]:
    with jax.enable_x64():
        for name in solvers(jnp.zeros(4)):
            yield name, *(f"{error(gradient(name, steps)):.0e}" for steps in STEPS)
            jax.clear_caches()


def memory(side: int = 256) -> Iterator[tuple[object, ...]]:
    for steps in 5, 40, 320, 2000:

        def loss(y: jax.Array, steps: int = steps) -> jax.Array:
            term = inv.Term(inv.Gradient(), inv.Laplace(0.1, isotropic=True))
            return jnp.sum(inv.admm(inv.Identity(), y, term, max_steps=steps, tol=0).value ** 2)

        program: Any = jax.jit(jax.grad(loss)).lower(jnp.zeros((side, side))).compile()
        yield steps, program.memory_analysis().temp_size_in_bytes / 1e6


def main() -> None:
    chosen = options(__doc__, ["errors", "memory"]).sections
    if "errors" in chosen:
        print_table(
            "The gradient's relative error after so many steps", ["Solver", *map(str, STEPS)], errors()
        )
    if "memory" in chosen:
        print_table("The gradient of ADMM for a 256² image", ["Steps", "MB"], memory())


if __name__ == "__main__":
    main()
