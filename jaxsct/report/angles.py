"""What `check.html` says of each gantry angle: its band on range, and whether it enters through a cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsct.report.tables import Table, format_cell
from jaxsct.sct.physics.beam_range import GANTRY_DEGREES, RAY_MM, Rays, beam_axes
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.cuts import Cut
from jaxsct.volumes.grids import Volume

_UPPERMOST = {"S": 0, "DR": 90, "P": 180, "DL": 270}
"""For the end of each of DICOM's positions, the side that faces a gantry at 0°, as an angle of `Rays`."""
_TURNS = {"HF": 1, "FF": -1}
_SIDES = "front", "left", "back", "right"
_WIDE = 1.2
"""A band this many times the median one is worth avoiding."""


class Beam(NamedTuple):
    gantry: str
    side: str
    """Of the patient, from which it comes."""
    mean_mm: float
    high_mm: float
    cut_cm2: float
    """The part of its section that enters through a cut."""


class Angles(NamedTuple):
    table: Table
    marks: list[str]
    """For each row."""
    conclusions: list[str]


def advise_on_angles(synthetic: SyntheticCT, cuts: Sequence[Cut], position: str) -> Angles:
    """Without one of DICOM's eight lying positions, the angles are for HFS, and the advice says so."""
    known = position[:2] in _TURNS and position[2:] in _UPPERMOST
    beams = _beams(synthetic, cuts, position if known else "HFS")
    usable = [beam for beam in beams if not beam.cut_cm2 and np.isfinite(beam.mean_mm)]
    wide = [beam for beam in usable if beam.mean_mm > _WIDE * np.median([each.mean_mm for each in usable])]
    sentences = [
        f"Gantry angles are for the position {position}."
        if known
        else "The patient's position is not known, so gantry angles are for HFS (head first and supine). "
        "For FFS (feet first), take each from 360°."
    ]
    if all(beam.cut_cm2 for beam in beams):
        sentences.append("No gantry angle is usable: from each, a beam enters the body through a cut.")
    elif runs := _runs(beams, [beam for beam in beams if beam.cut_cm2]):
        sentences.append(f"Beams from {runs} are unusable: they enter the body through a cut.")
    if usable:
        ends = dict.fromkeys(choose(usable, key=lambda beam: beam.mean_mm) for choose in (min, max))
        span = " to ".join(f"{beam.mean_mm:.1f} mm at {beam.gantry} ({beam.side})" for beam in ends)
        sentences.append(f"Among the usable angles, the width of the 90% band on range is {span}.")
    if wide:
        sentences.append(f"Beams from {_runs(beams, wide)} are clearly less certain than the others.")
    rows = [[beam.gantry, beam.side, *(format_cell(each, 1) for each in beam[2:])] for beam in beams]
    note = (
        f"Parallel rays cover the whole body and run {RAY_MM:g} mm into it. The band is meant to hold a "
        "ray's true water-equivalent length nine times in ten. High is the width that one ray in ten "
        "exceeds. Cut is the section of the beam that enters through a cut, which a small field may avoid."
    )
    header = [f"Gantry, {position if known else 'if HFS'}", "From the", "Mean (mm)", "High (mm)", "Cut (cm²)"]
    marks = ["unusable" if beam.cut_cm2 else "wide" * (beam in wide) for beam in beams]
    return Angles(Table("The 90% band on range", header, rows, note), marks, sentences)


def _beams(synthetic: SyntheticCT, cuts: Sequence[Cut], position: str) -> list[Beam]:
    assert synthetic.sd is not None and synthetic.correlation is not None
    rays, beams = Rays.into(synthetic.sd > 0, synthetic.affine), []
    widths = 2 * rays.half_widths(synthetic.estimate, synthetic.sd, synthetic.correlation)
    left, front, _ = beam_axes(Volume(synthetic.sd, synthetic.affine))
    for gantry in GANTRY_DEGREES:
        angle = (_UPPERMOST[position[2:]] + _TURNS[position[:2]] * gantry) % 360
        source = np.sin(np.radians(angle)) * left + np.cos(np.radians(angle)) * front
        sides = sorted({angle // 90, -(-angle // 90) % 4}, key=lambda quarter: quarter % 2)
        own = widths[rays.angles == angle] if angle in rays.angles else np.full(1, np.nan)
        entered = float(sum(cut.entry_cm2(source) for cut in cuts))
        side = "\N{NO-BREAK SPACE}".join(_SIDES[each] for each in sides)
        beams.append(Beam(f"{gantry}°", side, float(own.mean()), float(np.percentile(own, 90)), entered))
    return beams


def _runs(beams: Sequence[Beam], chosen: Sequence[Beam]) -> str:
    """Such as `0° to 45°, 90°`."""
    inside = np.array([0, *(beam in chosen for beam in beams), 0])
    edges = np.flatnonzero(np.diff(inside)).reshape(-1, 2)
    ends = (dict.fromkeys([beams[start].gantry, beams[stop - 1].gantry]) for start, stop in edges)
    return ", ".join(" to ".join(each) for each in ends)
