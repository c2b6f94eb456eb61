"""MRI reconstruction beside BART (`bart` must be on the PATH) and SigPy, and the choice of weight."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.timing import measure, measure_command, options, print_table
from examples import _imaging as scenes
from jaxsct import inverse as inv
from jaxsct.io.formats.arrays import read_array, write_array

Rows = Iterator[tuple[object, ...]]
TUNED = "pics -S -m -u 0.03 -C 4 -i 8 -R T:6:0:0.005"


def bart(*lines: str) -> float:
    """The seconds that these commands take."""
    return sum(measure_command("bart", *line.split()).seconds for line in lines)


def jaxsct(line: str) -> float:
    return measure_command("jaxsct", "reconstruct", *line.split(), "--out", "ours.cfl", "--overwrite").seconds


def load(name: str) -> np.ndarray:
    return np.array(read_array(name)).squeeze()


def coils_first(name: str) -> np.ndarray:
    return np.moveaxis(load(name), -1, 0)


def nrmse(image: np.ndarray, reference: np.ndarray) -> str:
    """As `bart nrmse -s`."""
    scale = np.vdot(reference, image) / np.vdot(reference, reference)
    return f"{np.linalg.norm(image / scale - reference) / np.linalg.norm(reference):.4f}"


def brain() -> np.ndarray:
    if not Path("ref.cfl").exists():
        bart("copy data/brain8/und2x2 k", "ecalib -m1 k sens", "fft -iu 6 data/brain8/full coils")
        bart("fmac -C -s 8 coils sens ref")
    return load("ref")


def slice_rows() -> Rows:
    reference, kspace, maps = brain(), coils_first("k"), coils_first("sens")
    seconds = min(bart(f"{TUNED} k sens out") for _ in range(7))
    yield f"`bart {TUNED}`", "", seconds, nrmse(load("out"), reference)
    problem = inv.mri_problem(kspace, maps)
    for name, weight, tol in (
        ("weight 0.005", 0.005, 0.04),
        ("weight 0.005, tol 0.003", 0.005, 0.003),
        ("defaults", None, 0.04),
    ):
        timing = measure(
            lambda w=weight, tol=tol: inv.restore(problem, inv.Solver(tol=tol), w), 7 if weight else 2
        )
        yield f"`restore`, {name}", timing.first, timing.best, nrmse(timing.value.image, reference)
    given = problem.operator, problem.data, inv.Prior().terms(problem, 0.005)
    tuned = {"start": problem.start, "sweeps": 8, "max_steps": 1}
    timing = measure(lambda: inv.admm(*given, **tuned), 7)
    error = nrmse(problem.image(timing.value.value), reference)
    yield "`admm`, tuned: weight 0.005, 8 sweeps", timing.first, timing.best, error


def command_rows() -> Rows:
    brain()
    magnitude = np.linalg.norm(load("coils"), axis=-1)
    seconds = bart("ecalib -m1 k sens", f"{TUNED} k sens out")
    yield "`bart ecalib`, then tuned `pics`", seconds, nrmse(np.abs(load("out")), magnitude)
    with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=str(Path("empty-cache").absolute())):
        for name in ("first run", "later run"):
            yield f"`jaxsct reconstruct`, {name}", jaxsct("k"), nrmse(np.abs(load("ours")), magnitude)


def stack_rows() -> Rows:
    reference = brain()
    bart("repmat 13 64 k k64", "repmat 13 64 sens sens64")
    for name, flags in (("as one problem", ""), ("slice by slice (`-L 8192`)", "-L 8192")):
        seconds = bart(f"{TUNED} {flags} k64 sens64 out")
        yield f"tuned `pics`, {name}", seconds, nrmse(load("out")[..., -1], reference)
    jaxsct("k --maps sens")
    seconds = min(jaxsct("k64 --maps sens64") for _ in range(2))
    yield "`jaxsct reconstruct --maps`", seconds, nrmse(load("ours")[..., -1], reference)


def volume_rows() -> Rows:
    shape, plane = (64, 96, 96), inv.shepp_logan(96)
    truth = np.stack([np.roll(plane, depth // 8, 1) * (4 <= depth < 60) for depth in range(shape[0])])
    maps, mask = inv.coil_maps(shape, 8), inv.variable_density_mask(shape[1:], 6, centre=16)
    kspace = mask * scenes.noisy(scenes.spectrum(maps * truth, 3), truth, 25)
    write_array("k3.cfl", np.moveaxis(kspace, 0, -1))
    write_array("sens3.cfl", np.moveaxis(maps, 0, -1))
    problem = inv.mri_problem(kspace, maps)
    weight = float(problem.noise_sd * problem.gain**0.5) / 2
    for steps in (8, 24):
        flags = f"-m -u 0.03 -C 4 -i {steps}"
        seconds = bart(f"pics {flags} -w {float(problem.scale)} -R T:7:0:{weight} k3 sens3 out")
        yield f"`bart pics {flags}`", "", seconds, nrmse(load("out"), truth)
    timing = measure(lambda: inv.restore(problem, weight=weight), 1)
    yield "`restore`", timing.first, timing.best, nrmse(timing.value.image, truth)


def bart_maps(scan: str, size: int) -> float:
    return bart(
        f"nufft -i -t -d {size}:{size}:1 {scan}/traj {scan}/ksp c", "fft -u 3 c g", "ecalib -m1 g maps"
    )


def radial_rows() -> Rows:
    scan, pics = "data/radial16", "pics -S -e -i 100 -R W:3:0:0.001"
    seconds = bart_maps(scan, 192), bart(f"{pics} -t {scan}/traj {scan}/ksp maps out")
    yield f"`bart {pics}`", seconds[1], ""
    yield "the same with `nufft` and `ecalib`", sum(seconds), ""
    problem = inv.mri_problem(coils_first(f"{scan}/ksp"), coils_first("maps"), trajectory=spokes(scan))
    timing = measure(lambda: inv.restore(problem, weight=0.005), 1)
    yield (
        "`restore`, BART's maps, weight 0.005",
        timing.best,
        nrmse(abs(timing.value.image), abs(load("out"))),
    )
    for name in ("first run", "later run"):
        with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=str(Path("radial-cache").absolute())):
            seconds = jaxsct(f"{scan}/ksp --trajectory {scan}/traj")
        yield f"`jaxsct reconstruct`, {name}", seconds, nrmse(abs(load("ours")), abs(load("out")))


def spokes(scan: str) -> np.ndarray:
    return np.moveaxis(load(f"{scan}/traj").real[:2], 0, -1)


def keep(scan: str, readouts: np.ndarray) -> None:
    Path("part").mkdir(exist_ok=True)
    for name in ("ksp", "traj"):
        write_array(f"part/{name}.cfl", read_array(f"{scan}/{name}")[:, :, readouts])


def spiral_rows() -> Rows:
    """Against BART's image from all 60 interleaves, where that is above a tenth of its peak."""
    bart_maps(scan := "data/spiral", 176)
    bart(f"pics -S -i 50 -r 0.001 -t {scan}/traj {scan}/ksp maps all")
    reference = abs(load("all"))

    def error(name: str) -> str:
        inside = reference > reference.max() / 10
        return nrmse(abs(load(name))[inside], reference[inside])

    jaxsct(f"{scan}/ksp --trajectory {scan}/traj")
    yield "All 60 interleaves, no maps given", "", error("ours")
    keep(scan, np.arange(60) % 3 == 0)
    bart("pics -S -i 50 -r 0.001 -t part/traj part/ksp maps out")
    jaxsct("part/ksp --trajectory part/traj --maps maps")
    yield "Every third, with BART's maps from all 60", error("out"), error("ours")


def unseen_rows() -> Rows:
    """The scan has no truth, so each image is judged on spokes that it was not given."""
    keep(scan := "data/radial16", kept := np.arange(29) % 7 != 3)
    bart_maps("part", 192)
    bart("pics -S -e -i 100 -R W:3:0:0.001 -t part/traj part/ksp maps out")
    jaxsct("part/ksp --trajectory part/traj --maps maps")
    predict = inv.Nufft(spokes(scan)[:, ~kept], (192, 192)) @ inv.Coils(coils_first("maps"))
    unseen = coils_first(f"{scan}/ksp")[..., ~kept]
    yield (
        "Radial, 25 spokes and BART's maps: the other 4 spokes",
        *(nrmse(np.asarray(predict(load(name))), unseen) for name in ("out", "ours")),
    )


def sigpy_rows() -> Rows:
    """SigPy's total variation is anisotropic, so ours is too. Each runs until within 1% of the minimum."""
    sys.modules["mpi4py"] = None  # optional for SigPy, and it fails to import where there is no MPI
    from sigpy.mri.app import TotalVariationRecon

    truth, weight = inv.shepp_logan(256), 0.005
    mask = inv.variable_density_mask(truth.shape, 4)
    y = (mask * scenes.noisy(scenes.spectrum(truth), truth, 30)).astype(np.complex64)
    given = inv.Mask(mask) @ inv.Fourier(), y, inv.Term(inv.Gradient(), inv.Laplace(weight))
    best = np.asarray(inv.admm(*given, sweeps=5, max_steps=100, tol=1e-4).value)

    def distance(x: np.ndarray) -> float:
        return float(np.linalg.norm(x - best) / np.linalg.norm(best))

    for name, settings in (
        ("default", {}),
        ("ADMM, tuned", {"solver": "ADMM", "rho": 0.1, "max_cg_iter": 3}),
    ):
        start = time.perf_counter()
        app = TotalVariationRecon(
            y[None], np.ones_like(y)[None], weight, max_iter=2000, show_pbar=False, **settings
        )
        seconds = time.perf_counter() - start
        while distance(app.x) > 0.01 and not app.alg.done():
            seconds += measure(app.alg.update, 0).first
        yield f"SigPy, {name}", app.alg.iter, seconds, distance(app.x)
    for tol in 0.7 ** np.arange(3, 20):
        timing = measure(lambda tol=tol: inv.admm(*given, sweeps=5, max_steps=100, tol=tol))
        if (reached := distance(np.asarray(timing.value.value))) <= 0.01:
            yield "`admm`", 5 * int(timing.value.steps), timing.best, reached
            return


def weight_rows() -> Rows:
    for name in ("t2", "angiogram", "cell", "tissue"):
        truth = scenes.grey(Path(f"data/images/{name}.png"))
        for label, simulate in (("40 lines", scenes.lines), ("7 x 7 disk", scenes.defocus)):
            cells = []
            for problem in (simulate(truth, snr_db) for snr_db in (40, 30, 20)):
                chosen = inv.restore(problem)
                best = scenes.with_best_weight(problem, inv.Solver(), truth, chosen.weight, (-3, 3))
                ours, oracle = (scenes.decibels(truth, result.image) for result in (chosen, best))
                cells.append(f"{ours:.2f} / {max(ours, oracle):.2f}")
            yield f"{name}, {label}", *cells


SECTIONS = {
    "slice": ("One brain slice with BART's maps", ("", "First call, s", "s", "NRMSE"), slice_rows),
    "command": ("The same slice with no maps given", ("", "s", "Magnitude NRMSE"), command_rows),
    "stack": ("64 copies of the slice and its maps", ("", "s", "NRMSE"), stack_rows),
    "radial": ("The radial scan", ("", "s", "Magnitude NRMSE against BART"), radial_rows),
    "unseen": ("NRMSE of unseen spokes", ("", "BART", "jaxsct"), unseen_rows),
    "spiral": ("Magnitude NRMSE on the spiral scan", ("", "BART", "jaxsct"), spiral_rows),
    "weights": ("dB with the chosen / the best weight", ("SNR", "40 dB", "30 dB", "20 dB"), weight_rows),
    "volume": ("A simulated 64 x 96 x 96 volume", ("", "First call, s", "s", "NRMSE"), volume_rows),
    "sigpy": ("Simulated single-coil TV at 256²", ("", "Iterations", "s", "Distance"), sigpy_rows),
}


def main() -> None:
    chosen = options(__doc__, list(SECTIONS))
    with tempfile.TemporaryDirectory() as folder:
        if chosen.data:
            Path(folder, "data").symlink_to(chosen.data.absolute() / "recon")
        with contextlib.chdir(folder):
            for name in chosen.sections:
                if chosen.data or name in ("volume", "sigpy"):
                    title, header, rows = SECTIONS[name]
                    print_table(title, header, rows())


if __name__ == "__main__":
    main()
