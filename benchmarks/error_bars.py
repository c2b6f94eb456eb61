"""Whether the error bars of an image hold, and those of an sCT from it. The k-space is simulated."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import scipy.ndimage

from benchmarks.reconstruction import Rows
from benchmarks.timing import options, print_table
from examples import _imaging as scenes
from jaxsct import inverse as inv
from jaxsct import sct
from jaxsct.io import read_volume

SHAPE = 176, 208
MASKS = {
    "A random quarter": inv.variable_density_mask(SHAPE, 4),
    "A quarter of the lines": inv.variable_density_mask((1, SHAPE[1]), 4, centre=16),
    "40 radial lines": inv.radial_mask(SHAPE, 40),
}


def axial(folder: Path) -> sct.Patient:
    """The first of a head's three planes, with the MR's peak at 1."""
    mr, ct, mask = (read_volume(folder / f"{name}.nii.gz") for name in ("mr_t1", "ct", "mask"))
    centre = scipy.ndimage.center_of_mass(mask.data[: len(mask.data) // 3, :, 0] > 0)
    window = tuple(slice(round(at), round(at) + side) for at, side in zip(centre, SHAPE, strict=True))
    margins = [*((side // 2,) * 2 for side in SHAPE), (0, 0)]
    image, hu, inside = (np.pad(each.data, margins, "edge")[window].astype("f") for each in (mr, ct, mask))
    return sct.Patient(image[..., None] / image.max(), mr.affine, ("mr_t1",), hu, inside > 0, folder.name)


def heads(data: Path, validation: bool) -> list[sct.Patient]:
    folders = sorted(path for path in (data / "heads").iterdir() if path.is_dir())
    return [axial(each) for each in (folders[3::12] if validation else folders[::4])]


def scan(truth: np.ndarray, mask: np.ndarray | int, snr_db: float, told: bool = False) -> inv.Problem:
    noise_sd = float(np.sqrt(np.mean(truth**2)) * 10 ** (-snr_db / 20)) if told else None
    return inv.mri_problem(
        mask * scenes.noisy(scenes.spectrum(truth), truth, snr_db)[None], noise_sd=noise_sd
    )


def image_row(patients: list[sct.Patient], mask: str, snr_db: float, told: bool) -> tuple[object, ...]:
    found = []
    for patient in patients:
        problem, inside = (
            scan(truth := patient.mr[..., 0, 0], MASKS[mask], snr_db, told),
            patient.mask[..., 0],
        )
        bars = inv.error_bars(problem, key=jax.random.key(0), noise_known=told)
        errors, sd = (abs(bars.mean) - truth)[inside], bars.magnitude_sd[inside]
        gain = scenes.decibels(truth, abs(bars.mean)) - scenes.decibels(
            truth, abs(inv.restore(problem).image)
        )
        covered = 100 * np.mean(abs(errors) < 1.645 * sd)
        found.append((np.linalg.norm(errors) / np.linalg.norm(sd), covered, gain, bars.r_hat))
    cells = (
        f"{np.mean(each):.{digits}f} ({min(each):.{digits}f} to {max(each):.{digits}f})"
        for each, digits in zip(np.transpose(found), (2, 0, 1, 2), strict=True)
    )
    return f"{mask}, {snr_db} dB{', told' * told}", *cells


def noise_rows(data: Path) -> Rows:
    patients = heads(data, True)
    for told in (False, True):
        for snr_db in (20, 30, 40):
            yield image_row(patients[told::2], "A random quarter", snr_db, told)


def mask_rows(data: Path) -> Rows:
    return (image_row(heads(data, True)[::4], mask, 30, False) for mask in list(MASKS)[1:])


def chain_rows(data: Path) -> Rows:
    model = sct.train(heads(data, False), sct.Settings("gmm", classes=8, align_training=False))
    found: dict[str, list[tuple[float, ...]]] = {}
    for patient in heads(data, True):
        truth = patient.mr[..., 0, 0]

        def seen(image: np.ndarray, patient: sct.Patient = patient) -> sct.Patient:
            return replace(patient, mr=abs(image)[..., None, None])

        problem = scan(truth, MASKS["A quarter of the lines"], 30)
        bars = inv.error_bars(problem, key=jax.random.key(0), draws=16)
        results = {
            "Full sampling": model.predict(seen(inv.restore(scan(truth, 1, 30)).image), warn=False),
            "Fourfold, the MAP image": model.predict(seen(inv.restore(problem).image), warn=False),
            "Fourfold, 16 draws": sct.predict_from_draws(
                model, seen(bars.mean), bars.draws[..., None, None], warn=False
            ),
        }
        for name, each in results.items():
            held, inside = (each.lower <= patient.ct) & (patient.ct <= each.upper), patient.mask
            scores = 100 * held[inside], 100 * held[inside & (patient.ct > 200)]
            scores += (each.upper - each.lower)[inside], abs(each.estimate - patient.ct)[inside]
            found.setdefault(name, []).append(tuple(score.mean() for score in scores))
    return ((name, *(f"{each:.1f}" for each in np.mean(rows, axis=0))) for name, rows in found.items())


HEADER = "", "Error / SD", "90% intervals hold, %", "The mean's gain over MAP, dB", "R-hat"
SECTIONS = {
    "noise": ("Ten heads, inside their masks; five are told the noise level", HEADER, noise_rows),
    "masks": ("Three heads", HEADER, mask_rows),
    "chain": ("A gmm's sCT of ten heads", ("", "Held, %", "In bone, %", "Width, HU", "MAE, HU"), chain_rows),
}


def main() -> None:
    chosen = options(__doc__, list(SECTIONS))
    for name in chosen.sections if chosen.data else ():
        title, header, rows = SECTIONS[name]
        print_table(title, header, rows(chosen.data))


if __name__ == "__main__":
    main()
