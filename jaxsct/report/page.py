"""The report on a cohort: its scores as tables, and one HTML file that works offline."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.report import charts
from jaxsct.report.planes import Views
from jaxsct.report.rendering import write_page
from jaxsct.report.scores import ANATOMY, ERRORS, OTHERS, conclusions, score_table
from jaxsct.report.slices import encode_slices
from jaxsct.report.tables import Table, format_cell, write_csv
from jaxsct.sct.metrics import TISSUES, add_up, ceiling_hu, evaluate, summarise
from jaxsct.sct.metrics.aligned import OPTIMISTIC, aligned_scores
from jaxsct.sct.metrics.scores import baseline_scores
from jaxsct.sct.metrics.similarity import FLOOR_HU
from jaxsct.sct.metrics.voxel_sums import HU_EDGES, Errors, Spread
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.memory_order import slice_sums

_PICTURE_BYTES = 23_000_000
_PICTURE_BYTES_A_PATIENT = 4_000_000
_BRIEF = "mae", "mae_bone", "dice_bone", "bone_mass", "coverage", "coverage_bone"
_AGAINST_BASELINES = "mae", "me", "mae_soft", "mae_bone", "bone_mass", "wepl_mae_mm"


class _Entry(NamedTuple):
    name: str
    scores: dict[str, float]
    baselines: dict[str, dict[str, float]]
    errors: Errors
    spread: Spread | None
    trained_on: bool
    marks: list[str]
    """A word or two for each kind of warning."""
    warnings: list[str]
    slices: dict[str, Any]


class Report:
    """A cohort's scores and pictures, as CSV files and one HTML page that works offline.

    It scores patients one at a time, and keeps only their numbers and compressed pictures.

    Args:
        patients: How many will be added. They share 23 MB of pictures.
        synthrad: The year of the challenge whose HU range PSNR and SSIM use.
    """

    def __init__(self, patients: int, *, synthrad: int = 2025) -> None:
        self._scale = f"SynthRAD {synthrad}, {FLOOR_HU:g} to {ceiling_hu(synthrad):g} HU"
        self._budget_bytes = min(_PICTURE_BYTES // max(patients, 1), _PICTURE_BYTES_A_PATIENT)
        self._synthrad = synthrad
        self._entries: list[_Entry] = []
        self.tables: Sequence[Table] = ()
        """Those that `write` was given."""

    def __len__(self) -> int:
        return len(self._entries)

    @staticmethod
    def files(folder: str | os.PathLike[str]) -> list[Path]:
        """What `write` writes."""
        return [Path(folder, name) for name in ("metrics.csv", "error_by_hu.csv", "report.html")]

    def add(
        self,
        synthetic: SyntheticCT,
        patient: Patient,
        *,
        registration: Sequence[str] = (),
        align: bool = False,
    ) -> dict[str, float]:
        """Score and picture one patient, and return the scores. `registration` holds any doubts about it.

        `align` adds the optimistic scores against the CT bent on to the synthetic one.
        """
        found = evaluate(synthetic, patient, synthrad=self._synthrad)
        if align:
            found.scores.update(aligned_scores(synthetic, patient))
        warnings = {
            "trained on": ["The model was trained on this patient."] if synthetic.trained_on else [],
            "flagged": synthetic.flags,
            "misregistered": [f"The CT is poorly registered: {each}" for each in registration],
        }
        views = Views.of(synthetic, patient, found.voxels)
        worst = [int(sums.argmax()) for sums in slice_sums(np.fmax(np.abs(views.volumes["Error"]), 0))]
        entry = _Entry(
            patient.name,
            found.scores,
            baseline_scores(patient, found),
            found.errors,
            found.spread,
            synthetic.trained_on,
            [mark for mark, sentences in warnings.items() if sentences],
            [sentence for sentences in warnings.values() for sentence in sentences],
            encode_slices(views, views.centre, worst=worst, budget_bytes=self._budget_bytes),
        )
        self._entries.append(entry)
        return found.scores

    def warned_of(self, sentence: str) -> list[str]:
        """The patients beside whose names this stands."""
        return [entry.name for entry in self._entries if sentence in entry.warnings]

    def table(self, *, brief: bool = False) -> Table:
        """The main scores as text: patients, worst first, then mean and SD. `brief` suits a terminal."""
        return self._table("Patients, worst first", _BRIEF if brief else (*ERRORS, *OTHERS))

    def aligned_tables(self) -> list[Table]:
        """The table of the optimistic scores, if any were asked for."""
        if not (rows := [(each.name, each.scores) for each in self._entries if "moved_mm" in each.scores]):
            return []
        note = (
            "These scores are optimistic. Each true CT was bent on to the sCT, which removes the error of "
            "its registration and also some of the model's."
        )
        rows.append(("Mean of the patients", self._summary()[0]))
        return [score_table("Against the bent CT", "Patient", rows, OPTIMISTIC, note)]

    def conclusions(self) -> list[str]:
        """What the scores say, in a few sentences: how large the errors are, and if the intervals hold."""
        counted, everyone = self._counted(), len(self._entries)
        sentences = conclusions(self._summary()[0], self._baselines(), len(counted))
        if counted[0].trained_on:
            return ["The model was trained on every patient here, so all scores are too good.", *sentences]
        if len(counted) < everyone:
            sentences.append(
                f"The means leave out the {everyone - len(counted)} that the model was trained on."
            )
        return sentences

    def write(
        self,
        folder: str | os.PathLike[str],
        *,
        title: str = "Synthetic CT against true CT",
        settings: Mapping[str, object] | None = None,
        tables: Sequence[Table] = (),
        headline: Sequence[str] = (),
    ) -> Path:
        """Write `files(folder)`, and return the path of the page. It shows `settings` and `tables` too.

        The sentences of `headline` come first.
        """
        metrics, by_hu, page = self.files(folder)
        names = list(summarise([entry.scores for entry in self._entries])[0])
        rows = [
            [entry.name, *(entry.scores.get(name, math.nan) for name in names), int(entry.trained_on)]
            for entry in self._entries
        ]
        self.tables = tables
        self._write_page(page, title, settings or {}, headline)
        write_csv(metrics, ["patient", *names, "trained_on"], rows)
        write_csv(by_hu, ["patient", "above_hu", "up_to_hu", "voxels", "mae", "me"], self._rows_by_hu())
        return page

    def _counted(self) -> list[_Entry]:
        """Those whom the model has not seen, if there are any."""
        if not self._entries:
            raise InputError("no patient was scored, so there is nothing to report")
        return [entry for entry in self._entries if not entry.trained_on] or self._entries

    def _summary(self) -> tuple[dict[str, float], dict[str, float]]:
        return summarise([entry.scores for entry in self._counted()])

    def _baselines(self) -> dict[str, dict[str, float]]:
        counted = self._counted()
        return {
            name: summarise([each.baselines[name] for each in counted])[0] for name in counted[0].baselines
        }

    def _table(self, title: str, wanted: Sequence[str], note: str = "") -> Table:
        means, sds = self._summary()
        named = [(each.name + " (trained on)" * each.trained_on, each.scores) for each in self._worst_first()]
        return score_table(title, "Patient", [*named, ("mean", means), ("SD", sds)], wanted, note)

    def _worst_first(self) -> list[_Entry]:
        return sorted(self._entries, key=lambda entry: -entry.scores["mae"])

    def _rows_by_hu(self) -> list[list[str | float]]:
        edges = [-math.inf, *HU_EDGES[1:-1], math.inf]
        return [
            [entry.name, above, up_to, count, absolute / count, signed / count]
            for entry in self._entries
            for above, up_to, count, signed, absolute in zip(
                edges, edges[1:], *entry.errors[:3], strict=False
            )
            if count
        ]

    def _by_tissue(self) -> Table:
        means, _ = self._summary()
        rows = [
            [
                name.replace("_", " "),
                ", ".join(
                    f"{word} {hu:g}"
                    for word, hu in zip(("above", "up to"), bounds, strict=True)
                    if math.isfinite(hu)
                ),
                *(format_cell(means[f"{score}_{name}"], 1) for score in ("mae", "me")),
            ]
            for name, bounds in TISSUES.items()
        ]
        return Table(
            "Error by tissue", ["Tissue", "True CT", "MAE", "Mean error"], rows, "In HU; means over patients."
        )

    def _charts(self) -> list[charts.Chart]:
        drawn = [charts.error_chart(add_up(entry.errors for entry in self._counted()))]
        if spreads := [entry.spread for entry in self._counted() if entry.spread]:
            spread = add_up(spreads)
            drawn += [charts.calibration_chart(spread, self._summary()[0]), charts.spread_chart(spread)]
        return drawn

    def _write_page(
        self, path: Path, title: str, settings: Mapping[str, object], headline: Sequence[str]
    ) -> None:
        errors = (
            "Errors are sCT − CT inside the mask, in HU. Bone mass is the sum of HU above 100 in the sCT, "
            "divided by that in the CT. Choose a name to see the images."
        )
        others = (
            "WEPL is the mean absolute error in water-equivalent depth. Coverage is the share of voxels "
            "whose CT lies in the 90% interval. Range coverage is the share of 80 mm rays whose "
            "water-equivalent length lies in the 90% band, which is as wide as the last column says."
        )
        anatomy = (
            "Bone is invented or lost where the other image has none within 12 mm. Stripes are the root mean "
            "square of the second difference across the slices, far from bone, in HU."
        )
        bulk = (
            "Bulk density gives the true CT's air, soft tissue and bone their own mean HU in each patient. "
            "That flatters it, since a real one has to find the tissues in the MR."
        )
        compared = [("sCT", self._summary()[0]), *self._baselines().items()]
        baselines = score_table("Against water and bulk density", "Image", compared, _AGAINST_BASELINES, bulk)
        write_page(
            path,
            "report.html",
            title=title,
            headline=headline,
            conclusions=self.conclusions(),
            entries=self._worst_first(),
            scores=[
                self._table("Patients, worst first", ERRORS, errors),
                self._table("Similarity, range and uncertainty", OTHERS, others),
                self._table("Errors of anatomy", ANATOMY, anatomy),
            ],
            tables=self.tables,
            summaries=[baselines, self._by_tissue()],
            charts=self._charts(),
            settings={**settings, "PSNR and SSIM": self._scale},
        )
