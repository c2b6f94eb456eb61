"""Writes ISMRMRD files with the format's own library."""

import struct

import ismrmrd
import numpy as np


def _space(matrix, voxel_mm):
    size = "".join(f"<{axis}>{n}</{axis}>" for axis, n in zip("xyz", matrix, strict=True))
    field = "".join(
        f"<{axis}>{n}</{axis}>" for axis, n in zip("xyz", np.multiply(matrix, voxel_mm), strict=True)
    )
    return f"<matrixSize>{size}</matrixSize><fieldOfView_mm>{field}</fieldOfView_mm>"


def header(matrix, voxel_mm=(2, 3, 5), trajectory="cartesian", mode=None, centre=None, extra="", view=None):
    """`view` is the matrix without oversampling. `extra` goes both into the encoding and beside it."""
    space, wanted = _space(matrix, voxel_mm), _space(view or matrix, voxel_mm)
    limits = f"<kspace_encoding_step_1><center>{centre}</center></kspace_encoding_step_1>" if centre else ""
    parallel = f"<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging>" if mode else ""
    return (
        f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{extra}<encoding>{extra}'
        f"<encodedSpace>{space}</encodedSpace><reconSpace>{wanted}</reconSpace>"
        f"<encodingLimits>{limits}</encodingLimits><trajectory>{trajectory}</trajectory>{parallel}"
        "</encoding></ismrmrdHeader>"
    )


def acquisition(samples, points=None, flag=None, **fields):
    """`fields` are those of the header or of its counters; `step` and `partition` are the first two."""
    line = ismrmrd.Acquisition.from_array(
        np.complex64(samples), None if points is None else np.float32(points)
    )
    line.center_sample = line.number_of_samples // 2
    counters = {"step": "kspace_encode_step_1", "partition": "kspace_encode_step_2"}
    for name, value in fields.items():
        if np.ndim(value):
            getattr(line if hasattr(line, name) else line.idx, name)[:] = list(value)
        else:
            setattr(line if hasattr(line, name) else line.idx, counters.get(name, name), int(value))
    if flag:
        line.set_flag(getattr(ismrmrd, f"ACQ_IS_{flag}"))
    return line


def lines(kspace, steps=None, first=0, **fields):
    """Of coils x readout x steps, numbered from the step `first`."""
    steps = range(kspace.shape[2]) if steps is None else steps
    return [acquisition(kspace[:, :, step], step=step - first, **fields) for step in steps]


def write(path, xml, acquisitions):
    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(xml)
    with ismrmrd.File(path, "a") as file:
        file["dataset"].acquisitions = acquisitions
    return path


def write_stream(path, xml, messages, before=()):
    with path.open("wb") as file:
        stream = ismrmrd.ProtocolSerializer(file)
        for message in before:
            stream.serialize(message)
        file.write(struct.pack("<HI", 3, len(xml.encode())) + xml.encode())
        for message in messages:
            stream.serialize(message)
        stream.close()
    return path
