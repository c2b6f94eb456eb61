from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct recover A.npy y.npy --out x.npy",
    "jaxsct recover data.mat:Phi data.mat:b --sigma 0.02 --nonnegative --out x.mat",
    "jaxsct recover A.csv y.csv --lam 2e-4 --gamma 3e-3 --out x.csv",
)

_ROWS_SHOWN = 10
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
    intercept: Annotated[
        bool | None,
        typer.Option(
            help="Fit a constant offset of y. By default, if parameters are estimated and y has one."
        ),
    ] = None,
    scale_columns: Annotated[
        bool, typer.Option(help="Give --lam for columns that are scaled to length 1.")
    ] = False,
    probabilities: Annotated[
        bool, typer.Option(help="Also write each coefficient's posterior probability of not being zero.")
    ] = False,
    posterior: Annotated[
        bool, typer.Option(help="Also write those probabilities, and the posterior mean and SD.")
    ] = False,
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
    overwrite: options.Overwrite = False,
) -> None:
    """Recover sparse signals with a spike-and-slab prior. Parameters that you leave out are estimated."""
    lines = terminal.run(workflows.recover_signals, **locals())

    from jaxsct.io.tables.measurements import recovery_files, recovery_tables

    outputs = recovery_files(out, recovery_tables(probabilities, posterior))
    terminal.table(list(lines[0]), [list(line.values()) for line in lines[:_ROWS_SHOWN]])
    if unfinished := sum(line["status"] != "converged" for line in lines):
        terminal.warn(
            f"{unfinished} of {len(lines)} signals did not converge, or are ambiguous; see {outputs[-1]}"
        )
    terminal.say(f"Wrote {', '.join(map(str, outputs))}")
