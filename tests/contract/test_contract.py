"""JAX's promises, for every public name that takes arrays.

`jit` gives what a plain call gives, `vmap` what a loop gives, and `grad` and `jvp` what finite differences
give, in float32 and float64. The rows are in the `rows_*.py` beside this file. `make test` checks one hot
loop, and `make test-all` every row, which it also lowers for CUDA and TPU.
A row that is not `differentiable` says why.
"""

import inspect
import multiprocessing
import pkgutil
import typing
from concurrent.futures import ProcessPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from docs.reference import public_names
from tests.contract import harness

ROWS = [(name, row) for name in harness.TABLES for row in harness.table(name).ROWS]
ON_FILES = ("io", "report", "workflows")
HOT_LOOPS = ("gmm-33000", "forward_backward-601", "splitting")


@pytest.fixture(scope="module")
def as_a_user():
    """A process with the compiler's default flags. This one has most optimisations switched off."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result()


def cases(is_quick):
    return [
        pytest.param(table, row, id=f"{table[5:]}-{row}", marks=() if is_quick(row) else pytest.mark.long)
        for table, row in ROWS
    ]


def test_a_hot_loop_with_its_checks_combined(as_a_user):
    as_a_user(harness.check, "rows_mixtures", "forward_backward-601", False)


@pytest.mark.parametrize(("table", "row"), cases(lambda _: False))
def test_row(table, row, as_a_user):
    as_a_user(harness.check, table, row, True)


@pytest.mark.parametrize(("table", "row"), cases(HOT_LOOPS.__contains__))
def test_lowering_for_cuda_and_tpu(table, row):
    exported = harness.lower_for_accelerators(harness.table(table).ROWS[row])
    assert [each.platforms for each in exported] == [("cuda",), ("tpu",)]


def takes_arrays(value):
    def mentions(hint):
        if isinstance(hint, type) and issubclass(hint, eqx.Module | jax.Array):
            return True
        return getattr(hint, "array_type", None) is jax.Array or any(map(mentions, typing.get_args(hint)))

    if (isinstance(value, type) and issubclass(value, Exception)) or not callable(value):
        return False
    return mentions(value) or any(
        mentions(each.annotation) for each in inspect.signature(value).parameters.values()
    )


def test_every_public_name_that_takes_arrays_has_a_row():
    tables = [harness.table(name) for name in harness.TABLES]
    names = [name for table in tables for row in table.ROWS.values() for name in row.covers]
    names += [name for table in tables for exempt in table.EXEMPT.values() for name in exempt.split()]
    known = {id(pkgutil.resolve_name(":".join(f"jaxsct.{name}".rsplit(".", 1)))) for name in names}
    missing = [
        f"{package}.{name}".lstrip(".")
        for package, name, value in public_names()
        if package not in ON_FILES and id(value) not in known and takes_arrays(value)
    ]
    assert missing == []


def _first_key_only(x, key):
    return x + jax.random.uniform(jax.random.wrap_key_data(jax.random.bits(key, (4,), "uint32"), impl="rbg"))


@pytest.mark.parametrize(
    ("call", "options", "fault"),
    [
        (lambda x, key: x * jax.lax.stop_gradient(x), {}, "jvp in float64"),
        (lambda x, key: x + isinstance(x, np.ndarray), {}, "jit in float64"),
        (lambda x, key: jnp.sin(x + 1e6), {"step": 1e-4}, "vmap in float32"),
        (_first_key_only, {"differentiable": False, "random": True}, "vmap in float32"),
    ],
)
def test_the_harness_finds_broken_promises(call, options, fault):
    def arguments(rng, size):
        return rng.normal(size=3), jax.random.key(rng.integers(99))

    with pytest.raises(AssertionError, match=fault):
        harness.check_row(harness.Row(call, arguments, (), **options), whole=False)
