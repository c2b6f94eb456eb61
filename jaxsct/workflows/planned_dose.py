"""`evaluate --dose`: what the errors of each synthetic CT, and of the baselines, do to a simple plan."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxsct.core.progress import Progress
from jaxsct.report.dose import FIGURE_LABELS, criterion_label, write_dose_report
from jaxsct.report.tables import Table, format_cell, write_records
from jaxsct.sct.metrics import scored_voxels, summarise
from jaxsct.sct.metrics.baselines import baselines
from jaxsct.sct.metrics.scores import whole_body
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.physics.beam_range import FEWEST_SAMPLES, band_of_samples
from jaxsct.sct.physics.beams import ANGLES, Particle, SimplePlan, check_engine
from jaxsct.sct.physics.dose_comparison import CRITERIA, WHOLE, compare_doses, gamma_name
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.grids import Volume

_TARGET, _SCT = "planned target", "sCT"
_MOST_SAMPLES = 39
_SHOWN = {criterion_label(each): (WHOLE, gamma_name(each), 100, 1) for each in CRITERIA} | {
    label: (_TARGET, f"{name}_difference_percent", 1, 2) for name, label in FIGURE_LABELS.items()
}
"""For each column: the region and the figure, its factor to percent, and its decimals."""

Figures = dict[str, dict[str, float]]
"""By region, and then by name."""


class PlannedDoses:
    """Writes `out/dose/<patient>/` as patients are added, and `out/dose.csv` at the end."""

    def __init__(self, particle: Particle, out: Path, progress: Progress) -> None:
        check_engine()
        self._particle: Particle = particle
        self._out, self._progress = out, progress
        self._figures: dict[str, dict[str, Figures]] = {}
        self._trained_on: set[str] = set()

    def add(self, synthetic: SyntheticCT, patient: Patient, structures: Mapping[str, np.ndarray]) -> None:
        truth, voxels = np.asarray(patient.ct), scored_voxels(patient)
        body = whole_body(patient, voxels)
        plan = SimplePlan(Volume(np.where(body, truth, AIR_HU), patient.affine), body, voxels, self._particle)
        masks = {name: Volume(mask, patient.affine) for name, mask in structures.items()} | {
            _TARGET: plan.target
        }

        def dose(hu: np.ndarray) -> Volume:
            return plan.dose(Volume(hu, patient.affine))

        def figures(reference: Volume, evaluated: Volume) -> Figures:
            return {each.name: each.figures for each in compare_doses(reference, evaluated, masks).regions}

        on_synthetic = dose(synthetic.estimate)
        comparison = compare_doses(plan.reference, on_synthetic, masks)
        found = {_SCT: {each.name: dict(each.figures) for each in comparison.regions}}
        found |= {name: figures(plan.reference, dose(hu)) for name, hu in baselines(truth, voxels).items()}
        # Each sample stands in for the true CT, so the bands say what could have been known without it.
        drawn, count = [], min(len(synthetic.samples), _MOST_SAMPLES)
        for sample in itertools.islice(synthetic.samples, count if count >= FEWEST_SAMPLES else 0):
            drawn.append(figures(dose(sample), on_synthetic))
            self._progress("Dose on samples", len(drawn), count)
        for region, own in found[_SCT].items() if drawn else ():
            for name in [
                name for name in own if name.startswith("gamma") or name.endswith(("_reference", "_percent"))
            ]:
                band = band_of_samples(np.array([each[region][name] for each in drawn]))
                own[f"{name}_lower"], own[f"{name}_upper"] = band.tolist()
        angles = ", ".join(f"{angle:g}°" for angle in ANGLES[self._particle])
        write_dose_report(
            self._out / "dose" / patient.name,
            comparison,
            title=f"{patient.name}: {self._particle} dose on the sCT against the true CT",
            unit="Gy",
            settings={"gantry angles": angles, "gamma": "global, above 10% of the maximum"},
        )
        self._figures[patient.name] = found
        self._trained_on |= {patient.name} if synthetic.trained_on else set()

    def write(self) -> list[Table]:
        """Write `dose.csv`, and return the means over the patients and each patient's figures."""
        records = [
            {"patient": patient, "image": image, "structure": region, **figures}
            for patient, images in self._figures.items()
            for image, regions in images.items()
            for region, figures in regions.items()
        ]
        write_records(self._out / "dose.csv", records)
        counted = [each for name, each in self._figures.items() if name not in self._trained_on]
        counted = counted or list(self._figures.values())
        means = [[image, *_mean_cells([each[image] for each in counted])] for image in counted[0]]
        patients = [[name, *_cells(images[_SCT])] for name, images in self._figures.items()]
        note = (
            "Gamma pass rates against the dose on the true CT, and the mean absolute differences from it "
            "in the target, all in percent."
        )
        signed = (
            "The sCT's pass rates and signed differences. In brackets is the 90% band from the samples, if "
            "there are any. Each patient's pictures are in the folder dose."
        )
        return [
            Table(f"{self._particle.capitalize()} dose", ["Image", *_SHOWN], means, note),
            Table(
                f"{self._particle.capitalize()} dose of each patient", ["Patient", *_SHOWN], patients, signed
            ),
        ]


def _mean_cells(patients: list[Figures]) -> list[str]:
    return [
        format_cell(
            factor * summarise([{name: abs(each[region][name])} for each in patients])[0][name], decimals
        )
        for region, name, factor, decimals in _SHOWN.values()
    ]


def _cells(figures: Figures) -> list[str]:
    cells = []
    for region, name, factor, decimals in _SHOWN.values():
        keys = [key for key in (name, f"{name}_lower", f"{name}_upper") if key in figures[region]]
        value, *band = (format_cell(factor * figures[region][key], decimals) for key in keys)
        cells.append(f"{value} ({' to '.join(band)})" if band else value)
    return cells
