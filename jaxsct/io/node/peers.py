"""The other DICOM nodes, and the certificates by which they and this one know each other."""

import functools
import re
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import InputError
from jaxsct.io.limits import check_file, reading

TITLE = "JAXSCT"
TIMEOUT_SECONDS = 60
_PEER = re.compile(r"([ -?A-\[\]-~]{1,16})(?:@\[?([^\[\]@]+?)\]?(?::(\d{1,5}))?)?")


class Peer(NamedTuple):
    title: str
    host: str | None
    port: int | None

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


def parse_peer(text: str, *, destination: bool = False) -> Peer:
    match = _PEER.fullmatch(text)
    port = int(match[3]) if match and match[3] else None
    if not (match and match[1].strip() and (port in range(1, 2**16) if destination else port is None)):
        form = "TITLE@HOST:PORT" if destination else "TITLE or TITLE@HOST"
        raise InputError(f"{text!r} must be {form}, with a title of at most 16 characters")
    return Peer(match[1].strip(), match[2], port)


def addresses(host: str) -> set[str]:
    try:
        return {str(each[4][0]) for each in socket.getaddrinfo(host, None)}
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"cannot find the host {host}: {error}") from error


def tls_context(certificate: Path | None, trust: Path | None, *, server: bool) -> ssl.SSLContext:
    """With `trust`, a server too demands a certificate of the other side."""
    context = (
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if server
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    if certificate:
        check_file(certificate)
        with reading(certificate):
            context.load_cert_chain(certificate)
    if trust:
        check_file(trust)
        with reading(trust):
            context.load_verify_locations(trust)
        context.verify_mode = ssl.CERT_REQUIRED
    elif not server:
        context.load_default_certs()
    if server:  # or one caller who stalls in the handshake would keep all others waiting
        lazily = functools.partial(context.wrap_socket, do_handshake_on_connect=False)
        context.wrap_socket = lazily  # pyright: ignore[reportAttributeAccessIssue]
    return context
