"""`jaxsct export`: a synthetic CT as a DICOM series, an attenuation map, electron density or a radiograph.

Each source is a patient's folder from `jaxsct predict`, or any volume in HU. Only the radiograph needs JAX.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import atomic_path, check_outputs
from jaxsct.io.formats.volumes import Volume, check_writable, write_volume
from jaxsct.io.predictions import Estimate, read_estimate
from jaxsct.sct.physics.bilinear import Bilinear
from jaxsct.sct.physics.density import on_curve

File = str | os.PathLike[str]


def export_dicom(source: File, out: File, mr: File | None = None, **options: Any) -> Volume:
    """Write an axial CT series into the folder `out`, and return it. The options are `write_ct_series`'s."""
    from jaxsct.io.formats.dicom.export import write_ct_series

    sct = _load(source)
    written = write_ct_series(out, sct.volume, mr, name=sct.name, flags=sct.flags, **options)
    if mr is None:
        warn(f"without --mr the series is in a new study and frame of reference, of patient {sct.name}")
    return written


def export_attenuation(source: File, out: File, *, kvp: float | None = None) -> Volume:
    """Write and return the attenuation at 511 keV in 1/cm. By default `kvp` is what the model recorded."""
    ct = _load(source, out).volume
    if kvp is None:
        kvp = ct.kvp
    elif ct.kvp not in (None, kvp):
        warn(f"using {kvp:g} kVp, although {source} records {ct.kvp:g} kVp")
    if kvp is None:
        raise InputError(f"{source} does not record the tube voltage of the training CTs; give it as --kvp")
    attenuation = Volume(Bilinear.at(kvp)(ct.data), ct.affine, kvp)
    write_volume(out, attenuation)
    return attenuation


def export_density(source: File, out: File, calibration: File) -> Volume:
    """Write and return the electron density relative to water, from a CT scanner's calibration table."""
    from jaxsct.io.tables.calibration import read_calibration

    table = read_calibration(calibration)
    ct = _load(source, out, calibration).volume
    highest, densest = table[-1]
    if beyond := np.count_nonzero(ct.data > highest):
        warn(f"{beyond} voxels lie above the table's last point, {highest:g} HU, and get {densest:g}")
    relative = np.stack([on_curve(plane, table.astype(np.float32)) for plane in ct.data.T]).T
    density = Volume(relative, ct.affine)
    write_volume(out, density)
    return density


def export_radiograph(source: File, out: File, angle: float = 0, **options: Any) -> Volume:
    """Write and return the beam's-eye view in mm of water, or draw it as a `.png`.

    The options are those of `jaxsct.sct.radiograph.radiograph`.
    """
    from PIL import Image

    from jaxsct.sct.radiograph import radiograph

    is_picture = Path(out).suffix.lower() == ".png"
    if not is_picture:
        check_writable(Path(out))
    image = radiograph(_load(source, out).volume, angle, **options)
    if is_picture:
        grey = np.rint(image.data[..., 0].T * (255 / (float(image.data.max()) or 1))).astype(np.uint8)
        with atomic_path(out) as partial:
            Image.fromarray(grey).save(partial, dpi=(25.4 / image.grid.spacing[0],) * 2)
    else:
        write_volume(out, image)
    return image


def _load(source: File, out: File | None = None, *inputs: File) -> Estimate:
    """The synthetic CT, once `out` is known to be writable. The guard's flags are shown again."""
    estimate = read_estimate(Path(source))
    check_outputs([Path(out)] if out else [], [*estimate.files, *map(Path, inputs)])
    for flag in estimate.flags:
        warn(f"{estimate.name}: {flag}")
    return estimate
