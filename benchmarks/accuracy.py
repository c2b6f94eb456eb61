"""How close each method's synthetic CT comes, on real heads and limbs and on the simulated phantom."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

import jaxsct
from benchmarks.cohorts import split_heads
from benchmarks.timing import options, print_table
from jaxsct.io import read_cohort
from jaxsct.sct import Model, Patient, Settings, cross_validate, quick_score, simulate_cohort, train
from jaxsct.sct.features.local import local_features, variance_floor
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Estimate
from jaxsct.sct.training.train import read_samples, train_on

SCORES = "mae", "me", "mae_bone", "mae_dense_bone", "dice_bone", "coverage"
HEADER = "Method", "MAE", "Mean error", "Bone MAE", "Dense bone MAE", "Bone Dice", "Coverage"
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
    candidates = [Settings(name, **chosen) for name in names]
    patients = read_samples(training, candidates)
    for settings in candidates:
        model = train_on(patients, settings)
        yield settings.method, *scored(model, new)
        if settings.is_partitioned:
            hard = dataclasses.replace(model, estimator=dataclasses.replace(model.estimator, hard=True))
            yield f"{settings.method}, hard routing", *scored(hard, new)
        if settings == Settings("gmm"):
            yield "gmm, no masks", *scored(model, new, masks=False)


def gated(training: Sequence[Patient], new: Sequence[Patient]) -> None:
    model = train(training)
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
            [scan.from_file(patient.ct).take(sites), local_features(scan, sites, Settings())]
        )

    data, scoring = np.concatenate([rows(patient)[::12] for patient in training]), [*map(rows, new)]
    start = jaxsct.gmm(data, 24, key=jax.random.key(0), floor=variance_floor(data.shape[1], Settings()))
    for dtype in np.float32, np.float64:
        with jax.enable_x64(dtype is np.float64):
            model = jax.tree.map(lambda leaf, dtype=dtype: leaf.astype(dtype), start)
            result = jaxsct.fit(model, data.astype(dtype), max_steps=60, tol=0)
            joined = np.concatenate(scoring)[::4].astype(dtype)
            mae = np.abs(result.value.regress(joined[:, 1:]).mean() - joined[:, 0]).mean()
            yield dtype.__name__, f"{mae:.2f}", f"{np.diff(result.history).min():.1e}"


def limbs(folder: Path) -> Rows:
    cohort = read_cohort(folder / "limbs")
    comparison = cross_validate(cohort, [Settings("gated")], estimate="median", refit=False)
    for name, scores in zip(comparison.names, comparison.scores[0], strict=True):
        yield name, *averages([scores])
    yield "mean", *averages(comparison.scores[0])


def field_folds(name: str, cohort: Sequence[Patient]) -> Rows:
    """Every leave-one-out fold for five seeds, at a size that the thesis's model would have."""
    steps, finite = [], 0
    for seed in range(5):
        settings = Settings("hmrf", classes=8, features="raw", voxels=2**17, seed=seed)
        patients = read_samples(cohort, [settings])
        for out in range(len(patients)):
            kept, seen = patients[:out] + patients[out + 1 :], []
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "EM was still improving")
                fitted = train_on(kept, settings, lambda *at, seen=seen: seen.append(at)).estimator
            steps.append(seen[-1][1])
            finite += all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted))
    yield name, len(steps), finite, min(steps), max(steps)


def main() -> None:
    sections = ["phantom", "folds", "gated", "thesis", "raw", "partitioned", "precision", "limbs"]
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
        gated(training, new)
    for section, names in ("thesis", THESIS), ("raw", THESIS), ("partitioned", PARTITIONED):
        if section in chosen.sections:
            features = "raw" if section == "raw" else "local"
            print_table(
                f"Heads, {features} features", HEADER, methods(training, new, names, features=features)
            )
    if "precision" in chosen.sections:
        print_table("Precision", ["Type", "MAE", "Least gain of a step"], precision(training, new))
    if "limbs" in chosen.sections:
        print_table("Limbs, left out one by one; gated, median", ["Patient", *HEADER[1:]], limbs(chosen.data))


if __name__ == "__main__":
    main()
