import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from jaxsct.cli import terminal

if TYPE_CHECKING:
    import numpy as np

    from jaxsct.inverse import Recovery

EXAMPLES = (
    "jaxsct recover A.npy y.npy --out x.npy",
    "jaxsct recover data.mat:Phi data.mat:b --sigma 0.02 --nonnegative --out x.mat",
    "jaxsct recover A.csv y.csv --lam 2e-4 --gamma 3e-3 --out x.csv",
)

_ROWS_SHOWN, _BLOCK = 10, 256
_EACH = "A number, or a file with one for each coefficient."


def recover(
    matrix: Annotated[
        str, typer.Argument(help="The matrix A of y = Ax + noise: .npy, .csv, .mat or FILE.mat:NAME.")
    ],
    measurements: Annotated[str, typer.Argument(help="One vector y or many, in the same formats.")],
    out: Annotated[
        Path,
        typer.Option(help="The signals, as .npy, .mat or .csv. Their supports and a summary go beside them."),
    ],
    sigma: Annotated[float | None, typer.Option(help="The standard deviation of the noise.")] = None,
    lam: Annotated[str | None, typer.Option(help=f"The weight of |x|₁. {_EACH}")] = None,
    kappa: Annotated[str | None, typer.Option(help=f"The chance of a non-zero. {_EACH}")] = None,
    gamma: Annotated[
        str | None, typer.Option(help=f"The cost of a non-zero, in place of --sigma and --kappa. {_EACH}")
    ] = None,
    nonnegative: Annotated[bool, typer.Option(help="Use the knowledge that no value is below 0.")] = False,
    method: Annotated[
        Literal["aadmm", "exact", "paper", "bulk", "icr"],
        typer.Option(
            help="AADMM by exact costs, by the paper's bounds or with many moves a step; or ICR. "
            "aadmm is exact, or bulk for a large matrix."
        ),
    ] = "aadmm",
    vectors: Annotated[
        Literal["columns", "rows"] | None, typer.Option(help="Where the vectors lie, if both ways would fit.")
    ] = None,
) -> None:
    """Recover sparse signals with a spike-and-slab prior. Parameters that you leave out are estimated."""
    from jaxsct.inverse import aadmm, icr
    from jaxsct.io.atomic import check_outputs
    from jaxsct.io.tables.matrices import file_and_variable
    from jaxsct.io.tables.measurements import (
        read_measurements,
        read_per_coefficient,
        recovery_files,
        write_recovery,
    )

    priors, outputs = {"lam": lam, "kappa": kappa, "gamma": gamma}, recovery_files(out)
    inputs = [file_and_variable(text)[0] for text in (matrix, measurements, *priors.values()) if text]
    check_outputs(outputs, inputs)
    given = read_measurements(matrix, measurements, vectors)
    options: dict[str, Any] = {"sigma": sigma, "nonnegative": nonnegative}
    for name, text in priors.items():
        options[name] = read_per_coefficient(name, text, given.matrix.shape[1])
    if method not in ("aadmm", "icr"):
        options["rule"] = method
    solve = functools.partial(icr if method == "icr" else aadmm, given.matrix, **options)
    signals, lines = _solve_all(solve, given.vectors)
    write_recovery(out, signals, given.layout, lines)
    terminal.table(list(lines[0]), [list(line.values()) for line in lines[:_ROWS_SHOWN]])
    if unfinished := sum(line["status"] != "converged" for line in lines):
        terminal.warn(f"{unfinished} of {len(lines)} signals did not converge; see {outputs[-1]}")
    terminal.say(f"Wrote {', '.join(map(str, outputs))}")


def _solve_all(
    solve: "Callable[[np.ndarray], Recovery]", vectors: "np.ndarray"
) -> "tuple[np.ndarray, list[dict[str, str]]]":
    """The signals as columns, and a line about each."""
    import jax
    import numpy as np

    signals, lines, count = [], [], vectors.shape[1]
    # Zero vectors, which take no time, make the blocks equal, as each new size would compile.
    blocks = -(-count // _BLOCK)
    padded = np.pad(vectors, [(0, 0), (0, -count % blocks)])
    # Files can hold more digits, and worse conditioning, than float32 bears.
    with jax.enable_x64(), terminal.progress() as progress:
        progress("Signals", 0, count)
        for block in np.split(padded, blocks, axis=1):
            result = jax.device_get(solve(block))
            signals.append(result.value)
            lines += _lines(result, len(lines) + 1)
            progress("Signals", min(len(lines), count), count)
    return np.hstack(signals)[:, :count], lines[:count]


def _lines(result: "Recovery", first: int) -> list[dict[str, str]]:
    """A parameter that differs between coefficients is given by its median."""
    import numpy as np

    from jaxsct import Status

    numbers = {name: getattr(result, name) for name in ("objective", "sigma", "lam", "kappa", "gamma")}
    medians = {name: np.median(np.atleast_2d(each), 0) for name, each in numbers.items() if each is not None}
    return [
        {
            "signal": str(first + at),
            "nonzeros": str(nonzeros),
            **{name: f"{values[at]:.4g}" for name, values in medians.items()},
            "status": Status(int(result.status[at])).name.lower(),
        }
        for at, nonzeros in enumerate(np.count_nonzero(result.value, axis=0))
    ]
