import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxsct.cli import imaging
from jaxsct.core.errors import InputError

EXAMPLES = (
    "jaxsct reconstruct kspace.cfl --out image.nii.gz",
    "jaxsct reconstruct kspace.cfl --maps sens.cfl --transform wavelet --weight 0.005 --out image.cfl",
    "jaxsct reconstruct radial.cfl --trajectory traj.cfl --prior student --out image.png",
    "jaxsct reconstruct cine.h5 --temporal --out cine.nii.gz",
)


def reconstruct(
    kspace: Annotated[
        Path,
        typer.Argument(
            help="A .cfl or .npy in BART's dimensions (0 to 2 space, 3 coils, then frames), with zeros where "
            "nothing was measured; or an ISMRMRD file or stream; or a fastMRI .h5."
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The image: complex .cfl or .npy, or magnitude .nii(.gz) or .png.")
    ],
    trajectory: Annotated[Path | None, typer.Option(help="Frequencies, 3 x samples x readouts.")] = None,
    maps: Annotated[
        Path | None, typer.Option(help="Coil maps, in one or more sets. By default found by ESPIRiT.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            help="The image size: 192 or 192x160. With a trajectory it is by default 2 max |k|. "
            "Without one, it says that k-space is whole, wherever its peak lies."
        ),
    ] = None,
    units: Annotated[
        Literal["fov", "pixel", "radians"] | None,
        typer.Option(
            help="Of the trajectory: cycles per field of view (default) or per pixel, or radians per pixel."
        ),
    ] = None,
    centring: Annotated[
        Literal["centred", "uncentred", "fft"],
        typer.Option(
            help="centred: k = 0 at index N // 2. uncentred: the same after ifftshift, so k = 0 at index 0. "
            "fft: a plain numpy.fft.fftn of the image."
        ),
    ] = "centred",
    axes: Annotated[
        str | None,
        typer.Option(
            help="The array's axes, if not BART's: a list such as coils,x,y of x, y, z, coils, echoes, time, "
            "slices, readouts and samples."
        ),
    ] = None,
    noise: Annotated[
        Path | None,
        typer.Option(help="A noise scan, to whiten the coils with. By default that of an ISMRMRD file."),
    ] = None,
    temporal: Annotated[bool, typer.Option(help="Solve the frames of dimension 10 as one problem.")] = False,
    temporal_prior: Annotated[
        Literal["gradient", "low-rank"],
        typer.Option(help="Total variation along time, or a low rank in each block of pixels."),
    ] = "gradient",
    temporal_ratio: Annotated[
        float | None,
        typer.Option(help="The temporal prior's weight over --weight. By default chosen from the data."),
    ] = None,
    *,
    shared: imaging.Options,
) -> None:
    """Reconstruct MR images from undersampled k-space, Cartesian or not, with a sparse prior."""
    options: dict[str, Any] = locals() | {"size": _sizes(size)}
    imaging.run("reconstruct_scan", **options)


def _sizes(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,5}(\s*[x×:, ]\s*[1-9]\d{0,5}){0,2}", text.strip().lower()):
        raise InputError(f"--size must be one to three whole numbers, such as 192 or 192x160, not {text!r}")
    return tuple(map(int, re.findall(r"\d+", text)))
