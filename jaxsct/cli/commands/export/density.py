from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal
from jaxsct.cli.commands.export import Source, load

EXAMPLES = ("jaxsct export density predictions/anna --calibration scanner.csv --out red.nii.gz",)


def density(
    source: Source,
    calibration: Annotated[
        Path, typer.Option(help="The training CT scanner's table: a CSV with the columns HU and RED.")
    ],
    out: Annotated[Path, typer.Option(help="A .nii.gz, .nii, .mha or .nrrd file.")],
) -> None:
    """Electron density relative to water, from your calibration table."""
    import numpy as np

    from jaxsct.io.formats.volumes import Volume, write_volume
    from jaxsct.io.tables.calibration import read_calibration

    table = read_calibration(calibration)
    ct = load(source, out, calibration).volume
    (lowest, _), (highest, densest) = table[0], table[-1]
    if beyond := np.count_nonzero(ct.data > highest):
        terminal.warn(
            f"{beyond} voxels lie above the table's last point, {highest:g} HU, and get {densest:g}"
        )
    # As `electron_density`, but importing JAX would take longer than all the rest.
    relative = np.stack([np.interp(plane, *table.T).astype(np.float32) for plane in ct.data.T]).T
    write_volume(out, Volume(relative, ct.affine))
    terminal.say(f"Wrote {out}: electron density from {len(table)} points, {lowest:g} to {highest:g} HU")
