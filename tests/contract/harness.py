"""Checks one row of the table against plain calls in float64, and against their finite differences."""

import dataclasses
import functools
import importlib
import warnings
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import equinox as eqx
import jax
import jax.export
import jax.numpy as jnp
import numpy as np

TABLES = sorted(path.stem for path in Path(__file__).parent.glob("rows_*.py"))
_VALUE_TOLERANCE = {"float32": 3e-4, "float64": 1e-8}
_SLOPE_TOLERANCE = {"float32": 3e-3, "float64": 1e-5}


@dataclasses.dataclass(frozen=True)
class Row:
    call: Callable
    """`call(*arguments)` returns a pytree of arrays. Build modules inside it, so that they are traced too."""
    arguments: Callable
    """`arguments(rng, size)` returns a pytree of NumPy arrays and keys. Every one of them is mapped over."""
    covers: tuple[str, ...]
    size: object = None
    differentiable: bool = True
    """In every floating-point argument."""
    random: bool = False
    """Whether the result depends on random numbers or on ties, so that the precisions cannot be compared."""
    slack: float = 1.0
    """Multiplies the tolerances, for a result that is only as exact as its stopping rule."""
    step: float = 1e-6
    """Of the finite differences, relative to each argument."""


class Table(dict):
    def row(self, arguments, *covers, sizes=(None,), **options):
        """Decorates a `call` that covers names such as `inverse.admm`. `sizes` straddle its thresholds."""

        def add(call):
            for size in sizes:
                name = call.__name__ if size is None else f"{call.__name__}-{size}"
                self[name] = Row(call, arguments, covers, size, **options)
            return call

        return add


def tight(y):
    """Options for a solver to be as exact as the precision allows. Short of that, rounding picks its path."""
    return {"tol": 1e-6 if y.dtype == np.float32 else 1e-12}


def table(name):
    """A module with `ROWS`, and `EXEMPT`: for each reason, the names that need no row."""
    return importlib.import_module(f"tests.contract.{name}")


def check(table_name, row_name, whole):
    check_row(table(table_name).ROWS[row_name], whole)
    jax.clear_caches()


def check_row(row, whole):
    """Each transformation costs a compilation, so only the `whole` check tries each in both precisions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = _Trial(row)
        if whole:
            for precision in _VALUE_TOLERANCE:
                trial.eager(precision)
                trial.mapped(precision)
                if trial.row.differentiable:
                    trial.forward(precision)
                    trial.reverse(precision)
        elif trial.row.differentiable:
            trial.forward("float64")
            trial.reverse("float32")
        else:
            trial.mapped("float32")


def lower_for_accelerators(row):
    """As it is traced where there is one. A call back to the host cannot be exported, so it fails here."""
    arguments = _cast(row.arguments(np.random.default_rng(0), row.size), "float32")
    jax.clear_caches()
    try:
        with mock.patch("jax.default_backend", lambda: "gpu"):
            traced = jax.jit(lambda given: jax.tree.leaves(row.call(*given)))
            return [jax.export.export(traced, platforms=[each])(arguments) for each in ("cuda", "tpu")]
    finally:
        jax.clear_caches()


def _on_the_device(function, *arguments):
    """Neither tracing it nor running it may move an array without saying so."""
    arguments = jax.device_put(arguments)
    with jax.transfer_guard("disallow"):
        return jax.block_until_ready(function(*arguments))


class _Trial:
    def __init__(self, row):
        self.row = row
        self.members = [row.arguments(np.random.default_rng(seed), row.size) for seed in (0, 1)]

    def call(self, arguments):
        return self.row.call(*arguments)

    def plain(self, arguments, precision):
        precision = precision if self.row.random else "float64"
        with jax.enable_x64(precision == "float64"):
            return jax.device_get(self.call(_cast(arguments, precision)))

    def eager(self, precision):
        with jax.enable_x64(precision == "float64"):
            for how, call in ("eager", self.call), ("jit", jax.jit(self.call)):
                self.same(how, call(_cast(self.members[0], precision)), 0, precision)

    def mapped(self, precision):
        with jax.enable_x64(precision == "float64"):
            values = _on_the_device(jax.jit(jax.vmap(self.call)), self.stacked(precision))
        self.same_as_a_loop(values, precision)

    def forward(self, precision):
        def push(arguments, direction):
            floats, rest = eqx.partition(arguments, _is_float)
            return jax.jvp(lambda x: self.call(eqx.combine(x, rest)), (floats,), (direction,))

        push = jax.jit(push)
        for place, (direction, expected) in self.slopes(0).items():
            with jax.enable_x64(precision == "float64"):
                value, tangent = push(*_cast((self.members[0], direction), precision))
            for ours, slope, size in zip(_floats(tangent, value), expected, _floats(value), strict=True):
                allowed = self.allowed(precision) * (np.abs(slope).max() + 1e-2 * np.abs(size).max())
                message = f"jvp in {precision}, in argument {place}"
                np.testing.assert_allclose(ours, slope, rtol=0, atol=allowed, err_msg=message)
        self.same("jit", value, 0, precision)

    def reverse(self, precision):
        """`jit` of `vmap` of `grad` of a random weighted sum of the results."""
        rng = np.random.default_rng(2)
        outputs = _floats(self.plain(self.members[0], "float64"))
        weights = [rng.normal(size=each.shape) / (np.linalg.norm(each) or 1) for each in outputs]

        def total(floats, rest):
            value = self.call(eqx.combine(floats, rest))
            terms = zip(_floats(value), _cast(weights, precision), strict=True)
            return sum((each * weight).sum() for each, weight in terms), value

        with jax.enable_x64(precision == "float64"):
            gradient = jax.jit(jax.vmap(jax.grad(total, has_aux=True)))
            gradients, values = jax.device_get(
                _on_the_device(gradient, *eqx.partition(self.stacked(precision), _is_float))
            )
        self.same_as_a_loop(values, precision)
        for place, (direction, expected) in self.slopes(1).items():
            pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(direction), strict=True)
            ours = sum((each[1] * along).real.sum() for each, along in pairs)
            terms = np.concatenate([np.ravel(a * b) for a, b in zip(expected, weights, strict=True)])
            allowed = self.allowed(precision) * (3 * np.linalg.norm(terms) + 1e-2)
            message = f"grad in {precision}, in argument {place}"
            np.testing.assert_allclose(ours, terms.sum(), rtol=0, atol=allowed, err_msg=message)

    @functools.cache  # noqa: B019
    def slopes(self, member):
        """For each floating-point argument, a direction in it alone, and the results' slopes along that."""
        rng, step, found = np.random.default_rng(3), self.row.step, {}
        floats, rest = eqx.partition(self.members[member], _is_float)
        leaves, structure = jax.tree.flatten(floats)
        for place, leaf in enumerate(leaves):
            turn = np.exp(2j * np.pi * rng.random(np.shape(leaf))) if np.iscomplexobj(leaf) else 1
            change = np.asarray(leaf * turn * rng.normal(size=np.shape(leaf)))
            direction = structure.unflatten(
                change if index == place else np.zeros_like(each) for index, each in enumerate(leaves)
            )
            moved = (jax.tree.map(lambda x, d, h=h: x + h * d, floats, direction) for h in (step, -step))
            ahead, behind = (_floats(self.plain(eqx.combine(each, rest), "float64")) for each in moved)
            found[place] = direction, [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
        assert any(slope.any() for _, slopes in found.values() for slope in slopes), "nothing has a slope"
        return found

    def allowed(self, precision):
        return self.row.slack * _SLOPE_TOLERANCE[precision]

    def stacked(self, precision):
        def stack(*leaves):
            return (jnp if isinstance(leaves[0], jax.Array) else np).stack(leaves)

        return _cast(jax.tree.map(stack, *self.members), precision)

    def same_as_a_loop(self, values, precision):
        for member in 0, 1:
            self.same("vmap", jax.tree.map(lambda x, i=member: np.asarray(x)[i], values), member, precision)

    def same(self, how, value, member, precision):
        expected, message = self.plain(self.members[member], precision), f"{how} in {precision}"
        assert jax.tree.structure(value) == jax.tree.structure(expected), message
        for ours, theirs in zip(jax.tree.leaves(value), jax.tree.leaves(expected), strict=True):
            ours, theirs = np.asarray(ours), np.asarray(theirs)
            if _is_float(theirs):
                assert np.isfinite(theirs).all() and ours.real.dtype == precision, message
                allowed = self.row.slack * _VALUE_TOLERANCE[precision] * np.abs(theirs).max(initial=0)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, err_msg=message)
            else:
                np.testing.assert_array_equal(ours, theirs, message)


def _is_float(leaf):
    return isinstance(leaf, float | complex) or eqx.is_inexact_array(leaf)


def _floats(tree, like=None):
    """The real and imaginary parts of the floating-point leaves."""
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(tree if like is None else like), strict=True)
    leaves = [
        leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf, kind in pairs if _is_float(kind)
    ]
    return [part for x in leaves for part in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]


def _cast(tree, precision):
    def cast(leaf):
        kind = np.result_type(precision, np.complex64) if np.iscomplexobj(leaf) else precision
        return np.asarray(leaf, kind)

    return jax.tree.map(lambda leaf: cast(leaf) if _is_float(leaf) else leaf, tree)
