"""What `reconstruct` and `deconvolve` share: their options, and what they print."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

from jaxsct.cli import options, terminal


class Options(NamedTuple):
    prior: Annotated[
        Literal["laplace", "gaussian", "student", "cauchy", "lp", "spike-slab", "patches"],
        typer.Option(
            help="The distribution of the coefficients. Laplace on the gradient is total variation. "
            "Patches learns a prior from the image itself, which is sharper and slower."
        ),
    ] = "laplace"
    transform: Annotated[
        Literal["gradient", "wavelet", "laplacian", "dct", "identity"],
        typer.Option(help="Where the image is sparse."),
    ] = "gradient"
    weight: Annotated[
        float | None,
        typer.Option(
            help="The prior's weight, relative to the image's intensity. By default chosen from the data."
        ),
    ] = None
    wavelet: Annotated[str, typer.Option(help="For --transform wavelet: haar, db2, db4, sym4, ...")] = "db2"
    spins: Annotated[
        int, typer.Option(min=1, max=64, help="Shifts of the wavelet grid (cycle spinning).")
    ] = 4
    noise_sd: Annotated[
        float | None,
        typer.Option(help="The noise's standard deviation in the input's units. By default estimated."),
    ] = None
    max_steps: Annotated[
        int, typer.Option(min=1, max=100_000, help="The most steps, of five ADMM sweeps each.")
    ] = 200
    tol: Annotated[float, typer.Option(min=0, help="Stop at this relative residual.")] = 0.04
    estimate: Annotated[
        Literal["map", "mean"],
        typer.Option(help="The most probable image, or the posterior mean by sampling."),
    ] = "map"
    sd: Annotated[Path | None, typer.Option(help="Also write the SD of each pixel's error, by sampling.")] = (
        None
    )
    samples: Annotated[int, typer.Option(min=10, max=10**7, help="Steps of the sampler.")] = 2000
    chains: Annotated[int, typer.Option(min=1, max=64, help="Chains that share those steps.")] = 2
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The sampler's seed.")] = 0
    overwrite: options.Overwrite = False


def run(
    name: str,
    shared: Options,
    nonnegative: bool = False,
    temporal_prior: str = "gradient",
    **files: Any,
) -> None:
    """Call the named workflow with a command's own options, and with the shared ones as its settings."""
    from jaxsct import workflows
    from jaxsct.inverse import Prior, Solver
    from jaxsct.workflows import ImagingSettings

    prior = Prior(shared.prior, shared.transform, shared.wavelet, shared.spins, nonnegative, temporal_prior)
    named = {key: value for key, value in shared._asdict().items() if key in ImagingSettings._fields}
    with terminal.progress() as progress:
        settings = ImagingSettings(Solver(prior, shared.max_steps, shared.tol), progress=progress, **named)
        result = getattr(workflows, name)(settings=settings, **files)
    frames, typical, worth, ratio = result[:4]
    title = "Patches" if prior.patches else f"{shared.prior.capitalize()} prior on the {prior.transform}"
    shown = frames[typical]
    terminal.say(
        f"{title}: weight {shown.weight:.3g} ({'given' if settings.weight else 'chosen'}), "
        f"noise {shown.noise_sd:.2%} of the intensity, {shown.steps} steps"
    )
    if ratio:
        terminal.say(f"Frames linked by the {prior.temporal} prior, at {ratio:.3g} times that weight")
    if worth is not None:
        source = "that prior" if settings.weight and not prior.patches else "a prior fitted to the data"
        terminal.say(
            f"Sampled {settings.samples} steps under {source}, worth about {worth:.0f} independent samples; "
            f"R-hat {max(each.r_hat for each in result.posteriors):.2f}"
        )
    kind = "series" if ratio else "image" if len(frames) == 1 else "images"
    terminal.say(f"Wrote {files['out']}: {len(frames)} {kind}")
    terminal.conclude(result.findings)
