"""What `jaxsct crossval` does: from a cohort on disk to scores, a report and the best method's model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, write_model
from jaxsct.io.log import append_log
from jaxsct.io.outputs import output_folder
from jaxsct.report.comparison import comparison_files, write_comparison
from jaxsct.report.tables import Table
from jaxsct.sct import Comparison, Settings, cross_validate
from jaxsct.sct.options import Estimate
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES


class Compared(NamedTuple):
    comparison: Comparison
    model: Path
    table: Table
    page: Path


def compare_methods(
    cohort: str | os.PathLike[str],
    out: str | os.PathLike[str],
    candidates: Sequence[Settings],
    *,
    folds: int | None = None,
    estimate: Estimate = "mean",
    align: bool = False,
    ct_offset: float | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    overwrite: bool = False,
    progress: Progress = silently,
) -> Compared:
    """Cross-validate the candidates, and write their scores, a report and the best one's model into `out`.

    What another run wrote there is replaced only with `overwrite`, unless this one only adds to it.
    """
    out = Path(out)
    patients, model = read_cohort(cohort, ct_offset=ct_offset), out / "model.safetensors"
    run = {"cohort": sorted(patients.digests.values()), "number of folds": (folds,), "estimate": estimate}
    run |= {f"{each.label} candidate": each for each in candidates} | {"optimistic score": align}
    files = [model, *comparison_files(out)]
    with output_folder(out, "crossval", files, run, overwrite, patients.files) as staged:
        comparison = cross_validate(
            patients,
            candidates,
            folds=folds,
            estimate=estimate,
            align=align,
            progress=progress,
            cache_bytes=cache_bytes,
        )
        assert comparison.refitted is not None
        write_model(staged / model.name, comparison.refitted)
        table, page = write_comparison(staged, comparison, patients, estimate, progress)
    append_log(out, "compared", candidates=[each.label for each in candidates], overwrite=overwrite)
    return Compared(comparison, model, table, out / page.name)
