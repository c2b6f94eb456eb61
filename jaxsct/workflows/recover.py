"""`jaxsct recover`: sparse signals from the files of a matrix and its measurements."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.loop import Status
from jaxsct.core.progress import Progress, silently
from jaxsct.inverse import Recovery, aadmm, icr, inclusion_probabilities
from jaxsct.io.digests import digest
from jaxsct.io.outputs import output_file
from jaxsct.io.tables import measurements as files
from jaxsct.io.tables.matrices import file_and_variable

_BLOCK = 256


def recover_signals(
    matrix: str | os.PathLike[str],
    measurements: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: str = "aadmm",
    vectors: files.Layout | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
    progress: Progress = silently,
    **options: Any,
) -> list[dict[str, str]]:
    """Recover a sparse signal from each measurement vector, write them, and return the lines of the summary.

    `method` is "aadmm", one of its rules, or "icr", and `options` are that function's. `lam`, `kappa` and
    `gamma` may name files. With `probabilities`, those of `inclusion_probabilities` are written too.
    """
    if probabilities and (options.get("gamma") is not None or options.get("nonnegative")):
        raise InputError("probabilities cannot be found with gamma or nonnegative")
    named = {name: str(value) for name, value in options.items() if isinstance(value, str | os.PathLike)}
    inputs = [file_and_variable(text)[0] for text in (matrix, measurements, *named.values())]
    beside = files.recovery_files(Path(out), probabilities)
    given = files.read_measurements(matrix, measurements, vectors)
    options |= {name: files.read_per_coefficient(name, named[name], given.matrix.shape[1]) for name in named}
    solve = {"aadmm": aadmm, "icr": icr}.get(method, functools.partial(aadmm, rule=method))  # pyright: ignore
    signals, chances, lines, count = [], [], [], given.vectors.shape[1]
    run = {"input": digest(given.matrix, given.vectors), "probability table": probabilities}
    # Files can hold more digits, and worse conditioning, than float32 bears.
    with output_file(Path(out), run, overwrite, inputs, beside) as staged, jax.enable_x64():
        progress("Signals", 0, count)
        for block in np.array_split(given.vectors, -(-count // _BLOCK), axis=1):
            result = jax.device_get(solve(given.matrix, block, **options))
            signals.append(result.value)
            if probabilities:
                chances.append(inclusion_probabilities(given.matrix, block, result, key=jax.random.key(0)))
            lines += _lines(result, len(lines) + 1)
            progress("Signals", len(lines), count)
        chances = np.hstack(chances) if chances else None
        files.write_recovery(staged, np.hstack(signals), given.layout, lines, chances)
    return lines


def _lines(result: Recovery, first: int) -> list[dict[str, str]]:
    """A parameter that differs between coefficients is given by its median."""
    numbers = {name: getattr(result, name) for name in ("objective", "sigma", "lam", "kappa", "gamma")}
    medians = {name: np.median(np.atleast_2d(each), 0) for name, each in numbers.items() if each is not None}
    return [
        {
            "signal": str(first + at),
            "nonzeros": str(nonzeros),
            **{name: f"{values[at]:.4g}" for name, values in medians.items()},
            "intercept": f"{result.intercept[at]:.10g}",
            "status": Status(int(result.status[at])).name.lower(),
        }
        for at, nonzeros in enumerate(np.count_nonzero(result.value, axis=0))
    ]
