from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct import levy, workflows
from jaxsct.cli import options, terminal
from jaxsct.core.errors import InputError

EXAMPLES = (
    "jaxsct simulate process levy --noise stable --alpha 1.2 --out flight.csv",
    "jaxsct simulate process fractional --hurst 0.3 --out fbm.png",
    "jaxsct simulate process mondrian --out mondrian.png",
    "jaxsct simulate process field --hurst 1.25 --noise poisson --ndim 3 --out field.nii.gz",
)

_SIZES = {1: 1000, 2: 512, 3: 128}
_IMPULSES = 30
_APPLIES_TO = {
    "--rate": ("poisson",),
    "--alpha": ("stable",),
    "--degrees": ("student",),
    "--hurst": ("fractional", "field"),
    "--pole": ("differential",),
    "--ndim": ("field", "mondrian"),
    "--no-periodic": ("field",),
}


def process(
    out: Annotated[Path, typer.Option(help="A .npy, .mat, .csv, .tif or .nii(.gz); or a .png to look at.")],
    kind: Annotated[
        Literal["levy", "fractional", "differential", "mondrian", "field"],
        typer.Argument(
            help="The whitening operator: levy is D, fractional a power of D, differential a product of "
            "D - pole, mondrian DxDy, and field a fractional Laplacian."
        ),
    ] = "levy",
    noise: Annotated[
        Literal["gaussian", "laplace", "poisson", "cauchy", "stable", "student"] | None,
        typer.Option(help="The white noise. By default gaussian, and poisson for mondrian."),
    ] = None,
    scale: Annotated[
        float, typer.Option(help="The noise's scale or SD; for poisson, an impulse's SD.")
    ] = 1.0,
    rate: Annotated[
        float | None,
        typer.Option(help=f"Of poisson: impulses in a unit cell. By default {_IMPULSES} in all."),
    ] = None,
    alpha: Annotated[float | None, typer.Option(help="Of stable: in (0, 2], by default 1.5.")] = None,
    degrees: Annotated[float | None, typer.Option(help="Of student: by default 3.")] = None,
    hurst: Annotated[float | None, typer.Option(help="Of fractional and field: by default 0.75.")] = None,
    pole: Annotated[
        list[str] | None,
        typer.Option(help="Of differential, once for each: -0.1, or -0.01+0.2j, which brings its conjugate."),
    ] = None,
    ndim: Annotated[
        int | None, typer.Option(min=2, max=3, help="Of field and mondrian: by default 2.")
    ] = None,
    periodic: Annotated[bool, typer.Option(help="Of field: wrap around, or be pinned at the corner.")] = True,
    size: Annotated[
        int | None, typer.Option(min=2, max=2**30, help="Samples a side. By default 1000, 512² or 128³.")
    ] = None,
    step: Annotated[float, typer.Option(help="The distance between samples.")] = 1.0,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same samples.")
    ] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a sparse or Gaussian stochastic process: a signal, an image or a volume."""
    noise = noise or ("poisson" if kind == "mondrian" else "gaussian")
    given = rate, alpha, degrees, hurst, pole, ndim, None if periodic else True
    for (option, owners), value in zip(_APPLIES_TO.items(), given, strict=True):
        if value is not None and not {kind, noise} & set(owners):
            raise InputError(f"{option} is for {' and '.join(owners)}, not for {kind} with --noise {noise}")
    ndim = ndim or (2 if kind in ("field", "mondrian") else 1)
    shape = (size or _SIZES[ndim],) * ndim

    from jaxsct.core.checks import check_range

    check_range("--step", step, 1e-12, 1e12, "[]")
    check_range("--scale", scale, 1e-18, 1e18, "[]")
    rate = _IMPULSES / (shape[0] * step) ** ndim if rate is None else rate
    white = _noise(noise, scale, rate, alpha, degrees)
    model = _model(kind, white, 0.75 if hurst is None else hurst, pole or [], ndim, periodic)
    workflows.write_simulated_process(out, model, shape, step=step, seed=seed, overwrite=overwrite)
    terminal.say(f"Wrote {out}: {' x '.join(map(str, shape))} samples, {kind} with {noise} noise")


def _noise(name: str, scale: float, rate: float, alpha: float | None, degrees: float | None) -> "levy.Noise":
    match name:
        case "poisson":
            return levy.CompoundPoisson(rate, levy.Gaussian(scale))
        case "stable":
            return levy.SymmetricStable(1.5 if alpha is None else alpha, scale)
        case "student":
            return levy.Student(3.0 if degrees is None else degrees, scale)
    return {"gaussian": levy.Gaussian, "laplace": levy.Laplace, "cauchy": levy.Cauchy}[name](scale)


def _model(
    kind: str, noise: "levy.Noise", hurst: float, poles: list[str], ndim: int, periodic: bool
) -> "levy.Process":
    match kind:
        case "fractional" if isinstance(noise, levy.Gaussian) and hurst < 1:
            return levy.FractionalBrownianMotion(hurst, noise.sd)
        case "fractional":
            return levy.fractional_motion(hurst, noise)
        case "differential":
            return levy.Process(noise, levy.Differential(*_poles(poles)))
        case "mondrian":
            return levy.Process(noise, levy.MixedDerivative(ndim))
        case "field":
            return levy.self_similar_field(hurst, ndim, noise, periodic)
    return levy.Process(noise)


def _poles(words: list[str]) -> list[complex]:
    try:
        poles = [complex(word.replace(" ", "").replace("i", "j")) for word in words]
    except ValueError:
        poles = []
    if not poles:
        raise InputError("differential needs one or more of --pole, each a number such as -0.1 or -0.01+0.2j")
    return poles + [pole.conjugate() for pole in poles if pole.conjugate() not in poles]
