from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import imaging, posterior, terminal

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
            help="The blur: an image file with its origin at the centre, disk:DIAMETER or gaussian:SD in "
            "pixels. A 2-D PSF acts on each plane."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The sharper image, with the input's bit depth.")],
    prior: imaging.PriorOption = "laplace",
    transform: imaging.TransformOption = "gradient",
    weight: imaging.WeightOption = None,
    nonnegative: Annotated[bool, typer.Option(help="Use the knowledge that no value is below 0.")] = False,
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
    """Remove a known blur from an image, with a sparse prior."""
    from jaxsct.inverse import Prior, Problem, Solver, deconvolution_problem
    from jaxsct.io.atomic import check_outputs
    from jaxsct.io.formats.pictures import check_holds, read_picture, write_picture
    from jaxsct.io.mri.psf import read_psf

    imaging.check_positive(weight=weight, noise_sd=noise_sd)
    solver = Solver(Prior(prior, transform, wavelet, spins, nonnegative), max_steps, tol)
    sampling = posterior.Sampling(estimate, sd, samples, seed, noise_sd)
    sampling.check(out, prior)
    check_outputs([out, sd] if sd else [out], [image, Path(psf)])
    picture = read_picture(image)
    check_holds(out, picture)
    spread = replace(picture, data=picture.data.astype("float32"), alpha=None) if sd else picture
    check_holds(sd or out, spread)
    kernel = read_psf(psf, picture)
    frames = picture.frames(kernel.ndim)

    def problem(index: int) -> Problem:
        return deconvolution_problem(frames[index], kernel, noise_sd=noise_sd)

    typical = max(range(len(frames)), key=lambda index: frames[index].std(dtype=float))
    results = imaging.restore_frames(problem, len(frames), typical, solver, weight)
    images, sds = sampling.images(problem, solver, results)
    write_picture(out, picture.with_frames(images))
    if sd:
        write_picture(sd, spread.with_frames(sds))
    terminal.say(f"Wrote {out}: {picture.data.dtype}, {' x '.join(map(str, picture.data.shape))}")
