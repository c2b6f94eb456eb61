"""From raw multi-echo radial k-space to a synthetic CT, on a simulated head.

The head is scanned as a stack of stars, with two echoes at each of two flip angles, and saved as ISMRMRD.
`reconstruct` turns that file into the MR that `predict` reads, in the scanner's coordinates.
"""

from pathlib import Path

import ismrmrd
import numpy as np
from _imaging import noisy
from _panels import options, panels, save

from jaxsct import inverse as inv
from jaxsct import sct
from jaxsct.io import read_volume
from jaxsct.workflows import ImagingSettings, predict_cohort, reconstruct_scan


def write_scan(path: Path, head: sct.Patient, coils: int, spokes: int) -> None:
    size, field_mm = len(head.mr), len(head.mr) * head.affine[0, 0]
    points = inv.radial_trajectory(size, spokes)
    maps = inv.coil_maps((size, size), coils) if coils > 1 else np.ones((1, size, size))
    planes = np.fft.ifftshift(head.mr.transpose(3, 2, 0, 1), 1)  # channels, depth, rows, columns
    partitions = np.fft.fftshift(np.fft.fft(planes, axis=1, norm="ortho"), 1)
    kspace = noisy(np.asarray(inv.Nufft(points, (size, size))(partitions[:, :, None] * maps)), head.mr, 40)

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
    size, coils, spokes, patients = (16, 1, 24, 2) if chosen.quick else (48, 4, 40, 4)
    folder = chosen.out / "kspace_to_sct"
    *training, head = sct.simulate_cohort(patients + 1, size=size)
    settings = sct.Settings("gmm", classes=2 if chosen.quick else 8, align_training=False)
    model = sct.train(training, settings)  # the phantom's CTs are aligned already

    write_scan(folder / "scan.h5", head, coils, spokes)
    reconstruct_scan(folder / "scan.h5", folder / "patient" / "mr.nii.gz", ImagingSettings(overwrite=True))
    predict_cohort(model, folder / "patient", folder / "predictions", overwrite=True)

    mr, estimate = (
        read_volume(folder / name) for name in ("patient/mr.nii.gz", "predictions/patient/sct.nii.gz")
    )
    assert head.ct is not None and np.allclose(estimate.affine, head.affine, atol=1e-3)
    for source, hu in (
        ("raw k-space", estimate.data),
        ("the phantom's own images", model.predict(head).estimate),
    ):
        print(f"MAE from {source}: {np.abs(hu - head.ct)[head.mask].mean():.0f} HU")
    figure, axes = panels(1, 4, width=3)
    shown = {
        "First echo": mr.data[..., 0],
        "Second echo": mr.data[..., 1],
        "sCT": estimate.data,
        "CT": head.ct,
    }
    for panel, (title, volume) in zip(axes[0], shown.items(), strict=True):
        limits = (-1000, 1500) if "CT" in title else (0, mr.data[..., 0].max())
        panel.imshow(volume[size // 2].T, "gray", origin="lower", clim=limits)
        panel.set(title=title, xticks=[], yticks=[])
    save(figure, chosen.out / "kspace_to_sct.png")


if __name__ == "__main__":
    main()
