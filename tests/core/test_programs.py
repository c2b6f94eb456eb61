"""A kept program is used again only where tracing would give the same one."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsct import inverse as inv
from jaxsct.core import programs
from jaxsct.core.loop import Result

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Each call is as from a new process. It gives the result, and whether the function was traced."""
    monkeypatch.setenv(programs.FOLDER_VARIABLE, str(tmp_path))
    traces = []

    def applied(operator, x, factor=1):
        traces.append(x)
        return Result(factor * operator(x), *jnp.zeros(3)), "a label"

    def run(*arguments, **keywords):
        traces.clear()
        result, label = programs.kept(applied)(*arguments, **keywords)
        assert label == "a label"
        return np.asarray(result.value).tolist(), bool(traces)

    return run


def test_a_later_run_traces_nothing_and_takes_new_values(run):
    assert run(inv.Mask(X), X) == ((X * X).tolist(), True)
    assert run(inv.Mask(X + 1), X) == (((X + 1) * X).tolist(), False)


def test_other_arguments_settings_or_sources_are_traced_anew(run, monkeypatch, tmp_path):
    run(inv.Gradient(axes=0), X, factor=2)
    assert run(inv.Gradient(axes=1), X, factor=2) == ([(2 * (np.roll(X, -1, 1) - X)).tolist()], True)
    assert run(inv.Gradient(axes=0), X, factor=2.0)[1]
    assert run(inv.Gradient(axes=0), X.T, factor=2)[1]
    with jax.default_matmul_precision("highest"):
        assert run(inv.Gradient(axes=0), X, factor=2)[1]
    assert not run(inv.Gradient(axes=0), X, factor=2)[1]

    (source := tmp_path / "package" / "core" / "programs.py").parent.mkdir(parents=True)
    monkeypatch.setattr(programs, "__file__", str(source))
    monkeypatch.setattr(programs, "_environment", programs._environment.__wrapped__)
    monkeypatch.setattr(programs, "_sources", functools.cache(programs._sources.__wrapped__))
    for text, traced in ("a = 1", True), ("a = 2", True), ("a = 2", False):
        source.write_text(text)
        programs._sources.cache_clear()
        assert run(inv.Identity(), X)[1] == traced
    source.write_text("a = 3")  # in the middle of a run
    assert run(inv.Identity(), X.T)[1] and run(inv.Identity(), X.T)[1]


class Doubling(eqx.Module):
    def __call__(self, x):
        return 2 * x


@pytest.mark.parametrize("operator", [Doubling(), lambda x: 2 * x], ids=["a user's class", "a lambda"])
def test_code_from_outside_is_never_kept(run, tmp_path, operator):
    assert run(operator, X) == ((2 * X).tolist(), True)
    assert not list(tmp_path.iterdir())


def test_a_program_that_calls_lapack_is_left_to_jax(run, tmp_path):
    for _ in range(2):
        assert programs.kept(lambda x: jnp.linalg.svdvals(x))(np.float32([[3, 0], [0, 4]])).tolist() == [4, 3]
    assert [programs._read(path) for path in tmp_path.iterdir()] == [b""]


def test_a_damaged_program_is_replaced(run, tmp_path):
    run(inv.Identity(), X)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9] + b"damaged!!")
    assert [run(inv.Identity(), X) for _ in range(2)] == [(X.tolist(), True), (X.tolist(), False)]


def test_the_last_runs_programs_are_loaded_ahead_but_used_only_if_they_fit(run, monkeypatch):
    def command(x):
        monkeypatch.setattr(programs, "_ahead", programs._Ahead())
        programs.load_ahead("command")
        guessed = len(programs._ahead.loading)
        return run(inv.Identity(), x), guessed - len(programs._ahead.loading)

    for x, traced, used in (X, True, 0), (X, False, 1), (X.T, True, 0), (X, False, 0), (X, False, 1):
        assert command(x) == ((x.tolist(), traced), used)


def test_inside_a_transformation_it_is_an_ordinary_function(run):
    assert jax.grad(programs.kept(lambda x: x**2))(3.0) == 6
