"""What `reconstruct` and `deconvolve` share: their options, and what they print."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxsct.cli import terminal

PriorOption = Annotated[
    Literal["laplace", "gaussian", "student", "cauchy", "lp", "spike-slab"],
    typer.Option(help="The distribution of the coefficients. Laplace on the gradient is total variation."),
]
TransformOption = Annotated[
    Literal["gradient", "wavelet", "laplacian", "dct", "identity"],
    typer.Option(help="Where the image is sparse."),
]
WeightOption = Annotated[
    float | None,
    typer.Option(
        help="The prior's weight, relative to the image's intensity. By default chosen from the data."
    ),
]
WaveletOption = Annotated[str, typer.Option(help="For --transform wavelet: haar, db2, db4, sym4, ...")]
SpinsOption = Annotated[int, typer.Option(min=1, max=64, help="Shifts of the wavelet grid (cycle spinning).")]
NoiseOption = Annotated[
    float | None,
    typer.Option(help="The noise's standard deviation in the input's units. By default estimated."),
]
StepsOption = Annotated[
    int, typer.Option(min=1, max=100_000, help="The most steps, of five ADMM sweeps each.")
]
TolOption = Annotated[float, typer.Option(min=0, help="Stop at this relative residual.")]
EstimateOption = Annotated[
    Literal["map", "mean"], typer.Option(help="The most probable image, or the posterior mean by sampling.")
]
SdOption = Annotated[Path | None, typer.Option(help="Also write each pixel's posterior SD, by sampling.")]
SamplesOption = Annotated[int, typer.Option(min=10, max=10**7, help="Steps of the sampler.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The sampler's seed.")]


def run(workflow: Callable[..., Any], **options: Any) -> None:
    """Call the workflow with a command's options, of which the shared ones become its settings."""
    from jaxsct.inverse import Prior, Solver
    from jaxsct.workflows import ImagingSettings

    names = "transform", "wavelet", "spins", "nonnegative"
    prior = Prior(options.pop("prior"), **{name: options.pop(name) for name in names if name in options})
    solver = Solver(prior, options.pop("max_steps"), options.pop("tol"))
    shared = {name: options.pop(name) for name in ImagingSettings._fields if name in options}
    with terminal.progress() as progress:
        settings = ImagingSettings(solver, progress=progress, **shared)
        frames, typical, worth = workflow(settings=settings, **options)
    shown = frames[typical]
    terminal.say(
        f"{prior.potential.capitalize()} prior on the {prior.transform}: "
        f"weight {shown.weight:.3g} ({'given' if settings.weight else 'chosen'}), "
        f"noise {shown.noise_sd:.2%} of the intensity, {shown.steps} steps"
    )
    if worth is not None:
        terminal.say(f"Sampled {settings.samples} steps, worth about {worth:.0f} independent samples")
    terminal.say(f"Wrote {options['out']}: {len(frames)} {'image' if len(frames) == 1 else 'images'}")
