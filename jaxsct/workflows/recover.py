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
from jaxsct.inverse import Recovery, aadmm, icr, spike_slab_posterior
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
    posterior: bool = False,
    overwrite: bool = False,
    progress: Progress = silently,
    **options: Any,
) -> list[dict[str, str]]:
    """Recover a sparse signal from each measurement vector, write them, and return the lines of the summary.

    `method` is "aadmm", one of its rules, or "icr", and `options` are that function's. `lam`, `kappa` and
    `gamma` may name files. With `posterior`, the mean, SD and inclusion of `spike_slab_posterior` are written
    too, and with `probabilities` only the last.
    """
    tables, sampling = files.recovery_tables(probabilities, posterior), probabilities or posterior
    if sampling and (options.get("gamma") is not None or options.get("nonnegative")):
        raise InputError("the posterior and its probabilities cannot be found with gamma or nonnegative")
    named = {name: str(value) for name, value in options.items() if isinstance(value, str | os.PathLike)}
    inputs = [file_and_variable(text)[0] for text in (matrix, measurements, *named.values())]
    beside = files.recovery_files(Path(out), tables)
    given = files.read_measurements(matrix, measurements, vectors)
    options |= {name: files.read_per_coefficient(name, named[name], given.matrix.shape[1]) for name in named}
    solve = {"aadmm": aadmm, "icr": icr}.get(method, functools.partial(aadmm, rule=method))  # pyright: ignore
    blocks, lines, count = [], [], given.vectors.shape[1]
    run = {"input": digest(given.matrix, given.vectors), "choice of tables": tables}
    # Files can hold more digits, and worse conditioning, than float32 bears.
    with output_file(Path(out), run, overwrite, inputs, beside) as staged, jax.enable_x64():
        progress("Signals", 0, count)
        for block in np.array_split(given.vectors, -(-count // _BLOCK), axis=1):
            result = jax.device_get(solve(given.matrix, block, **options))
            blocks.append({"x": result.value, "support": result.support})
            intercepts = {"intercept": result.intercept}
            if sampling:
                found = spike_slab_posterior(given.matrix, block, result, key=jax.random.key(0), draws=1)
                blocks[-1] |= {"probability": found.inclusion, "mean": found.mean, "sd": found.sd}
                intercepts |= {"intercept_of_mean": found.intercept} if posterior else {}
            lines += _lines(result, intercepts, len(lines) + 1)
            progress("Signals", len(lines), count)
        joined = {name: np.hstack([each[name] for each in blocks]) for name in ("x", *tables)}
        files.write_recovery(staged, joined, given.layout, lines)
    return lines


def _lines(result: Recovery, intercepts: dict[str, Any], first: int) -> list[dict[str, str]]:
    """A parameter that differs between coefficients is given by its median."""
    numbers = {name: getattr(result, name) for name in ("objective", "sigma", "lam", "kappa", "gamma")}
    medians = {name: np.median(np.atleast_2d(each), 0) for name, each in numbers.items() if each is not None}
    return [
        {
            "signal": str(first + at),
            "nonzeros": str(nonzeros),
            **{name: f"{values[at]:.4g}" for name, values in medians.items()},
            **{name: f"{values[at]:.10g}" for name, values in intercepts.items()},
            "status": Status(int(result.status[at])).name.lower(),
        }
        for at, nonzeros in enumerate(np.count_nonzero(result.value, axis=0))
    ]
