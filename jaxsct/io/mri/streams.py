"""ISMRMRD as a stream of messages, which newer converters write in place of HDF5."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import ismrmrd
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype
from ismrmrd.serialization import ISMRMRDMessageID as Message
from ismrmrd.serialization import ProtocolDeserializer

from jaxsct.core.errors import InputError

_OPENINGS = (Message.CONFIG_FILE, Message.CONFIG_TEXT, Message.HEADER, Message.TEXT)


def read_stream(path: Path) -> dict[str, Any]:
    """The header under `xml` and the acquisitions under `data`, as an HDF5 file holds them."""
    with path.open("rb") as stream:
        start = stream.read(16)
        if b"yardl" in start:
            raise InputError(f"{path} is in version 2 of MRD; convert it to ISMRMRD, which is version 1")
        if int.from_bytes(start[:2], "little") not in _OPENINGS:
            raise InputError(f"{path} is neither an HDF5 file nor an ISMRMRD stream")
        stream.seek(0)
        messages = list(_messages(stream))
    headers = [each for each in messages if isinstance(each, bytes)]
    if len(headers) != 1:
        raise InputError(f"{path} is an ISMRMRD stream with {len(headers)} headers, not one")
    lines = [each for each in messages if isinstance(each, ismrmrd.Acquisition)]
    records = np.empty(len(lines), acquisition_dtype)
    records["head"] = np.frombuffer(b"".join(bytes(each.getHead()) for each in lines), records["head"].dtype)
    for record, line in zip(records, lines, strict=True):
        record["traj"], record["data"] = line.traj.ravel(), line.data.view(np.float32).ravel()
    return {"xml": np.array(headers), "data": records}


def _messages(stream: BinaryIO) -> Iterator[Any]:
    """The header stays text, as the library's parser refuses any element that it does not know."""
    while (kind := (reader := ProtocolDeserializer(stream)).peek()) != Message.CLOSE:
        if kind == Message.HEADER:
            yield stream.read(int.from_bytes(stream.read(4), "little"))
        else:
            yield next(reader.deserialize())
