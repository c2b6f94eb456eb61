from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct.cli import imaging

EXAMPLES = (
    "jaxsct deconvolve blurred.png --psf disk:7 --out sharp.png",
    "jaxsct deconvolve stack.tif --psf bead.tif --nonnegative --out sharp.tif",
)


def deconvolve(
    image: Annotated[
        Path, typer.Argument(help="A PNG, TIFF, NIfTI or .npy: grey or colour, a plane or a stack.")
    ],
    psf: Annotated[
        str,
        typer.Option(
            help="The blur: an image of a bead or of a kernel, disk:DIAMETER or gaussian:SD in "
            "pixels. A 2-D PSF acts on each plane."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The sharper image, with the input's bit depth.")],
    nonnegative: Annotated[bool, typer.Option(help="Use the knowledge that no value is below 0.")] = False,
    noise_model: Annotated[
        Literal["gaussian", "poisson"], typer.Option(help="Choose poisson if the values are photon counts.")
    ] = "gaussian",
    psf_as_is: Annotated[
        bool, typer.Option(help="Neither take the background off a PSF's file, nor centre it.")
    ] = False,
    *,
    shared: imaging.Options,
) -> None:
    """Remove a known blur from an image, with a sparse prior."""
    imaging.run("deconvolve_picture", **locals())
