"""The report on a cohort: its scores as tables, and one HTML file that works offline."""

import math
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.report import charts
from jaxsct.report.planes import Views
from jaxsct.report.slices import encode_slices, palettes
from jaxsct.report.tables import Table, format_cell, write_csv
from jaxsct.sct.metrics import TISSUES, add_up, ceiling_hu, evaluate, summarise
from jaxsct.sct.metrics.similarity import FLOOR_HU
from jaxsct.sct.metrics.voxel_sums import HU_EDGES, Errors, Spread
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT

_PICTURE_BYTES = 23_000_000
_PICTURE_BYTES_A_PATIENT = 4_000_000


class Column(NamedTuple):
    label: str
    decimals: int


_COLUMNS = {
    "mae": Column("MAE", 1),
    "me": Column("Mean error", 1),
    "mae_soft": Column("MAE soft", 1),
    "mae_bone": Column("MAE bone", 1),
    "mae_air": Column("MAE air", 1),
    "psnr": Column("PSNR dB", 2),
    "ssim": Column("SSIM", 3),
    "ms_ssim": Column("MS-SSIM", 3),
    "dice_bone": Column("Dice bone", 3),
    "dice_air": Column("Dice air", 3),
    "wepl_mae_mm": Column("WEPL mm", 2),
    "coverage": Column("90% coverage", 3),
    "crps": Column("CRPS", 1),
}
_BRIEF = ("mae", "mae_soft", "mae_bone", "mae_air", "dice_bone", "ssim", "coverage")


class _Entry(NamedTuple):
    name: str
    scores: dict[str, float]
    errors: Errors
    spread: Spread | None
    flags: tuple[str, ...]
    channel: str
    planes: list[dict[str, Any]]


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

    def __len__(self) -> int:
        return len(self._entries)

    @staticmethod
    def files(folder: str | os.PathLike[str]) -> list[Path]:
        """What `write` writes."""
        return [Path(folder, name) for name in ("metrics.csv", "error_by_hu.csv", "report.html")]

    def add(self, synthetic: SyntheticCT, patient: Patient) -> dict[str, float]:
        """Score and picture one patient, and return the scores."""
        scores, errors, spread, voxels = evaluate(synthetic, patient, synthrad=self._synthrad)
        planes = encode_slices(Views.of(synthetic, patient, voxels), self._budget_bytes)
        flags, channel = synthetic.flags, patient.channels[0]
        self._entries.append(_Entry(patient.name, scores, errors, spread, flags, channel, planes))
        return scores

    def table(self, *, brief: bool = False) -> Table:
        """The main scores as text: patients, worst first, then mean and SD. `brief` suits a terminal."""
        means, sds = self._summary()
        shown = {name: _COLUMNS[name] for name in (_BRIEF if brief else _COLUMNS) if name in means}
        named = [*((entry.name, entry.scores) for entry in self._worst_first()), ("mean", means), ("SD", sds)]
        rows = [
            [name, *(format_cell(scores.get(key, math.nan), each.decimals) for key, each in shown.items())]
            for name, scores in named
        ]
        return Table("Patients, worst first", ["Patient", *(each.label for each in shown.values())], rows)

    def write(
        self,
        folder: str | os.PathLike[str],
        *,
        title: str = "Synthetic CT against true CT",
        settings: Mapping[str, object] | None = None,
        tables: Sequence[Table] = (),
    ) -> Path:
        """Write `files(folder)`, and return the path of the page. It shows `settings` and `tables` too."""
        metrics, by_hu, page = self.files(folder)
        names = list(self._summary()[0])
        rows = [
            [entry.name, *(entry.scores.get(name, math.nan) for name in names)] for entry in self._entries
        ]
        html = self._render(title, settings or {}, tables)
        write_csv(metrics, ["patient", *names], rows)
        write_csv(by_hu, ["patient", "above_hu", "up_to_hu", "voxels", "mae", "me"], self._rows_by_hu())
        with atomic_path(page) as partial:
            partial.write_text(html, encoding="utf-8", errors="replace")
        return page

    def _summary(self) -> tuple[dict[str, float], dict[str, float]]:
        if not self._entries:
            raise InputError("no patient was scored, so there is nothing to report")
        return summarise([entry.scores for entry in self._entries])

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
        drawn = [charts.error_chart(add_up(entry.errors for entry in self._entries))]
        if spreads := [entry.spread for entry in self._entries if entry.spread]:
            spread, coverage = add_up(spreads), self._summary()[0].get("coverage")
            drawn += [charts.calibration_chart(spread, coverage), charts.spread_chart(spread)]
        return drawn

    def _render(self, title: str, settings: Mapping[str, object], tables: Sequence[Table]) -> str:
        loader = jinja2.PackageLoader("jaxsct.report")
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return environment.get_template("report.html").render(
            title=title,
            entries=self._worst_first(),
            scores=self.table(),
            tables=tables,
            tissues=self._by_tissue(),
            charts=self._charts(),
            settings={**settings, "PSNR and SSIM": self._scale, "jaxsct": version("jaxsct")},
            palettes=palettes(),
        )
