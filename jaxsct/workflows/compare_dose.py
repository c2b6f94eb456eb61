"""`jaxsct compare-dose`: two doses of one plan, such as those on the true and on the synthetic CT."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxsct.core.findings import Finding, warn_of
from jaxsct.io.digests import digest, input_digest
from jaxsct.io.formats.dicom.structures import read_contours
from jaxsct.io.formats.doses import check_comparable, read_summed
from jaxsct.io.log import append_log
from jaxsct.io.outputs import output_folder
from jaxsct.report.dose import dose_files, write_dose_report
from jaxsct.sct.physics.dose_comparison import CRITERIA, Criterion, DoseComparison, compare_doses

File = str | os.PathLike[str]
_SAME_PLAN_PERCENT = 2
_DOUBT = Finding("The mean doses differ, and a beam may be missing.", "Put each dose's RTPLAN beside it.")


def report_doses(
    reference: File,
    evaluated: File,
    out: File,
    *,
    structures: File | None = None,
    criteria: Sequence[Criterion] = (),
    threshold_percent: float = 10.0,
    local: bool = False,
    normalisation: float | None = None,
    overwrite: bool = False,
) -> DoseComparison:
    """Compare two doses, and write `dose.csv`, `dvh.csv` and `report.html` into the folder `out`.

    The `criteria` are added to the usual three. The other options are those of `gamma_index`.
    Another comparison is replaced only with `overwrite`, unless this one only adds criteria or structures.
    """
    first, second = read_summed(Path(reference)), read_summed(Path(evaluated))
    same_beams = check_comparable(first, second, f"{reference} and {evaluated}")
    criteria = list(dict.fromkeys([*CRITERIA, *criteria]))
    run = {
        "dose": [digest(each.volume.data, each.volume.affine) for each in (first, second)],
        "setting": (threshold_percent, local, normalisation),
        "structure set": structures and input_digest(Path(structures)),
    } | {"criterion {:g}/{:g}".format(*each): True for each in criteria}
    inputs, masks = [Path(each) for each in (reference, evaluated, structures) if each], {}
    if structures:
        # One set of contours can serve two frames of reference only if the doses lie on one grid in both.
        same = len({first.volume.frame, second.volume.frame} - {None}) < 2
        drawn_on = replace(first.volume, frame=(first.volume.frame or second.volume.frame) if same else None)
        masks = {name: each.finely() for name, each in read_contours(structures, drawn_on).items()}
    comparison = compare_doses(
        first.volume,
        second.volume,
        masks,
        criteria=criteria,
        threshold_percent=threshold_percent,
        local=local,
        normalisation=normalisation,
    )
    if not same_beams and abs(comparison.regions[0].figures["mean_difference_percent"]) > _SAME_PLAN_PERCENT:
        warn_of([_DOUBT])
        comparison = comparison._replace(findings=(*comparison.findings, _DOUBT))
    unit, full = first.label.unit or second.label.unit, normalisation or first.volume.data.max()
    settings = {
        "gamma": "local" if local else "global",
        "100%": f"{full:.4g} {unit}",
        "threshold": f"{threshold_percent:g}%",
        "reference": first.words,
        "evaluated": second.words,
        "reference grid": first.volume.grid,
        "evaluated grid": second.volume.grid,
    } | {f"flag {number}": each.line for number, each in enumerate(comparison.findings, 1)}
    title = f"Dose: {Path(evaluated).resolve().name} against {Path(reference).resolve().name}"
    with output_folder(Path(out), "compare-dose", dose_files(Path(out)), run, overwrite, inputs) as staged:
        write_dose_report(staged, comparison, title=title, unit=unit, settings=settings)
    append_log(Path(out), "compared", overwrite=overwrite)
    return comparison
