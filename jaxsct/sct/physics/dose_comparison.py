"""Two doses compared: gamma pass rates and dose-volume histograms (DVH), as a whole and in each structure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.errors import InputError, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.sct.physics.gamma import gamma_index
from jaxsct.volumes.grids import Volume, resample

Criterion = tuple[float, float]
"""In percent and in mm."""
CRITERIA: tuple[Criterion, ...] = (3, 3), (2, 2), (1, 1)
WHOLE = "whole volume"
VOLUME_PERCENT = np.linspace(0, 100, 201)
DVH_FIGURES = "d98", "d95", "d2", "mean"


class Region(NamedTuple):
    name: str
    figures: dict[str, float]
    dvh: Float[np.ndarray, "2 levels"]
    """In the reference and in the evaluated dose: the least dose in the hottest `VOLUME_PERCENT`."""
    voxels: Bool[np.ndarray, "i j k"]
    """On the reference's grid."""


class DoseComparison(NamedTuple):
    """What `compare_doses` finds. Its first region is all that lies above the threshold."""

    reference: Volume
    difference: Float[np.ndarray, "i j k"]
    """Evaluated less reference, on the reference's grid."""
    gammas: dict[Criterion, Float[np.ndarray, "i j k"]]
    regions: list[Region]
    findings: tuple[Finding, ...] = ()


def gamma_name(criterion: Criterion) -> str:
    return "gamma_{:g}_{:g}".format(*criterion)


def compare_doses(
    reference: Volume,
    evaluated: Volume,
    structures: Mapping[str, Volume] | None = None,
    *,
    criteria: Sequence[Criterion] = CRITERIA,
    **options: Any,
) -> DoseComparison:
    """Gamma pass rates, D98, D95, D2 and mean dose, overall and in each structure.

    Each structure is a boolean volume on any grid, at whose voxels both doses are interpolated. The
    `options` are those of `gamma_index`.
    """
    if not reference.data.max() > 0:
        raise InputError("the reference dose is zero everywhere")
    gammas = {each: gamma_index(reference, evaluated, *each, **options) for each in criteria}
    counted, on_grid = np.isfinite(gammas[criteria[0]]), resample(evaluated, reference.grid)
    if not counted.any():
        raise InputError(
            f"the evaluated dose ({evaluated.grid}) covers no voxel above the threshold in the reference "
            f"({reference.grid})"
        )
    findings = []
    if beyond := np.count_nonzero(np.isnan(on_grid) & (reference.data >= reference.data[counted].min())):
        what = f"{beyond:,} voxels above the threshold lie beyond the evaluated dose's grid, and are left out"
        if beyond > 0.01 * counted.sum():
            warn_of(findings := [Finding(f"{what}.", "Compute both doses on one grid.")])
        else:
            warn(what)

    def region(name: str, mask: Volume) -> Region:
        voxels = resample(mask, reference.grid, outside=0) >= 0.5
        inside = voxels & counted
        doses = np.array([resample(each, mask.grid)[mask.data] for each in (reference, evaluated)])
        known = np.isfinite(doses.sum(0))
        figures = {"volume_cm3": len(known) * mask.grid.voxel_cm3}
        for criterion, gamma in gammas.items():
            figures[gamma_name(criterion)] = float(np.mean(gamma[inside] < 1)) if inside.any() else math.nan
        figures["covered"] = float(known.mean()) if len(known) else math.nan
        seen = resample(Volume(counted, reference.affine), mask.grid, outside=0)[mask.data] >= 0.5
        figures["counted"] = float(seen.mean()) if inside.any() else 0.0
        dvh, more = _histogram(doses[:, known])
        return Region(name, figures | more, dvh, voxels)

    regions = [region(WHOLE, Volume(counted, reference.affine))]
    regions += [region(name, mask) for name, mask in (structures or {}).items()]
    if cut := [each.name for each in regions if each.figures["covered"] < 0.99]:
        warn(
            f"the doses' grids do not cover all of {', '.join(cut)}; the figures are of the part that they do"
        )
    return DoseComparison(reference, on_grid - reference.data, gammas, regions, tuple(findings))


def _histogram(doses: Float[np.ndarray, "2 points"]) -> tuple[np.ndarray, dict[str, float]]:
    doses = np.sort(doses) if doses.size else np.full((2, 1), np.nan)
    dvh = doses[:, np.rint((doses.shape[1] - 1) * (1 - VOLUME_PERCENT / 100)).astype(int)]
    values = np.c_[dvh[:, np.searchsorted(VOLUME_PERCENT, [98, 95, 2])], doses.mean(1, dtype=float)]
    figures = {}
    for name, (first, second) in zip(DVH_FIGURES, values.T.tolist(), strict=True):
        figures[f"{name}_reference"], figures[f"{name}_evaluated"] = first, second
        figures[f"{name}_difference_percent"] = 100 * (second / first - 1) if first else math.nan
    return dvh, figures
