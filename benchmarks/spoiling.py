"""Ways to spoil a patient's MR as scanners and clinics do. Each has a strength."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from jaxsct.sct import Patient, Scan


def _bright(patient: Patient) -> np.ndarray:
    return np.percentile(patient.mr[patient.mask], 90, axis=0)


def _positions(patient: Patient) -> np.ndarray:
    return np.moveaxis(np.indices(patient.mr.shape[:3], np.float32), 0, -1) * patient.spacing.astype(
        np.float32
    )


def _from_a_point(patient: Patient, least: float, most: float, rng: np.random.Generator) -> np.ndarray:
    """The distance, in mm, from a random voxel at such a depth below the skin."""
    scan, positions = Scan.of(patient), _positions(patient)
    depth = scan.to_file(scan.depth)
    return np.linalg.norm(positions - rng.choice(positions[(depth >= least) & (depth <= most)]), axis=-1)


def _with(patient: Patient, mr: np.ndarray) -> Patient:
    return replace(patient, mr=mr.astype(np.float32))


def noise(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """Rician noise, in percent of bright tissue."""
    real, imaginary = (
        percent / 100 * _bright(patient) * rng.standard_normal((2, *patient.mr.shape), np.float32)
    )
    return _with(patient, np.hypot(patient.mr + real, imaginary))


def bias(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """A smooth field whose logarithm has this SD in the body."""
    waves = rng.normal(size=(3, 3)) / 160
    field = np.sin(_positions(patient) @ waves + rng.uniform(0, 7, 3)).sum(-1)
    field = (field - field[patient.mask].mean()) / field[patient.mask].std()
    return _with(patient, patient.mr * np.exp(percent / 100 * field.clip(-3, 3))[..., None])


def blur(patient: Patient, sd_mm: float, rng: np.random.Generator) -> Patient:
    return _with(patient, ndimage.gaussian_filter(patient.mr, [*sd_mm / patient.spacing, 0], mode="nearest"))


def moved(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """The second half of the channels lies this far from the first."""
    mr, direction = patient.mr.copy(), rng.normal(size=3)
    shift = mm * direction / np.linalg.norm(direction) / patient.spacing
    for channel in range(mr.shape[-1] // 2, mr.shape[-1]):
        mr[..., channel] = ndimage.shift(mr[..., channel], shift, order=1, mode="nearest")
    return _with(patient, mr)


def fewer_slices(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """The second half of the channels lacks this much of the top of the body."""
    mr, top = patient.mr.copy(), np.flatnonzero(np.any(patient.mask, (0, 1)))[-1] + 1
    mr[:, :, top - round(mm / patient.spacing[2]) :, mr.shape[-1] // 2 :] = 0
    return _with(patient, mr)


def void(patient: Patient, radius_mm: float, rng: np.random.Generator) -> Patient:
    """A ball with nothing but noise in it, at least 10 mm below the skin."""
    kept = np.clip((_from_a_point(patient, 10, 100, rng) - radius_mm) / 3 + 0.5, 0, 1)[..., None]
    scan = Scan.of(patient)
    background = rng.permutation(patient.mr[scan.to_file(scan.depth) < -3])
    return _with(patient, kept * patient.mr + (1 - kept) * np.resize(background, patient.mr.shape))


def marker(patient: Patient, radius_mm: float, rng: np.random.Generator) -> Patient:
    """A ball of oil that touches the skin."""
    inside = _from_a_point(patient, -radius_mm - 2, -radius_mm + 1, rng) < radius_mm
    return _with(patient, np.where(inside[..., None], 1.5 * _bright(patient), patient.mr))


def cut(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """One side of the body lies this far beyond the field of view, which is padded with zeros."""
    scan, mr, axis = Scan.of(patient), patient.mr.copy(), rng.integers(2)
    body, slices = (np.moveaxis(each, axis, 0) for each in (scan.to_file(scan.depth) > 0, mr))
    if rng.random() < 0.5:
        body, slices = body[::-1], slices[::-1]
    slices[: body.any((1, 2)).argmax() + round(mm / patient.spacing[axis])] = 0
    return _with(patient, mr)


def oblique_cut(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """This share of the body lies beyond a field of view that ends at 45°, and is padded with zeros."""
    heights = _positions(patient) @ [*rng.choice([-1, 1], 2), 0]
    return _with(
        patient, patient.mr * (heights < np.percentile(heights[patient.mask], 100 - percent))[..., None]
    )


def fat_suppressed(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """What is far brighter than most tissue, as fat is in a T1, loses this share of its signal."""
    usual = np.median(patient.mr[patient.mask & (patient.ct > -200)], axis=0)
    return _with(
        patient, patient.mr * (1 - percent / 100 * np.interp(patient.mr / usual, [1.2, 1.5], [0, 1]))
    )


def like_t2(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """In watery tissue, this share of the contrast is reversed, so that fluid becomes bright."""
    watery = (patient.ct > -30) & (patient.ct < 120) & patient.mask
    share = percent / 100 * ndimage.gaussian_filter(watery.astype(np.float32), 1 / patient.spacing)[..., None]
    reversed_ = np.maximum(1.8 * np.median(patient.mr[watery], axis=0) - patient.mr, patient.mr / 2)
    return _with(patient, patient.mr + share * (reversed_ - patient.mr))


def ghosts(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """Motion moves this share of the signal into two copies, displaced from front to back."""
    shift = int(rng.uniform(0.1, 0.3) * patient.mr.shape[1])
    copies = (np.roll(patient.mr, shift, 1) + np.roll(patient.mr, -shift, 1)) / 2
    return _with(patient, patient.mr + percent / 100 * (copies - patient.mr))


def stripes(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """A spike in k-space adds a plane wave of this amplitude, with a period of about 15 mm."""
    wave = np.exp(1j * _positions(patient) @ rng.normal(0, 0.3, 3))[..., None]
    return _with(patient, np.abs(patient.mr + percent / 100 * _bright(patient) * wave))


def dark_band(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """A saturation band this thick crosses the body, and leaves a fifth of the signal."""
    y = _positions(patient)[..., 1]
    middle = np.percentile(y[patient.mask], rng.uniform(30, 70))
    return _with(patient, patient.mr * np.where(np.abs(y - middle) < mm / 2, 0.2, 1)[..., None])


def folded(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """This much of one side of the body folds over on to the other, as when the field of view is small."""
    scan, mr = Scan.of(patient), patient.mr.copy()
    rows = np.flatnonzero((scan.to_file(scan.depth) > 0).any((0, 2)))
    count = round(mm / patient.spacing[1])
    mr[:, rows[-count:]] += patient.mr[:, rows[:count]]
    return _with(patient, mr)


def clipped(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """The brightest part of the body is saturated, as in an image that was exported with a window."""
    return _with(
        patient, np.minimum(patient.mr, np.percentile(patient.mr[patient.mask], 100 - percent, axis=0))
    )


def ringing(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """Only this share of k-space was measured from front to back, and the rest is filled with zeros."""
    measured = np.abs(np.fft.fftfreq(patient.mr.shape[1])) <= percent / 200
    return _with(
        patient, np.abs(np.fft.ifft(np.fft.fft(patient.mr, axis=1) * measured[:, None, None], axis=1))
    )


def jerked(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """The patient moves this far to one side when not quite half of k-space has been measured."""
    before = (np.fft.fftfreq(patient.mr.shape[1]) < -0.01)[:, None, None]
    moved = np.roll(patient.mr, round(mm / patient.spacing[0]), 0)
    measured = np.where(before, np.fft.fft(moved, axis=1), np.fft.fft(patient.mr, axis=1))
    return _with(patient, np.abs(np.fft.ifft(measured, axis=1)))


def zipper(patient: Patient, mm: float, rng: np.random.Generator) -> Patient:
    """A radio signal leaks into the room, and draws a line of strong noise that is this thick."""
    y = _positions(patient)[..., 1:2]
    line = np.abs(y - np.percentile(y[patient.mask], rng.uniform(20, 80))) < mm / 2
    return _with(patient, np.abs(patient.mr + line * _bright(patient) * rng.normal(size=patient.mr.shape)))


def equalised(patient: Patient, percent: float, rng: np.random.Generator) -> Patient:
    """A viewer has equalised the histogram, to this extent, before the export."""
    levels = np.percentile(patient.mr[patient.mask], np.arange(101))
    ranks = np.interp(patient.mr, levels, np.linspace(0, levels[90] / 0.9, 101))
    return _with(patient, patient.mr + percent / 100 * (ranks - patient.mr))
