"""`jaxsct predict`: a synthetic CT for each patient on disk, one after another."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import one_ahead
from jaxsct.io.cohort.examinations import Wanted, choose_series, sort_examinations
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.lazy import Cohort, list_patients
from jaxsct.io.cohort.patients import load_patient
from jaxsct.io.cohort.sources import Source, header_flags, image_digests, read_sources
from jaxsct.io.digests import digest, file_digest, textures
from jaxsct.io.formats.dicom.export import write_predicted_series
from jaxsct.io.formats.dicom.files import dicom_files
from jaxsct.io.formats.dicom.structures import drawn_on, read_structures
from jaxsct.io.log import append_log, stamp
from jaxsct.io.models import model_digest, read_model
from jaxsct.io.outputs import is_finished
from jaxsct.io.predictions import CHECK_PAGE, SERIES, Format, finished_flags, prediction_output, write_maps
from jaxsct.report.check import Heading, write_check
from jaxsct.sct.model import Model
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import Patient
from jaxsct.volumes.grids import Volume

File = str | os.PathLike[str]


class Predicted(NamedTuple):
    flags: dict[str, tuple[Finding, ...]]
    """The flags of each patient who was predicted."""
    failures: dict[str, str]
    """Why each other patient was not."""


def predict_cohort(
    model: Model | File,
    patients: Cohort | File,
    out: File,
    *,
    estimate: Estimate = "mean",
    format: Format = "nifti",
    probabilities: bool = False,
    samples: int = 0,
    seed: int = 0,
    series: Sequence[str] | None = None,
    dicom: bool = False,
    accept_flags: bool | str = False,
    overwrite: bool = False,
    progress: Progress = silently,
) -> Predicted:
    """Write each patient's synthetic CT into `out/<patient>/`. One bad patient does not stop the others.

    Each flag is a `FlagWarning`. Each patient also gets `check.html`, and `samples` plausible CTs.

    Args:
        series: The numbers or UIDs of the DICOM series to take where several fit the model equally.
        dicom: Also write each planning series. Patients who have theirs already are not predicted again.
        accept_flags: Write it for flagged patients too. It may be the reason, which is then recorded.
        overwrite: Replace what another run left in a patient's folder.
    """
    if accept_flags and not dicom:
        raise InputError("--accept-flags goes with --dicom")
    drawing = {"estimate": estimate, "probabilities": probabilities, "samples": samples, "seed": seed}
    predictor = Predictor(model, Path(out), drawing, format, series or (), dicom, accept_flags, overwrite)
    listed = patients.patients if isinstance(patients, Cohort) else list_patients(Path(patients))
    everyone, predicted = sort_examinations(listed, predictor.wanted), Predicted({}, {})
    for done, (files, reading) in enumerate(zip(everyone, one_ahead(predictor.read, everyone), strict=True)):
        progress("Predicting", done, len(everyone))
        try:
            predicted.flags[files.name] = predictor.predict(reading.result())
        except InputError as error:
            predicted.failures[files.name] = str(error)
    progress("Predicting", len(everyone), len(everyone))
    return predicted


class Scanned(NamedTuple):
    patient: Patient
    sources: list[Source]
    structure_sets: list[Path]
    contours: dict[str, np.ndarray]


@dataclass
class Predictor:
    """Takes one patient after another from their files to their folder in `out`."""

    source: Model | File
    out: Path
    options: dict[str, Any] = field(default_factory=lambda: {"estimate": "mean"})
    """Those of `Model.predict`."""
    format: Format = "nifti"
    series: Sequence[str] = ()
    dicom: bool = False
    accept_flags: bool | str = False
    overwrite: bool = False
    supersede: bool = False
    """Replace this model's unedited sCT of another series, where a name is known to stand for one study."""

    def __post_init__(self) -> None:
        self._files = [] if isinstance(self.source, Model) else [Path(self.source)]
        self.model = model = self.source if isinstance(self.source, Model) else read_model(self.source)
        self.wanted = Wanted(model.channels, model.acquisition.protocols, [*map(str, self.series)])
        self._made_by = {"model": model_digest(model), "estimate": self.options["estimate"]}
        self._settings = model.settings.summary() | {"training_patients": model.patients} | self._made_by

    def read(self, files: PatientFiles) -> Scanned:
        files, channels = choose_series(files, self.wanted)
        patient = load_patient(files, channels, None, files.find("mask"))
        sources = read_sources(files, channels.values())
        others = files.loose or (
            dicom_files(files.folder, {path for role, path in files.volumes if role == "ct"})
            if files.folder
            else ()
        )
        mr, sets, contours = Volume(patient.mr, patient.affine, frame=patient.frame), [], {}
        for path in drawn_on(others, patient.frame):
            try:
                found = read_structures(path, mr)
            except InputError as error:
                warn(f"{error}; its contours are left out")
                continue
            sets.append(path)
            contours |= {
                f"{name} (set {len(sets)})" if name in contours else name: found[name] for name in found
            }
        return Scanned(patient, sources, sets, contours)

    def predict(self, scanned: Scanned) -> tuple[Finding, ...]:
        patient, sources, sets, contours = scanned
        home, mr, run = self.out / patient.name, Volume(patient.mr, patient.affine), self._run(scanned)
        flags = finished_flags(home, run) if self.dicom and not self.overwrite else None
        if flags is not None and ((home / SERIES).exists() or (flags and not self.accept_flags)):
            warn_of(flags := tuple(each.about(patient.name) for each in flags))
            return flags
        origin = self._made_by | {"mr": digest(mr.data, mr.affine), "scans": textures(mr)}
        origin["run"] = digest(origin, patient.mask, self.format)
        overwrite = self.overwrite or (self.supersede and is_finished(home, "predict", self._made_by))
        with prediction_output(home, run, overwrite, self._files + [each.path for each in sources]) as staged:
            synthetic = self.model.predict(patient, **self.options)
            warn_of(own := [each.about(patient.name) for each in header_flags(one.path for one in sources)])
            synthetic = replace(synthetic, flags=(*own, *synthetic.flags))
            record: dict[str, Any] = stamp() | {"source": [each.noted for each in sources]}
            if exported := self.dicom and bool(self.accept_flags or not synthetic.flags):
                accepted = {"accepted": self.accept_flags} if synthetic.flags else {}
                provenance = {"map": "estimate", "flags": synthetic.flags, **origin, **accepted}
                ct = Volume(synthetic.estimate, synthetic.affine, self.model.kvp, synthetic.frame, provenance)
                images = [each.path for each in sources if each.frames]
                uid = write_predicted_series(staged / SERIES, ct, patient.name, images, sets)
                record |= accepted | {"planning_series": uid}
            write_maps(staged, synthetic, self.format, self.model.kvp, self._settings, origin, record)
            tags, record_ml = sources[0].tags, self.model.record and self.model.record.tissue_ml
            model = " ".join([*(each.name for each in self._files), self._made_by["model"]])
            scans = "; ".join(each.label for each in sources)
            heading = Heading(
                tags["patient_id"], tags["patient_name"], scans, tags["position"], model, record["created"]
            )
            write_check(
                staged / CHECK_PAGE,
                synthetic,
                patient,
                record_ml,
                self._settings,
                heading=heading,
                contours=contours,
            )
        event = "held" if self.dicom and not exported else "predicted"
        identity = {"patient": patient.name, "patient_id": tags["patient_id"]}
        append_log(self.out, event, **identity, **self._made_by, **record, flags=synthetic.flags)
        return synthetic.flags

    def _run(self, scanned: Scanned) -> dict[str, object]:
        """A DICOM series counts image by image, so that one that has grown replaces its partial sCT."""
        patient, sources, sets, _ = scanned
        series = [each.frames[0].series for each in sources if each.frames]
        mr = series if len(series) == len(sources) else digest(patient.mr, patient.affine)
        run = {"MR": mr, **self._made_by, "mask": digest(patient.mask), "format": self.format}
        run |= {f"MR image {each}": True for each in image_digests(sources)}
        run |= {f"structure set {file_digest(path)[:8]}": self.dicom for path in sets}
        samples = bool(self.options.get("samples")) and (self.options["samples"], self.options["seed"])
        return run | {
            "probability map": self.options.get("probabilities"),
            "stack of samples": samples,
            "planning series": self.dicom,
        }
