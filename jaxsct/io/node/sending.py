"""Sending a folder of DICOM files to another node, each of them once."""

import os
import socket
import ssl
from pathlib import Path

from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from jaxsct.io.node.peers import TIMEOUT_SECONDS, TITLE, Peer


def send_folder(folder: Path, receipts: Path, to: Peer, tls: ssl.SSLContext | None) -> int:
    """Send what the file of `receipts` does not list, and return how many that was.

    Raises `ConnectionError` unless all were accepted. Calling it again goes on where it stopped.
    """
    done = set(receipts.read_text().split()) if receipts.exists() else set()
    images = [image for path in folder.glob("*.dcm") if (image := dcmread(path)).SOPInstanceUID not in done]
    if not images:
        return 0
    entity = AE(TITLE)
    entity.connection_timeout, entity.dimse_timeout = 10, TIMEOUT_SECONDS
    for kind in {image.SOPClassUID for image in images}:
        entity.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    assert to.host and to.port
    call = entity.associate(to.host, to.port, ae_title=to.title, tls_args=tls and (tls, to.host))
    if not call.is_established:
        raise ConnectionError(f"{to} {'refused the call' if call.is_rejected else 'cannot be reached'}")
    # On a busy machine, pynetdicom's thread that polls for requests can take the answer to one of ours.
    waiting = call.dimse.get_msg
    call.dimse.get_msg = lambda block=False: waiting(block) if block else (None, None)
    try:
        # Otherwise the end of each image waits for the acknowledgement of its start.
        call.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # pyright: ignore
        with receipts.open("a") as file:
            # Structures go last, since a planning system needs their images first.
            for image in sorted(images, key=lambda each: (each.Modality, each.get("InstanceNumber") or 0)):
                status = call.send_c_store(image).get("Status")
                if status is None or code_to_category(status) not in ("Success", "Warning"):
                    raise ConnectionError(f"{to} did not accept an image (status {status})")
                print(image.SOPInstanceUID, file=file, flush=True)
            os.fsync(file.fileno())
    except (RuntimeError, ValueError, AttributeError) as error:  # it hung up, or takes no files of this kind
        raise ConnectionError(f"{to} did not take all the files: {error}") from error
    finally:
        call.release()
    return len(images)
