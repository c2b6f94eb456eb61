"""Folded, noisy, partial and moving scans beside BART, and photon counts beside scikit-image.

Each is simulated from real data. Where a peer has a weight or a number of steps, it gets its best.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage

from benchmarks.reconstruction import Rows, bart, coils_first, load, nrmse
from benchmarks.timing import measure, options, print_table
from examples import _imaging as scenes
from jaxsct import inverse as inv
from jaxsct.inverse.imaging.weight import linked
from jaxsct.io.formats.arrays import write_array
from jaxsct.workflows import reconstruct_scan

ADMM = "pics -S -m -u 0.03 -C 4"


def save(name: str, coils: np.ndarray) -> Path:
    write_array(path := Path(f"{name}.cfl"), np.moveaxis(coils, 0, -1)[:, :, None])
    return path


def ours(kspace: np.ndarray, **files: Path) -> np.ndarray:
    reconstruct_scan(save("k", kspace), Path("ours.cfl"), **files)
    return np.abs(load("ours"))


def brain_coils() -> np.ndarray:
    kspace = np.fft.ifftshift(coils_first("data/brain8/full"), (1, 2))
    return np.fft.fftshift(np.fft.ifft2(kspace, norm="ortho"), (1, 2))


def folded_rows() -> Rows:
    """Every other line, and the 24 in the centre."""
    coils, width = brain_coils(), 130
    folded, offsets = np.zeros((width, *coils.shape[1::-1]), complex), np.arange(width) - width // 2
    np.add.at(folded, (np.arange(180) - 90 + width // 2) % width, coils.T)
    reference = np.linalg.norm(folded.T, axis=0)
    image = ours(scenes.spectrum(folded.T) * ((offsets % 2 == 0) | (np.abs(offsets + 0.5) < 12)))
    yield "`jaxsct reconstruct`", nrmse(image, reference)
    bart("ecalib -m2 k maps")
    for name, flags in ("total variation", f"{ADMM} -i 40 -R T"), ("wavelets", "pics -S -i 60 -R W"):
        errors = []
        for weight in 0.001, 0.003, 0.006, 0.012:
            bart(f"{flags}:3:0:{weight} k maps out")
            errors.append(nrmse(np.linalg.norm(load("out"), axis=-1), reference))
        yield f"`bart ecalib -m2` and `pics`, {name}", min(errors)


def noise_rows() -> Rows:
    """The coils are mixed, which correlates their noise; the noise scan is mixed alike."""
    random, kspace = np.random.default_rng(0), coils_first("data/brain8/und2x2")
    mixing = random.normal(size=(8, 8, 2)) @ [1, 1j] + 2 * np.eye(8)
    kspace, noise = np.tensordot(mixing, kspace, 1), mixing @ (random.normal(size=(8, 8192, 2)) @ [1, 1j])
    by_hand = np.linalg.inv(np.linalg.cholesky(noise @ noise.conj().T))
    np.save("noise.npy", noise)
    reference = np.linalg.norm(brain_coils(), axis=0)
    yield "With `--noise`", nrmse(ours(kspace, noise=Path("noise.npy")), reference)
    yield "Whitened by hand", nrmse(ours(np.tensordot(by_hand, kspace, 1)), reference)
    yield "With no noise scan", nrmse(ours(kspace), reference)


def partial_rows() -> Rows:
    """The root sum of squares of the real scan has a floor of noise outside the head, which is no signal."""
    t2 = scenes.grey(Path("data/images/t2.png"))
    rows, columns = np.indices(t2.shape) / len(t2) - 0.5
    simulated = scenes.noisy(inv.coil_maps(t2.shape, 8) * t2 * np.exp(2j * (rows + 2 * columns**2)), t2, 35)
    brain = brain_coils()
    for name, coils, reference, axis in (
        ("The brain slice, along the readout", brain, np.linalg.norm(brain, axis=0), 0),
        ("The brain slice, across it", brain, np.linalg.norm(brain, axis=0), 1),
        ("T2 with simulated coils and phase", simulated, t2, 1),
    ):
        kspace = scenes.spectrum(coils)
        np.moveaxis(kspace, axis + 1, 0)[-(-5 * reference.shape[axis] // 8) :] = 0
        images = [ours(kspace)]
        for ramp in 0, 0.5, 1:
            bart(f"homodyne -r {ramp} -C {axis} 0.625 k out")
            images.append(np.linalg.norm(load("out"), axis=-1))
        for region, inside in ("the head", reference > reference.max() / 10), ("all", reference >= 0):
            own, *peer = (nrmse(image[inside], reference[inside]) for image in images)
            yield f"{name}: {region}", own, peer[0], min(peer)


def temporal_rows() -> Rows:
    image = scipy.ndimage.zoom(scenes.grey(Path("data/images/t2.png")), 96 / 224, order=1)
    for motion in "beating", "breathing":
        truth = scenes.moving_series(image, 16, motion)
        kspace, maps = scenes.sixfold(truth, 4)
        write_array("k.cfl", np.expand_dims(kspace.transpose(2, 3, 0, 1), (2, *range(4, 10))))
        save("maps", maps)
        peers = []
        for weight in 0.003, 0.01, 0.03:
            seconds = bart(f"pics -S -m -u 0.05 -C 4 -i 100 -R T:1024:0:{weight} k maps out")
            peers.append((nrmse(np.moveaxis(load("out"), -1, 0), truth), seconds))
        problem = inv.mri_problem(kspace, maps, temporal=True)
        chosen = inv.restore(problem := linked(problem, inv.Solver()))
        solve = measure(lambda problem=problem, chosen=chosen: inv.restore(problem, weight=chosen.weight), 1)
        yield motion.capitalize(), *min(peers), nrmse(chosen.image, truth), solve.best


def photon_rows() -> Rows:
    from skimage.restoration import richardson_lucy

    for name in "cell", "tissue":
        truth = 30 * scenes.grey(Path(f"data/images/{name}.png"))
        for label, psf in ("7 x 7 disk", inv.disk_psf(7)), ("Gaussian of SD 2", inv.gaussian_psf(2)):
            counts = np.random.default_rng(0).poisson(scipy.ndimage.convolve(truth, psf)).astype(np.float32)
            peer = max(
                scenes.decibels(truth, richardson_lucy(counts, psf, n, clip=False)) for n in range(1, 7)
            )
            image = inv.restore(inv.deconvolution_problem(counts, psf, noise_model="poisson")).image
            yield f"{name}, {label}", f"{peer:.2f}", f"{scenes.decibels(truth, image):.2f}"


SECTIONS = {
    "folded": ("The brain slice folded to 72% of its width", ("", "Magnitude NRMSE"), folded_rows),
    "noise": ("The brain slice with correlated noise", ("", "Magnitude NRMSE"), noise_rows),
    "partial": ("5/8 partial Fourier: NRMSE", ("", "jaxsct", "`homodyne`", "Its best ramp"), partial_rows),
    "temporal": ("A series, sixfold undersampled", ("", "`pics`", "s", "`--temporal`", "s"), temporal_rows),
    "photons": ("dB at a peak of 30 photons", ("", "Richardson-Lucy", "jaxsct"), photon_rows),
}


def main() -> None:
    chosen = options(__doc__, list(SECTIONS))
    if chosen.data:
        data = chosen.data.absolute() / "recon"
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("data").symlink_to(data)
            for name in chosen.sections:
                title, header, rows = SECTIONS[name]
                print_table(title, header, rows())


if __name__ == "__main__":
    main()
