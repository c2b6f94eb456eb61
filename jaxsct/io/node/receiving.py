"""Listening for scanners: who may call, how much they may send, and when an image is acknowledged."""

import contextlib
import ipaddress
import ssl
from collections.abc import Callable, Iterator, Sequence

from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # pyright: ignore[reportAttributeAccessIssue]

from jaxsct.core.errors import InputError
from jaxsct.io.node.inbox import Inbox
from jaxsct.io.node.peers import TIMEOUT_SECONDS, TITLE, Peer, addresses

_MOST_CALLS = 64
_REQUEST_BYTES = 2**18
"""All that a caller may send before it has been accepted."""
_OUT_OF_RESOURCES, _NOT_UNDERSTOOD = 0xA700, 0xC000
_UNKNOWN_CALLER = 1, 1, 3
"""Rejected for good, by the service's user, for the calling title."""
_SYNTAXES = [uid.ExplicitVRLittleEndian] + [
    each
    for each in ALL_TRANSFER_SYNTAXES
    if each in (uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless)
    or ("Lossless" in uid.UID(each).name and "JPIP" not in uid.UID(each).name)
]
"""None that loses detail, and not deflate, which could hide a file of any size."""


@contextlib.contextmanager
def listening(
    inbox: Inbox,
    host: str,
    port: int,
    callers: Sequence[Peer],
    tls: ssl.SSLContext | None,
    refused: Callable[[str], None],
) -> Iterator[int]:
    """Receive into the inbox during the block, and give the port. With no `callers`, anyone here may call."""
    if not callers and not all(ipaddress.ip_address(each).is_loopback for each in addresses(host)):
        raise InputError(f"other machines can reach {host}, so list the callers with --allow TITLE@HOST")
    allowed = [(each.title, each.host and addresses(each.host)) for each in callers]

    def connect(event: evt.Event) -> None:
        """pynetdicom holds a whole message in memory, so the limit is on what it reads from the socket."""
        link = event.assoc.dul.socket
        assert link and link.socket
        link.socket.settimeout(TIMEOUT_SECONDS)
        link.recv = _Allowance(link.recv, refused)  # pyright: ignore[reportAttributeAccessIssue]

    def request(event: evt.Event) -> None:
        caller = event.assoc.requestor
        title = caller.primitive.calling_ae_title.strip()  # pyright: ignore[reportOptionalMemberAccess]
        if not allowed or any(title == each and (not at or caller.address in at) for each, at in allowed):
            _allow(event, inbox.most_bytes)
        else:
            event.assoc.acse.send_reject(*_UNKNOWN_CALLER)
            event.assoc.kill()
            refused(f"{title}@{caller.address} is not among the callers of --allow")

    def store(event: evt.Event) -> int:
        _allow(event, inbox.most_bytes)
        try:
            inbox.store(event.encoded_dataset())
        except (InputError, OSError) as error:
            refused(f"an image from {event.assoc.requestor.ae_title}: {error}")
            return _NOT_UNDERSTOOD if isinstance(error, InputError) else _OUT_OF_RESOURCES
        return 0

    entity = AE(TITLE)
    entity.maximum_associations, entity.maximum_pdu_size, entity.require_called_aet = _MOST_CALLS, 2**17, True
    entity.add_supported_context(Verification)
    for context in AllStoragePresentationContexts:  # a scanner gives up on a study if any part is refused
        entity.add_supported_context(str(context.abstract_syntax), _SYNTAXES)
    handlers = [(evt.EVT_CONN_OPEN, connect), (evt.EVT_REQUESTED, request), (evt.EVT_C_STORE, store)]
    try:
        server = entity.start_server((host, port), block=False, ssl_context=tls, evt_handlers=handlers)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    assert server and server.socket
    try:
        server.socket.listen(_MOST_CALLS)
        yield server.server_address[1]
    finally:
        entity.shutdown()


class _Allowance:
    """Reads from a socket until so many bytes are spent, and then breaks the connection."""

    def __init__(self, receive: Callable[[int], bytearray], refused: Callable[[str], None]) -> None:
        self._receive, self._refused, self.left = receive, refused, _REQUEST_BYTES

    def __call__(self, count: int) -> bytearray:
        self.left -= count
        if self.left < 0:
            self._refused("a message is larger than --max-mb allows, or is not DICOM")
            raise OSError("the message is too large")
        return self._receive(count)


def _allow(event: evt.Event, count: int) -> None:
    event.assoc.dul.socket.recv.left = count + _REQUEST_BYTES  # pyright: ignore
