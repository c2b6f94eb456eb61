"""Every score of one patient. Errors are sCT - CT, in HU unless their name says otherwise.

All of it is NumPy: patients differ in size, and nothing has to compile.
A score that is undefined, such as the MAE in bone of a patient without any, is NaN.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool
from scipy import ndimage

from jaxsct.core.errors import InputError
from jaxsct.core.workers import in_background
from jaxsct.sct.metrics.anatomy import anatomy_scores
from jaxsct.sct.metrics.baselines import baselines
from jaxsct.sct.metrics.similarity import FLOOR_HU, structural_similarity
from jaxsct.sct.metrics.voxel_sums import CAVITY_HU, DENSE_BONE_HU, HU_EDGES, Errors, Spread
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.sct.physics.beam_range import FEWEST_SAMPLES, Rays, band_of_samples
from jaxsct.sct.physics.path_length import path_length_error
from jaxsct.sct.scan import Scan
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import within
from jaxsct.volumes.grids import Grid, Volume, reorient
from jaxsct.volumes.memory_order import memory_order
from jaxsct.volumes.outline import fill_slices
from jaxsct.volumes.registration import BODY_HU

TISSUES = {
    "air": (-math.inf, CAVITY_HU),
    "soft": (CAVITY_HU, BONE_HU),
    "bone": (BONE_HU, math.inf),
    "dense_bone": (DENSE_BONE_HU, math.inf),
}
"""By true CT: above the first value, up to and including the second."""
_CEILING_HU = {2023: 3000.0, 2025: 3071.0}
SKIN_MM = 2.0
_THINNEST_MM = 12.0

_Sums = TypeVar("_Sums", Errors, Spread)


class Evaluation(NamedTuple):
    scores: dict[str, float]
    errors: Errors
    spread: Spread | None
    voxels: Bool[np.ndarray, "x y z"]
    """Those that were scored."""
    body: Bool[np.ndarray, "x y z"]
    """Those and the rest of the CT's body, through which a beam passes."""


def score(synthetic: SyntheticCT, patient: Patient, *, synthrad: int = 2025) -> dict[str, float]:
    """Every score of a synthetic CT against the patient's true CT, by name.

    Those of the uncertainty are there only if `synthetic` has one.
    """
    return evaluate(synthetic, patient, synthrad=synthrad).scores


def quick_score(synthetic: SyntheticCT, patient: Patient) -> dict[str, float]:
    """The scores that count voxels one by one: MAE and mean error, Dice, bone mass and coverage."""
    truth, voxels = _truth_and_voxels(synthetic, patient)
    errors = _count_errors(truth, synthetic.estimate, voxels, synthetic.name)
    scores = error_scores(errors) | _below_skin(truth, synthetic, patient, voxels)
    return scores | _interval_scores(truth, synthetic, voxels)


def evaluate(synthetic: SyntheticCT, patient: Patient, *, synthrad: int = 2025) -> Evaluation:
    """`score`, with the sums behind the curves of error along the HU scale and of calibration."""
    truth, voxels = _truth_and_voxels(synthetic, patient)
    ceiling, estimate, count = ceiling_hu(synthrad), np.asarray(synthetic.estimate), np.count_nonzero(voxels)
    skinless = in_background(_below_skin, truth, synthetic, patient, voxels, True)
    errors = _count_errors(truth, estimate, voxels, synthetic.name, ceiling)
    body = whole_body(patient, voxels)
    similarity = structural_similarity(truth, estimate, voxels, ceiling)
    paths = _path_scores(patient, estimate, voxels, body)
    by_voxel = error_scores(errors) | skinless.result()
    relative = errors.clipped_squares / count / (ceiling - FLOOR_HU) ** 2
    scores = {"mae": by_voxel["mae"], "psnr": -10 * math.log10(relative) if relative else math.inf}
    scores |= similarity._asdict() | by_voxel
    scores |= paths | _interval_scores(truth, synthetic, voxels)
    spread = None
    if synthetic.sd is not None:
        spread = Spread.of(*_values(voxels, truth, estimate, synthetic.sd))
        scores["crps"] = spread.crps / count
    return Evaluation(scores | _range_scores(truth, synthetic, voxels), errors, spread, voxels, body)


def baseline_scores(patient: Patient, evaluation: Evaluation) -> dict[str, dict[str, float]]:
    """The errors in HU and in path length of each of the `baselines`."""
    truth, voxels = np.asarray(patient.ct), evaluation.voxels
    return {
        name: error_scores(_count_errors(truth, hu, voxels, name))
        | _path_scores(patient, hu, voxels, evaluation.body)
        for name, hu in baselines(truth, voxels).items()
    }


def structure_scores(
    synthetic: SyntheticCT, patient: Patient, structure: Bool[np.ndarray, "x y z"]
) -> dict[str, float]:
    """In all of a structure that has a true CT, also where it leaves the mask."""
    truth = np.asarray(patient.ct)
    voxels = structure & np.isfinite(truth)
    scores = error_scores(_count_errors(truth, synthetic.estimate, voxels, synthetic.name))
    volume = {"volume_cm3": np.count_nonzero(voxels) * Grid(truth.shape, patient.affine).voxel_cm3}
    return volume | scores | _interval_scores(truth, synthetic, voxels)


def whole_body(patient: Patient, voxels: Bool[np.ndarray, "x y z"]) -> Bool[np.ndarray, "x y z"]:
    """The voxels, and the CT's tissue that is joined to them. Anything as thin as a couch is left out."""
    truth = np.asarray(patient.ct)
    dense = truth > BODY_HU
    if not (dense & ~voxels).any():
        return voxels
    upright = reorient(Volume(dense, patient.affine), np.eye(4))  # so that the slices are axial
    filled = reorient(Volume(fill_slices(upright.data), upright.affine), patient.affine).data
    core, labels = ~within(~filled, _THINNEST_MM / 2, patient.spacing), np.zeros(dense.shape, np.int32)
    ndimage.label(core, output=labels)
    joined = np.bincount(labels[voxels & core], minlength=labels.max() + 1) > 0
    return voxels | (within(joined[labels], _THINNEST_MM / 2, patient.spacing) & np.isfinite(truth))


def summarise(scores: Sequence[Mapping[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """The mean and the SD of each score, over the patients for whom it is defined."""
    means, sds = {}, {}
    for name in dict.fromkeys(name for each in scores for name in each):
        values = [each[name] for each in scores if not math.isnan(each.get(name, math.nan))]
        means[name] = _ratio(sum(values), len(values))
        squares = sum((value - means[name]) ** 2 for value in values)
        sds[name] = math.sqrt(_ratio(squares, max(len(values) - 1, 0)))
    return means, sds


def scored_voxels(patient: Patient) -> Bool[np.ndarray, "x y z"]:
    """The mask or, without one, the MR's outline; less the voxels whose CT is not known."""
    if patient.mask is None:
        scan = Scan.of(patient)
        voxels = scan.to_file(scan.depth > 0)
    else:
        voxels = np.asarray(patient.mask, bool)
    if patient.ct is not None:
        voxels = np.logical_and(np.isfinite(patient.ct), voxels, out=np.empty_like(patient.ct, bool))
    if not voxels.any():
        raise InputError(f"patient {patient.name} has no voxel with a CT value inside the mask")
    return voxels


def ceiling_hu(synthrad: int) -> float:
    """Where that year's challenge clips CT for PSNR and SSIM."""
    if synthrad not in _CEILING_HU:
        raise InputError(f"the SynthRAD year must be {' or '.join(map(str, _CEILING_HU))}, not {synthrad}")
    return _CEILING_HU[synthrad]


def add_up(sums: Iterable[_Sums]) -> _Sums:
    sums = list(sums)
    return sums[0]._make(map(sum, zip(*sums, strict=True)))


def _truth_and_voxels(synthetic: SyntheticCT, patient: Patient) -> tuple[np.ndarray, np.ndarray]:
    if patient.ct is None:
        raise InputError(f"patient {patient.name} has no CT to score against")
    if synthetic.estimate.shape != patient.ct.shape or not np.allclose(
        synthetic.affine, patient.affine, atol=0.01
    ):
        raise InputError(f"the synthetic CT of patient {patient.name} is not on the patient's grid")
    return np.asarray(patient.ct), scored_voxels(patient)


def _values(voxels: np.ndarray, *volumes: np.ndarray) -> list[np.ndarray]:
    """Those of each volume in the voxels, as float32."""
    voxels, *ordered = memory_order(voxels, *map(np.asarray, volumes))
    return [volume[voxels].astype(np.float32, copy=False) for volume in ordered]


def _count_errors(
    truth: np.ndarray, estimate: np.ndarray, voxels: np.ndarray, name: str, ceiling: float = _CEILING_HU[2025]
) -> Errors:
    errors = Errors.of(*_values(voxels, truth, estimate), ceiling_hu=ceiling)
    if not np.isfinite(errors.absolute).all():
        raise InputError(f"the synthetic CT of patient {name} is not finite inside the mask")
    return errors


def _below_skin(
    truth: np.ndarray, synthetic: SyntheticCT, patient: Patient, voxels: np.ndarray, anatomy: bool = False
) -> dict[str, float]:
    """A mask is often drawn on the CT, so at its rim a model that rightly follows the MR is marked wrong."""
    try:
        scan = Scan.of(patient)
    except InputError:  # an MR that is blank or not finite has no skin
        return {"mae_below_skin": math.nan}
    deep = voxels & scan.to_file(scan.depth >= SKIN_MM)
    total = np.abs(np.subtract(*_values(deep, truth, synthetic.estimate))).sum(dtype=float)
    upright = map(scan.from_file, (truth, synthetic.estimate, deep))
    scores = anatomy_scores(*upright, spacing=scan.spacing) if anatomy else {}
    return {"mae_below_skin": _ratio(total, np.count_nonzero(deep))} | scores


def _path_scores(
    patient: Patient, estimate: np.ndarray, voxels: np.ndarray, body: np.ndarray
) -> dict[str, float]:
    absolute, signed = path_length_error(np.asarray(patient.ct), estimate, voxels, patient.affine, body)
    return {"wepl_mae_mm": absolute, "wepl_me_mm": signed}


def _range_scores(truth: np.ndarray, synthetic: SyntheticCT, voxels: np.ndarray) -> dict[str, float]:
    """How often the 90% bands on range hold the truth, and how wide they are."""
    if synthetic.correlation is None or synthetic.sd is None:
        return {}
    rays, scores = Rays.into(voxels, synthetic.affine), {}
    half = rays.half_widths(synthetic.estimate, synthetic.sd, synthetic.correlation)
    bands = {"range": rays.lengths(synthetic.estimate) + np.outer([-1, 1], half)}
    if len(synthetic.samples) >= FEWEST_SAMPLES:
        bands["sampled_range"] = band_of_samples(np.array([rays.lengths(each) for each in synthetic.samples]))
    true = rays.lengths(truth)
    known = np.isfinite(true)
    for name, (lower, upper) in bands.items():
        scores[f"{name}_coverage"] = _ratio(np.count_nonzero((lower <= true) & (true <= upper)), known.sum())
        scores[f"{name}_width_mm"] = _ratio((upper - lower)[known].sum(), known.sum())
    return scores


def error_scores(errors: Errors) -> dict[str, float]:
    ranges = {"": (-math.inf, math.inf)} | {f"_{name}": bounds for name, bounds in TISSUES.items()}
    scores = {}
    for suffix, (above, up_to) in ranges.items():
        bins = (HU_EDGES[:-1] >= above) & (HU_EDGES[1:] <= up_to)
        for name, sums in ("mae", errors.absolute), ("me", errors.signed):
            scores[name + suffix] = _ratio(sums[bins].sum(), errors.voxels[bins].sum())
    scores |= {"dice_bone": _ratio(*errors.bone), "dice_air": _ratio(*errors.air)}
    return scores | {"bone_mass": _ratio(*errors.mass)}


def _interval_scores(truth: np.ndarray, synthetic: SyntheticCT, voxels: np.ndarray) -> dict[str, float]:
    """Of the 90% bounds as they were predicted, whatever the distribution."""
    if synthetic.lower is None or synthetic.upper is None:
        return {}
    true, lower, upper = _values(voxels, truth, synthetic.lower, synthetic.upper)
    covered, bone = (lower <= true) & (true <= upper), true > BONE_HU
    return {
        "coverage": _ratio(covered.sum(), true.size),
        "coverage_bone": _ratio((covered & bone).sum(), bone.sum()),
        "interval_width": _ratio((upper - lower).sum(dtype=float), true.size),
    }


def _ratio(part: float | np.number, whole: float | np.number) -> float:
    return float(part / whole) if whole else math.nan
