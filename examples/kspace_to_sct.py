"""From raw multi-echo radial k-space to a synthetic CT with its doubt, on a simulated head.

The head is scanned as a stack of stars with a quarter of the spokes, and with two echoes at each of two flip
angles. The scan is saved as ISMRMRD, and reconstructed in the scanner's coordinates. Draws from the MR's
posterior then go through the model, so that the intervals of the sCT allow for the reconstruction.
"""

from pathlib import Path

import ismrmrd
import numpy as np
from _imaging import noisy
from _panels import options, panels, save

from jaxsct import inverse as inv
from jaxsct import sct
from jaxsct.io import read_volume
from jaxsct.workflows import ImagingSettings, reconstruct_scan


def write_scan(path: Path, head: sct.Patient, coils: int, spokes: int) -> None:
    size, field_mm = len(head.mr), len(head.mr) * head.affine[0, 0]
    points = inv.radial_trajectory(size, spokes)
    maps = inv.coil_maps((size, size), coils) if coils > 1 else np.ones((1, size, size))
    planes = np.fft.ifftshift(head.mr.transpose(3, 2, 0, 1), 1)  # channels, depth, rows, columns
    partitions = np.fft.fftshift(np.fft.fft(planes, axis=1, norm="ortho"), 1)
    kspace = noisy(np.asarray(inv.Nufft(points, (size, size))(partitions[:, :, None] * maps)), head.mr, 25)

    acquisitions, to_lps = [], np.diag([-1.0, -1, 1])
    for channel, partition, spoke in np.ndindex(4, size, spokes):
        line = ismrmrd.Acquisition.from_array(
            kspace[channel, partition, :, spoke].astype(np.complex64),
            (points[spoke] / size).astype(np.float32),
        )
        line.idx.set, line.idx.contrast = divmod(channel, 2)
        line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2 = spoke, partition
        line.position[:] = to_lps @ head.affine[:3] @ [*[size // 2] * 3, 1]
        line.read_dir[:], line.phase_dir[:], line.slice_dir[:] = to_lps
        acquisitions.append(line)

    xsd = ismrmrd.xsd
    space = xsd.encodingSpaceType(
        matrixSize=xsd.matrixSizeType(x=size, y=size, z=size),
        fieldOfView_mm=xsd.fieldOfViewMm(x=float(field_mm), y=float(field_mm), z=float(field_mm)),
    )
    encoding = xsd.encodingType(
        encodedSpace=space,
        reconSpace=space,
        encodingLimits=xsd.encodingLimitsType(),
        trajectory=xsd.trajectoryType.RADIAL,
    )
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=63_870_000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with ismrmrd.File(path, "w") as file:
        file["dataset"].header = xsd.ismrmrdHeader(experimentalConditions=conditions, encoding=[encoding])
        file["dataset"].acquisitions = acquisitions


def main() -> None:
    chosen = options(__doc__)
    size, coils, spokes, patients = (16, 1, 12, 2) if chosen.quick else (32, 2, 13, 4)
    folder = chosen.out / "kspace_to_sct"
    *training, head = sct.simulate_cohort(patients + 1, size=size)
    settings = sct.Settings("gmm", classes=2 if chosen.quick else 8, align_training=False)
    model = sct.train(training, settings)  # the phantom's CTs are aligned already

    write_scan(folder / "scan.h5", head, coils, spokes)
    sampling = ImagingSettings(
        estimate="mean", samples=400 if chosen.quick else 2000, draws=12, overwrite=True
    )
    draws = reconstruct_scan(folder / "scan.h5", folder / "mr.nii.gz", sampling).draws
    mr = read_volume(folder / "mr.nii.gz")
    assert head.ct is not None and np.allclose(mr.affine, head.affine, atol=1e-3)
    patient = sct.Patient(mr.data, mr.affine, model.channels, mask=head.mask)

    pooled = sct.predict_from_draws(model, patient, draws, warn=False)
    for source, found in (
        ("the phantom's own images", model.predict(head, warn=False)),
        ("the posterior mean", model.predict(patient, warn=False)),
        ("the posterior's draws", pooled),
    ):
        error, held = np.abs(found.estimate - head.ct), (found.lower <= head.ct) & (head.ct <= found.upper)
        print(f"From {source}: MAE {error[head.mask].mean():.0f} HU, {held[head.mask].mean():.0%} covered")
    figure, axes = panels(1, 5, width=3)
    shown = {
        "First echo": (mr.data[..., 0], (0, None)),
        "Its SD": (np.std(draws, axis=0)[..., 0], (0, None)),
        "sCT": (pooled.estimate, (-1000, 1500)),
        "The sCT's SD": (pooled.sd, (0, 800)),
        "CT": (head.ct, (-1000, 1500)),
    }
    for panel, (title, (volume, limits)) in zip(axes[0], shown.items(), strict=True):
        panel.imshow(volume[size // 2].T, "gray", origin="lower", vmin=limits[0], vmax=limits[1])
        panel.set(title=title, xticks=[], yticks=[])
    save(figure, chosen.out / "kspace_to_sct.png")


if __name__ == "__main__":
    main()
