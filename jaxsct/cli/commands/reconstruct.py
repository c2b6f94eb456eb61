import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct.cli import imaging, posterior, terminal
from jaxsct.core.errors import InputError

EXAMPLES = (
    "jaxsct reconstruct kspace.cfl --out image.nii.gz",
    "jaxsct reconstruct kspace.cfl --maps sens.cfl --transform wavelet --weight 0.005 --out image.cfl",
    "jaxsct reconstruct radial.cfl --trajectory traj.cfl --prior student --out image.png",
)


def reconstruct(
    kspace: Annotated[
        Path,
        typer.Argument(
            help="A .cfl or .npy in BART's dimensions (0 to 2 space, 3 coils, then frames), with zeros where "
            "nothing was measured; or an ISMRMRD or fastMRI .h5."
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The image: complex .cfl or .npy, or magnitude .nii(.gz) or .png.")
    ],
    trajectory: Annotated[Path | None, typer.Option(help="Frequencies, 3 x samples x readouts.")] = None,
    maps: Annotated[Path | None, typer.Option(help="Coil maps. By default found by ESPIRiT.")] = None,
    prior: imaging.PriorOption = "laplace",
    transform: imaging.TransformOption = "gradient",
    weight: imaging.WeightOption = None,
    size: Annotated[
        str | None,
        typer.Option(help="With a trajectory, the image size: 192 or 192x160. By default 2 max |k|."),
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
    wavelet: imaging.WaveletOption = "db2",
    spins: imaging.SpinsOption = 4,
    noise_sd: imaging.NoiseOption = None,
    max_steps: imaging.StepsOption = 200,
    tol: imaging.TolOption = 0.04,
    estimate: posterior.EstimateOption = "map",
    sd: posterior.SdOption = None,
    samples: posterior.SamplesOption = 2000,
    seed: posterior.SeedOption = 0,
) -> None:
    """Reconstruct MR images from undersampled k-space, Cartesian or not, with a sparse prior."""
    from jaxsct.inverse import Prior, Solver
    from jaxsct.io.atomic import check_outputs
    from jaxsct.io.formats.arrays import array_files
    from jaxsct.io.mri.scans import image_files, read_scan

    imaging.check_positive(weight=weight, noise_sd=noise_sd)
    solver = Solver(Prior(prior, transform, wavelet, spins), max_steps, tol)
    sampling = posterior.Sampling(estimate, sd, samples, seed, noise_sd)
    sampling.check(out, prior)
    check_outputs(
        [file for path in (out, sd) if path for file in image_files(path)],
        [file for path in (kspace, trajectory, maps) if path for file in array_files(path)],
    )
    scan = read_scan(
        kspace, trajectory, maps, size=_sizes(size), units=units, centring=centring, noise_sd=noise_sd
    )
    results = imaging.restore_frames(scan.problem, len(scan), scan.strongest_frame(), solver, weight)
    images, sds = sampling.images(scan.problem, solver, results)
    scan.write(out, images)
    if sd:
        scan.write(sd, sds)
    terminal.say(f"Wrote {out}: {len(scan)} of {' x '.join(map(str, scan.view))}")


def _sizes(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    words = re.split(r"\s*[x×:, ]\s*", text.strip().lower())
    if (
        len(words) > 3
        or not all(word.isdecimal() and 0 < int(word) < 2**20 for word in words)
        or set(words) == {"1"}
    ):
        raise InputError(f"--size must be one to three whole numbers, such as 192 or 192x160, not {text!r}")
    return tuple(map(int, words))
