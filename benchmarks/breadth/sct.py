"""The rows of the synthetic CT, on simulated heads of four channels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax

from benchmarks.breadth.features import Command, Job, Table
from benchmarks.node import through_node
from benchmarks.timing import measure_command
from jaxsct import io, sct
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

FEATURES = Table()
NETWORK_STEPS = 200
PASSIVE = ("sct.Comparison", "sct.METHODS", "sct.Method", "sct.Training", "sct.TrainingSet", "sct.Settings")


def cohort(large: bool, folder: Path) -> tuple[str, Path]:
    count, size = (4, 120) if large else (2, 40)
    if not (path := folder / f"cohort-{size}").exists():
        write_simulated_cohort(path, count, size=size, seed=21)
    return f"{count}×{size}³", path


def model_file(method: str, large: bool, folder: Path) -> Path:
    return folder / f"{method}-{large}.safetensors"


def fit(method: str, large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    options = "--method", method, "--no-align-training", *["--max-steps", NETWORK_STEPS] * (method == "gated")
    return Job(size, Command(["jaxsct", "fit", path, "--out", model_file(method, large, folder), *options]))


def fitted(method: str, large: bool, folder: Path) -> Path:
    """That of the row of `fit`, unless that was left out."""
    if not (path := model_file(method, large, folder)).exists():
        measure_command(*fit(method, large, folder).ours.words)
    return path


def predict(method: str, large: bool, folder: Path, more: Sequence[object] = ()) -> Job:
    size, path = cohort(large, folder)
    words = fitted(method, large, folder), path / "simulated-001", "--out", folder / "predictions"
    return Job(size.partition("×")[2], Command(["jaxsct", "predict", *words, "--overwrite", *more]))


for job in fit, predict:
    for name in sct.METHODS:
        FEATURES.row(f"`{job.__name__}`: `{name}`", f"jaxsct {job.__name__}")(partial(job, name))


@FEATURES.row("`predict --samples 20`: `gated`", "jaxsct predict")
def predict_samples(large: bool, folder: Path) -> Job:
    return predict("gated", large, folder, ["--samples", 20])


@FEATURES.row("`predict_from_draws`, 8 draws: `gmm`", "sct.predict_from_draws")
def predict_from_draws(large: bool, folder: Path) -> Job:
    model = io.read_model(fitted("gmm", large, folder))
    (patient,) = sct.simulate_cohort(1, size=(size := 120 if large else 40))
    draws = [
        patient.mr * (1 + 0.02 * jax.random.normal(jax.random.key(n), patient.mr.shape)) for n in range(8)
    ]
    return Job(f"{size}³", lambda: sct.predict_from_draws(model, patient, jax.device_get(draws), warn=False))


@FEATURES.row("`fit --start`, 40 steps with alignment", "jaxsct fit")
def adapt(large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    options = "--start", fitted("gated", large, folder), "--max-steps", 40, "--overwrite"
    return Job(
        size, Command(["jaxsct", "fit", path, "--out", folder / f"adapted-{large}.safetensors", *options])
    )


@FEATURES.row(
    "`crossval`: `gmm`, two folds", "jaxsct crossval", "sct.cross_validate", "sct.train", "sct.run_training"
)
def crossval(large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    return Job(
        size,
        Command(
            ["jaxsct", "crossval", path, "--out", folder / f"folds-{large}", "--method", "gmm", "--folds", 2]
        ),
    )


@FEATURES.row("`info`", "jaxsct info")
def info(large: bool, folder: Path) -> Job:
    return Job("", Command(["jaxsct", "info", fitted("gmm", large, folder)]))


@FEATURES.row("`demo`", "jaxsct demo")
def demo(large: bool, folder: Path) -> Job:
    size = 96 if large else 40
    return Job(f"6×{size}³", Command(["jaxsct", "demo", "--out", folder / f"demo-{size}", "--size", size]))


@FEATURES.row("`--help`, and that of `fit`")
def show_help(large: bool, _: Path) -> Job:
    return Job("", Command(["jaxsct", *["fit"] * large, "--help"]))


@FEATURES.row("`Model.predict`: `gated`", "sct.Model", "sct.Scan")
def predict_in_python(large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    model = io.read_model(fitted("gated", large, folder))
    return Job(size.partition("×")[2], partial(model.predict, io.read_cohort(path)[0]))


@FEATURES.row("`Model.apply`, under `jit`", "sct.Model")
def apply(large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    model = io.read_model(fitted("gated", large, folder))
    batch = model.inputs(io.read_cohort(path)[:1])
    return Job(size.partition("×")[2], partial(jax.jit(jax.vmap(model.apply)), batch))


@FEATURES.row("One draw of `Model.sampler`", "sct.Model")
def draw(large: bool, folder: Path) -> Job:
    size, path = cohort(large, folder)
    sampler = io.read_model(fitted("gated", large, folder)).sampler(io.read_cohort(path)[0])
    return Job(size.partition("×")[2], partial(sampler, jax.random.key(0)))


@FEATURES.row("`jaxsct serve`, from its start to one sCT", "jaxsct serve")
def serve(large: bool, folder: Path) -> Job:
    size, model = 120 if large else 40, folder / f"served-{large}"
    patient = sct.simulate_patient(0, size=size).with_channels(["mr_flip10_echo1"])
    io.write_model(model, sct.train([patient], sct.Settings("gmm", align_training=False)))
    return Job(f"{size}³", lambda: list(through_node(model, [patient])))


@FEATURES.row("`read_model`, `write_model`", "io.read_model", "io.write_model")
def model_files(large: bool, folder: Path) -> Job:
    path = fitted(method := "gated" if large else "gmm", False, folder)
    return Job(f"`{method}`", lambda: io.write_model(folder / "copy", io.read_model(path)))
