"""Reconstructing MR images and deconvolving pictures, from files to files."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from jaxsct.core.checks import check_range
from jaxsct.core.errors import InputError, about, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.inverse.imaging.deconvolution import deconvolution_problem
from jaxsct.inverse.imaging.posterior import ErrorBars, error_bars
from jaxsct.inverse.imaging.priors import Solver
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.imaging.restore import Restored, restore_series
from jaxsct.inverse.imaging.weight import linked
from jaxsct.io.digests import input_digest
from jaxsct.io.formats.arrays import array_files
from jaxsct.io.formats.pictures import check_holds, read_picture, write_picture
from jaxsct.io.mri.images import as_volumes, image_files, nifti_affine, write_images
from jaxsct.io.mri.psf import read_psf
from jaxsct.io.mri.scans import read_scan
from jaxsct.io.outputs import output_file

File = str | os.PathLike[str]


class Restoration(NamedTuple):
    """Each frame's most probable image, and which frame the weight was chosen on."""

    frames: Sequence[Restored]
    typical: int
    independent_samples: float | None
    """What the sampler's steps were worth on the worst frame, if there was any sampling."""
    temporal_ratio: float | None = None
    posteriors: Sequence[ErrorBars] = ()
    findings: Sequence[Finding] = ()
    draws: Sequence[np.ndarray] = ()
    """Of a scan: magnitudes from the posterior, each laid out as the NIfTI file is."""


class ImagingSettings(NamedTuple):
    """What `reconstruct` and `deconvolve` share. The names are those of the commands' options."""

    solver: Solver = Solver()
    weight: float | None = None
    noise_sd: float | None = None
    estimate: str = "map"
    sd: File | None = None
    samples: int = 2000
    seed: int = 0
    progress: Progress = silently
    overwrite: bool = False
    chains: int = 2
    draws: int = 0
    """How many images to keep from the posterior. The commands have no such option."""


def reconstruct_scan(
    kspace: File,
    out: File,
    settings: ImagingSettings | None = None,
    *,
    trajectory: File | None = None,
    maps: File | None = None,
    noise: File | None = None,
    temporal: bool = False,
    temporal_ratio: float | None = None,
    **layout: Any,
) -> Restoration:
    """Do what `jaxsct reconstruct` does. `layout` holds its `size`, `units`, `centring` and `axes`."""
    settings = settings or ImagingSettings()
    kspace, outputs = Path(kspace), _outputs(Path(out), settings)
    trajectory, maps, noise = (Path(each) if each else None for each in (trajectory, maps, noise))
    files = [image_files(path) for path in outputs]
    inputs = [file for path in (kspace, trajectory, maps, noise) if path for file in array_files(path)]
    if temporal_ratio is not None:
        check_range("--temporal-ratio", temporal_ratio)
    if not temporal and (temporal_ratio or getattr(settings.solver.prior, "temporal", "") == "low-rank"):
        raise InputError("--temporal-ratio and --temporal-prior go with --temporal")
    scan = read_scan(kspace, trajectory, maps, noise, temporal=temporal, noise_sd=settings.noise_sd, **layout)
    for path in outputs:
        nifti_affine(path, scan)
    # The matrices of a plane are small, and BLAS's threads would spin on the cores that the solver needs.
    with (
        _staged(files, array_files(kspace), inputs, settings) as staged,
        threadpool_limits(1 if min(scan.grid) == 1 else None, "blas"),
    ):
        typical = scan.problem(scan.strongest)
        if temporal and temporal_ratio is None:
            temporal_ratio = np.asarray(linked(typical, settings.solver).temporal_ratio).item()

        def problem(index: int) -> Problem:
            own = typical if index == scan.strongest else scan.problem(index)
            return own.with_temporal_ratio(temporal_ratio) if temporal_ratio else own

        magnitude = outputs[0].suffix.lower() not in (".cfl", ".npy")
        restoration, *images = _restore(problem, len(scan), scan.strongest, settings, magnitude)
        for path, frames in zip(staged, images, strict=False):
            write_images(path, scan, scan.assemble(frames))
    drawn = zip(*(bars.draws for bars in restoration.posteriors), strict=True)
    draws = [as_volumes(scan, scan.assemble(frames)) for frames in drawn]
    return restoration._replace(temporal_ratio=temporal_ratio, draws=draws)


def deconvolve_picture(
    image: File,
    psf: File,
    out: File,
    settings: ImagingSettings | None = None,
    *,
    noise_model: Literal["gaussian", "poisson"] = "gaussian",
    psf_as_is: bool = False,
) -> Restoration:
    """Do what `jaxsct deconvolve` does. `psf` is a file, or a description such as `"disk:7"`."""
    settings = settings or ImagingSettings()
    if noise_model == "poisson" and (settings.sd or settings.estimate == "mean"):
        raise InputError("--sd and --estimate mean are for Gaussian noise, not for --noise-model poisson")
    image, out = Path(image), Path(out)
    files = [[path] for path in _outputs(out, settings)]
    picture = read_picture(image)
    spread = replace(picture, data=picture.data.astype("float32"), alpha=None) if settings.sd else picture
    check_holds(out, picture)
    check_holds(Path(settings.sd or out), spread)
    kernel = read_psf(os.fspath(psf), picture, psf_as_is)
    frames = picture.frames(kernel.ndim)

    def problem(index: int) -> Problem:
        with about(image):
            return deconvolution_problem(
                frames[index], kernel, noise_sd=settings.noise_sd, noise_model=noise_model
            )

    typical = max(range(len(frames)), key=lambda index: frames[index].std(dtype=float))
    with _staged(files, [image], [image, Path(psf)], settings) as staged:
        restoration, images, sds = _restore(problem, len(frames), typical, settings, False)
        write_picture(staged[0], picture.with_frames(images))
        if settings.sd:
            write_picture(staged[1], spread.with_frames(sds))
    return restoration


def _outputs(out: Path, settings: ImagingSettings) -> list[Path]:
    """The files to be written, once the settings are found to go together."""
    for name, value in ("--weight", settings.weight), ("--noise-sd", settings.noise_sd):
        check_range(name, 1 if value is None else value)
    if (settings.sd or settings.estimate == "mean") and getattr(
        settings.solver.prior, "potential", ""
    ) == "spike-slab":
        raise InputError("--sd and --estimate mean need a prior with a density, which spike-slab is not")
    if settings.sd and str(Path(settings.sd).resolve()).lower() == str(out.resolve()).lower():
        raise InputError(f"--sd and --out both name {out}")
    return [out, Path(settings.sd)] if settings.sd else [out]


@contextlib.contextmanager
def _staged(
    outputs: list[list[Path]], measured: list[Path], inputs: list[Path], settings: ImagingSettings
) -> Iterator[list[Path]]:
    """Priors and weights are found by trial, so only what was measured tells one run from another."""
    with contextlib.ExitStack() as stack:
        runs = ({"input": input_digest(*measured), "map": kind} for kind in ("image", "sd"))
        yield [
            stack.enter_context(output_file(path, run, settings.overwrite, inputs, beside))
            for (path, *beside), run in zip(outputs, runs, strict=False)
        ]


def _restore(
    problem: Callable[[int], Problem], count: int, typical: int, settings: ImagingSettings, magnitude: bool
) -> tuple[Restoration, list[np.ndarray], list[np.ndarray]]:
    """Also gives each frame's estimate and, if there was any sampling, its SD or that of its `magnitude`."""
    solver, images, sds, posteriors, findings = settings.solver, [], [], [], []
    frames: list[Restored] = []
    settings.progress("Images", 0, count)
    for index, frame in enumerate(restore_series(problem, count, typical, solver, settings.weight)):
        frames.append(frame)
        images.append(frame.image)
        if settings.sd or settings.estimate == "mean" or settings.draws:
            posteriors.append(bars := _sampled(problem(index), settings, index))
            images[-1] = bars.mean if settings.estimate == "mean" else frame.image
            # The SD is the error of the image that is written, so it includes its distance from the mean.
            if magnitude:
                sds.append(np.hypot(bars.magnitude_sd, np.abs(images[-1]) - np.abs(bars.mean)))
            else:
                sds.append(np.hypot(bars.sd, np.abs(images[-1] - bars.mean)))
        settings.progress("Images", index + 1, count)
    if short := sum(not frame.converged for frame in frames):
        limits = f"--max-steps {solver.max_steps}, short of --tol {solver.tol:g}"
        warn(f"{short} of {count} images stopped at {limits}", stacklevel=3)
    if unmixed := [bars.r_hat for bars in posteriors if not bars.mixed]:
        what = f"The sampler has not mixed in {len(unmixed)} of {count} images (R-hat {max(unmixed):.2f})"
        findings.append(Finding(f"{what}, so the SD may be too small.", "Raise --samples."))
    warn_of(findings, 3)
    worth = min((bars.effective_samples for bars in posteriors), default=None)
    return Restoration(frames, typical, worth, None, posteriors, findings), images, sds


def _sampled(problem: Problem, settings: ImagingSettings, index: int) -> ErrorBars:
    key = jax.random.fold_in(jax.random.key(settings.seed), index)
    counts = {name: getattr(settings, name) for name in ("samples", "chains", "draws")}
    known = settings.noise_sd is not None
    return error_bars(problem, settings.solver, settings.weight, key=key, noise_known=known, **counts)
