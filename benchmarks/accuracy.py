"""How close each method's synthetic CT comes, on real heads and limbs and on the simulated phantom."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from scipy import ndimage

import jaxsct
from benchmarks.cohorts import split_heads
from benchmarks.timing import options, print_table
from jaxsct.io import read_cohort
from jaxsct.sct import Model, Patient, Settings, cross_validate, quick_score, score, simulate_cohort, train
from jaxsct.sct.features.local import local_features, variance_floor
from jaxsct.sct.fitting import read_samples, train_on
from jaxsct.sct.options import Estimate, VoxelOptions
from jaxsct.sct.scan import Scan

SCORES = "mae", "me", "mae_bone", "mae_dense_bone", "dice_bone", "coverage"
HEADER = "Method", "MAE", "Mean error", "Bone MAE", "Dense bone MAE", "Bone Dice", "Coverage"
LIMB_SCORES = "mae_below_skin", "mae_bone", "dice_bone", "bone_mass", "coverage", "coverage_bone"
LIMB_SCORES += "invented_bone_ml", "lost_bone_ml", "stripes"
THESIS = "gmm", "sgmm", "hmm", "hmrf"
PARTITIONED = "partitioned-gmm", "partitioned-sgmm", "rgmm"
Rows = Iterator[Sequence[object]]


def averages(scores: Sequence[dict[str, float]]) -> list[str]:
    means = (np.nanmean([each[name] for each in scores]) for name in SCORES)
    return [f"{mean:.{digits}f}" for mean, digits in zip(means, (1, 1, 0, 0, 3, 3), strict=True)]


def scored(
    model: Model, patients: Sequence[Patient], estimate: Estimate = "mean", masks: bool = True
) -> list[str]:
    given = (patient if masks else dataclasses.replace(patient, mask=None) for patient in patients)
    predictions = (model.predict(patient, estimate=estimate) for patient in given)
    return averages([quick_score(*pair) for pair in zip(predictions, patients, strict=True)])


def methods(
    training: Sequence[Patient], new: Sequence[Patient], names: Sequence[str], **chosen: object
) -> Rows:
    candidates = [Settings(name, align_training=False, **chosen) for name in names]
    patients = read_samples(training, candidates)
    for settings in candidates:
        model = train_on(patients, settings).model
        yield settings.method, *scored(model, new)
        if "bone_classes" in settings.options.counts:
            hard = dataclasses.replace(model, estimator=dataclasses.replace(model.estimator, hard=True))
            yield f"{settings.method}, hard routing", *scored(hard, new)
        if settings == Settings("gmm", align_training=False):
            yield "gmm, no masks", *scored(model, new, masks=False)


def gated(training: Sequence[Patient], new: Sequence[Patient], head: Patient) -> None:
    model = train(training)
    print_table("A whole head", HEADER, whole_head(model, head))
    rows = [
        ("gated", *scored(model, new)),
        ("gated, median", *scored(model, new, "median")),
        ("gated, no masks", *scored(model, new, masks=False)),
    ]
    print_table("Heads: the gated mixture", HEADER, rows)
    covered = []
    for patient in new:
        synthetic = model.predict(patient)
        inside = ((synthetic.lower <= patient.ct) & (patient.ct <= synthetic.upper))[patient.mask]
        tissue = np.digitize(synthetic.estimate[patient.mask], [-200, 200])
        covered.append([inside[tissue == kind].mean() for kind in range(3)])
    print_table(
        "Coverage by predicted tissue", ["Air", "Soft tissue", "Bone"], [np.mean(covered, 0).tolist()]
    )


def precision(training: Sequence[Patient], new: Sequence[Patient]) -> Rows:
    """The start is drawn once, as the two precisions draw different random numbers."""

    def rows(patient: Patient) -> np.ndarray:
        scan = Scan.of(patient)
        sites = np.flatnonzero(scan.from_file(patient.mask))
        return np.column_stack(
            [scan.from_file(patient.ct).take(sites), local_features(scan, sites, VoxelOptions())]
        )

    data, scoring = np.concatenate([rows(patient)[::12] for patient in training]), [*map(rows, new)]
    start = jaxsct.gmm(data, 24, key=jax.random.key(0), floor=variance_floor(data.shape[1], VoxelOptions()))
    for dtype in np.float32, np.float64:
        with jax.enable_x64(dtype is np.float64):
            model = jax.tree.map(lambda leaf, dtype=dtype: leaf.astype(dtype), start)
            result = jaxsct.fit(model, data.astype(dtype), max_steps=60, tol=0)
            joined = np.concatenate(scoring)[::4].astype(dtype)
            mae = np.abs(result.value.regress(joined[:, 1:]).mean() - joined[:, 0]).mean()
            yield dtype.__name__, f"{mae:.2f}", f"{np.diff(result.history).min():.1e}"


def limbs(cohort: Sequence[Patient]) -> Rows:
    """Each patient, by the model of the other two of three folds."""
    comparison = cross_validate(cohort, [Settings()], folds=3, refit=False)
    for index, patient in enumerate(cohort):
        scores = score(synthetic := comparison.predict(0, index, patient), patient)
        yield patient.name, *(f"{scores[name]:.3g}" for name in LIMB_SCORES), " ".join(synthetic.flags)


def whole_head(model: Model, head: Patient) -> Rows:
    for name, three_planes in ("Three planes", True), ("Axial slices", False):
        estimator = dataclasses.replace(model.estimator, three_planes=three_planes)
        yield name, *scored(dataclasses.replace(model, estimator=estimator), [head])


def bent(patient: Patient, seed: int) -> Patient:
    """With the CT of a single plane moved by a smooth random field, 5 mm long in the root mean square."""
    plane, rng = patient.ct[..., 0], np.random.default_rng(seed)
    field = np.stack([ndimage.gaussian_filter(rng.standard_normal(plane.shape), 25) for _ in range(2)])
    field *= 5 / np.sqrt((field**2).sum(0).mean()) / patient.spacing[:2, None, None]
    ct = ndimage.map_coordinates(plane, np.indices(plane.shape) + field, order=1, mode="nearest")
    return dataclasses.replace(patient, ct=ct[..., None])


def misaligned(training: Sequence[Patient], new: Sequence[Patient]) -> Rows:
    forty = [training[index] for index in np.linspace(0, len(training) - 1, 40).astype(int)]
    moved = [bent(patient, seed) for seed, patient in enumerate(forty)]
    yield "as given", *scored(train(forty), new)
    yield "bent", *scored(train(moved), new)
    yield "bent, and not aligned", *scored(train(moved, Settings(align_training=False)), new)


def adapted(cohort: Sequence[Patient]) -> Rows:
    """The third character of a head's name is its centre."""
    cohort = sorted(cohort, key=lambda patient: patient.name)
    first, others = ([each for each in cohort if (each.name[2] == "C") == own] for own in (False, True))
    model, four, new = train(first), others[:4], others[4:]
    yield "centres A and B", *scored(model, new)
    yield "four of centre C", *scored(train(four), new)
    yield "adapted on those four", *scored(train(four, start=model), new)


def field_folds(name: str, cohort: Sequence[Patient]) -> Rows:
    """Every leave-one-out fold for five seeds, at a size that the thesis's model would have."""
    steps, finite = [], 0
    for seed in range(5):
        settings = Settings("hmrf", classes=8, features="raw", voxels=2**17, seed=seed, align_training=False)
        patients = read_samples(cohort, [settings])
        for out in range(len(patients)):
            kept, seen = patients[:out] + patients[out + 1 :], []
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "EM was still improving")
                fitted = train_on(kept, settings, lambda *at, seen=seen: seen.append(at)).model.estimator
            steps.append(seen[-1][1])
            finite += all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted))
    yield name, len(steps), finite, min(steps), max(steps)


def main() -> None:
    sections = ["phantom", "folds", "gated", "thesis", "raw", "partitioned", "precision"]
    sections += ["limbs", "eight", "effort", "misaligned", "adapted"]
    chosen = options(__doc__, sections)
    if "phantom" in chosen.sections:
        *training, first, second = simulate_cohort(6, size=64, seed=11)
        for features in "raw", "local":
            rows = methods(training, [first, second], THESIS, features=features)
            print_table(f"Simulated heads, {features} features", HEADER, rows)
    if "folds" in chosen.sections:
        header = ["Cohort", "Converged fits", "Finite", "Fewest steps", "Most steps"]
        cohorts = {"phantom": simulate_cohort(6, size=64)}
        cohorts |= {"limbs": list(read_cohort(chosen.data / "limbs"))} if chosen.data else {}
        print_table("HMRF folds", header, (row for pair in cohorts.items() for row in field_folds(*pair)))
    if chosen.data is None:
        return
    training, new = split_heads(chosen.data)
    if "gated" in chosen.sections:
        gated(training, new, read_cohort(chosen.data / "whole-head")[0])
    for section, names in ("thesis", THESIS), ("raw", THESIS), ("partitioned", PARTITIONED):
        if section in chosen.sections:
            features = "raw" if section == "raw" else "local"
            print_table(
                f"Heads, {features} features", HEADER, methods(training, new, names, features=features)
            )
    if "precision" in chosen.sections:
        print_table("Precision", ["Type", "MAE", "Least gain of a step"], precision(training, new))
    if "limbs" in chosen.sections:
        print_table("Limbs", ["Patient", *LIMB_SCORES, "Flags"], limbs(read_cohort(chosen.data / "limbs")))
    if "eight" in chosen.sections:
        print_table("Eight heads", HEADER, [("gated", *scored(train(training[::11][:8]), new))])
    if "effort" in chosen.sections:
        print_table("More effort", HEADER, [("4", *scored(train(training, Settings(effort=4)), new))])
    if "misaligned" in chosen.sections:
        print_table("Forty heads", ["Training CTs", *HEADER[1:]], misaligned(training, new))
    if "adapted" in chosen.sections:
        print_table("Centre C's other heads", ["Trained on", *HEADER[1:]], adapted([*training, *new]))


if __name__ == "__main__":
    main()
