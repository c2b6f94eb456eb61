"""`jaxsct simulate process`: one draw of a stochastic process, as numbers or as a picture."""

import os
from pathlib import Path

import jax
import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.outputs import output_file
from jaxsct.io.samples import check_samples_file, write_samples
from jaxsct.levy import Process


def write_simulated_process(
    out: str | os.PathLike[str],
    process: Process,
    shape: tuple[int, ...],
    *,
    step: float = 1.0,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Draw samples of a process that lie `step` apart, and write them in the format that `out` names."""
    check_samples_file(Path(out), shape)
    with output_file(Path(out), {"kind of result": "process"}, overwrite) as staged:
        samples = np.asarray(process.sample(jax.random.key(seed), shape, step))
        if not np.isfinite(samples).all():
            raise InputError("the samples overflow single precision; choose lighter tails or a smaller scale")
        write_samples(staged, samples, step)
