"""The one name and rounding of each score in all tables, and what the scores say in words."""

import math
from collections.abc import Collection, Mapping, Sequence

from jaxsct.report.tables import Table, format_cell

Rows = Collection[tuple[str, Mapping[str, float]]]
_COLUMNS = {
    "mae": ("MAE", 1),
    "mae_below_skin": ("MAE below skin", 1),
    "me": ("Mean error", 1),
    "mae_soft": ("MAE soft", 1),
    "mae_bone": ("MAE bone", 1),
    "mae_air": ("MAE air", 1),
    "dice_bone": ("Dice bone", 3),
    "dice_air": ("Dice air", 3),
    "bone_mass": ("Bone mass", 2),
    "psnr": ("PSNR (dB)", 2),
    "ssim": ("SSIM", 3),
    "ms_ssim": ("MS-SSIM", 3),
    "wepl_mae_mm": ("WEPL (mm)", 2),
    "crps": ("CRPS", 1),
    "coverage": ("Coverage", 3),
    "coverage_bone": ("Coverage bone", 3),
    "range_coverage": ("Range coverage", 3),
    "range_width_mm": ("Range band (mm)", 1),
    "volume_cm3": ("Volume (cm³)", 1),
    "optimistic_mae": ("Optimistic MAE", 1),
    "optimistic_mae_bone": ("Optimistic MAE bone", 1),
    "optimistic_dice_bone": ("Optimistic Dice bone", 3),
    "moved_mm": ("CT moved (mm)", 1),
    "invented_bone_ml": ("Invented bone (ml)", 1),
    "lost_bone_ml": ("Lost bone (ml)", 1),
    "stripes": ("Stripes", 1),
}
ERRORS, OTHERS, ANATOMY = tuple(_COLUMNS)[:9], tuple(_COLUMNS)[9:18], tuple(_COLUMNS)[-3:]
"""Each fits across a printed page."""
_TOO_NARROW, _TOO_WIDE = 0.85, 0.95
_TOO_NARROW_IN_BONE = 0.8
"""Even right intervals hold less than 90% of the voxels that are chosen for being high."""
_BONE_MASS = 0.9, 1.1


def labels(names: Sequence[str]) -> list[str]:
    return [_COLUMNS[name][0] for name in names]


def cells(scores: Mapping[str, float], names: Sequence[str]) -> list[str]:
    return [format_cell(scores.get(name, math.nan), _COLUMNS[name][1]) for name in names]


def score_table(title: str, first: str, rows: Rows, wanted: Sequence[str], note: str = "") -> Table:
    """Each row's name, and those of the `wanted` scores that any row has."""
    shown = [name for name in wanted if any(name in scores for _, scores in rows)]
    return Table(title, [first, *labels(shown)], [[name, *cells(own, shown)] for name, own in rows], note)


def conclusions(
    means: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]], patients: int
) -> list[str]:
    others = " and ".join(f"{scores['mae']:.0f} for {name}" for name, scores in baselines.items())
    sentences = [
        f"Over {patients} patient{'s' * (patients > 1)} the MAE is {means['mae']:.0f} HU, against {others}. "
        f"The mean error is {means['me']:+z.0f} HU."
    ]
    if (mass := means["bone_mass"]) < _BONE_MASS[0] or mass > _BONE_MASS[1]:
        sentences.append(f"The sCT is biased in bone: it has {mass:.0%} of the true bone mass.")
    if "coverage" in means:
        sentences.append(_intervals(means["coverage"], means["coverage_bone"]))
    for name, bands in ("range", "bands on range"), ("sampled_range", "bands on range from the samples"):
        if math.isfinite(held := means.get(f"{name}_coverage", math.nan)):
            sentences.append(
                f"The 90% {bands} are {means[f'{name}_width_mm']:.1f} mm wide and hold {held:.0%} of the "
                f"rays, so they {_verdict(held)}."
            )
    return sentences


def _intervals(overall: float, bone: float) -> str:
    held = f"The 90% intervals hold {overall:.0%} of the voxels"
    if math.isnan(bone):
        return f"{held}, so they {_verdict(overall)}."
    if overall >= _TOO_NARROW and bone < _TOO_NARROW_IN_BONE:
        return (
            f"{held} but only {bone:.0%} of true bone, so they cannot be trusted where there may be bone. "
            f"The limit there is {_TOO_NARROW_IN_BONE:.0%}."
        )
    return f"{held} and {bone:.0%} of true bone, so they {_verdict(overall, bone=True)}."


def _verdict(coverage: float, *, bone: bool = False) -> str:
    limits = f"the limits are {_TOO_NARROW:.0%} to {_TOO_WIDE:.0%} in the mean of the patients"
    limits += f", and at least {_TOO_NARROW_IN_BONE:.0%} in bone" * bone
    if coverage < _TOO_NARROW:
        return f"are too narrow and cannot be trusted ({limits})"
    verdict = (
        "are wider than they need be" if coverage > _TOO_WIDE else "can be trusted for patients like these"
    )
    return f"{verdict} ({limits})"
