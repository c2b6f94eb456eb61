"""`jaxsct serve`: a DICOM node that makes a synthetic CT of each study that it is sent, and sends that on."""

import math
import os
import ssl
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.cohort.examinations import has_protocol
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.frames import forget_frames
from jaxsct.io.log import append_log
from jaxsct.io.node.inbox import Inbox
from jaxsct.io.node.peers import TITLE, Peer, parse_peer, tls_context
from jaxsct.io.node.receiving import listening
from jaxsct.io.node.sending import send_folder
from jaxsct.io.outputs import locked
from jaxsct.io.predictions import SERIES
from jaxsct.workflows.predict import Predictor, Scanned

File = str | os.PathLike[str]
_UNSENT, _RECEIPTS = ".unsent", ".sent"
_POLL_SECONDS, _RETRY_SECONDS, _FULL_DISK_SECONDS = 0.1, 3.0, 30.0


def serve_model(
    model: File,
    out: File,
    *,
    port: int = 11112,
    host: str = "127.0.0.1",
    allow: Sequence[str] | None = None,
    quiet_seconds: float = 30.0,
    send_to: str | None = None,
    accept_flags: bool | str = False,
    max_mb: float = 2000.0,
    certificate: File | None = None,
    trust: File | None = None,
    send_tls: bool = False,
    say: Callable[[str], object] = print,
    stop: threading.Event | None = None,
) -> None:
    """Run a DICOM node until `stop` is set. The options are those of the command, and `say` gets its news.

    Each study is kept in `out/received/<study>/`, and its results in `out/<study>/`.
    """
    if trust and not (certificate or send_tls):
        raise InputError("--trust goes with --certificate or --send-tls")
    out, callers = Path(out), [parse_peer(each) for each in allow or ()]
    keys = Path(certificate) if certificate else None, Path(trust) if trust else None
    predictor = Predictor(model, out, dicom=True, accept_flags=accept_flags, supersede=True)
    destination = parse_peer(send_to, destination=True) if send_to else None
    tls = keys[0] and tls_context(*keys, server=True)
    sending_tls = send_tls and tls_context(*keys, server=False)
    with locked(out / "serve", out):
        node = _Node(predictor, Inbox(out / "received", int(max_mb * 1e6)), say, stop or threading.Event())
        with listening(
            node.inbox, host, port, callers, tls, lambda cause: node.tell("refused", cause)
        ) as port:
            node.tell("started", f"{TITLE} is listening on {host}:{port}")
            sender = threading.Thread(target=node.send, args=(destination, sending_tls or None), daemon=True)
            if destination:
                sender.start()
            try:
                while not node.stop.wait(_POLL_SECONDS):
                    if study := node.inbox.quiet(quiet_seconds):
                        node.predict(*study, queue=bool(destination))
            finally:
                node.stop.set()


class _Node:
    def __init__(
        self, predictor: Predictor, inbox: Inbox, say: Callable[[str], object], stop: threading.Event
    ) -> None:
        self.predictor, self.inbox, self.say, self.stop, self.out = predictor, inbox, say, stop, predictor.out
        self._unsent = {each.parent.name: "" for each in self.out.glob(f"*/{_UNSENT}")}
        """Each study that is to be sent once it has a series, with the last reason why it was not."""
        self._queueing, self._wake = threading.Lock(), threading.Event()

    def tell(self, event: str, message: str, study: str | None = None) -> None:
        self.say(" ".join(filter(None, [event, study])) + f": {message}")
        try:
            append_log(self.out, event, patient=study, message=message)
        except OSError as error:
            self.say(str(error))

    def predict(self, study: str, last_arrival: float, *, queue: bool) -> None:
        files = PatientFiles(study, (), loose=tuple(sorted((self.inbox.folder / study).glob("*.dcm"))))
        whose = "a patient"
        try:
            with opened(files.loose[0]) as image:
                whose = f"patient {image.get('PatientID')}"
            if not has_protocol(files.loose, self.predictor.wanted):
                raise InputError("it has no series of the model's protocol")
            scanned = self.predictor.read(files)
            _check_whole(scanned, self.predictor)
            held = self.predictor.predict(scanned) and not self.predictor.accept_flags
            self.say(f"held {study}: {whose} is flagged" if held else f"predicted {study}: {whose}")
            if queue:
                with self._queueing:
                    (self.out / study / _UNSENT).touch()
                    self._unsent[study] = ""
        except OSError as error:
            self.tell("postponed", str(error), study)
            self.inbox.postpone(study, _FULL_DISK_SECONDS)
        except Exception as error:  # whatever is wrong with one study, the others must go on
            cause = str(error) if isinstance(error, InputError) else repr(error)
            self.tell("not predicted", f"{whose}: {cause.removeprefix(f'patient {study}: ')}", study)
        self.inbox.finish(study, last_arrival)
        self._wake.set()
        forget_frames()

    def send(self, to: Peer, tls: ssl.SSLContext | None) -> None:
        """A flagged study has no series until someone accepts its flags, so it stays in the queue."""
        while not self.stop.is_set():
            self._wake.clear()
            for study, cause in list(self._unsent.items()):
                home = self.out / study
                if self.inbox.is_waiting(study) or not (home / SERIES).is_dir():
                    continue
                try:
                    files = _versions(home / SERIES)
                    if count := send_folder(home / SERIES, home / _RECEIPTS, to, tls):
                        self.tell("sent", f"{count} files to {to}", study)
                    with self._queueing:
                        if files == _versions(home / SERIES):  # or it was predicted anew meanwhile
                            (home / _UNSENT).unlink(missing_ok=True)
                            del self._unsent[study]
                except Exception as error:
                    if str(error) != cause:
                        self._unsent[study] = str(error)
                        self.tell("not sent yet", str(error), study)
            self._wake.wait(_RETRY_SECONDS)


def _versions(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.iterdir()}


def _check_whole(scanned: Scanned, predictor: Predictor) -> None:
    """The first few images of a series that is sent in no order look like a stack of thick slices."""
    is_volume = all(predictor.model.acquisition.voxel_mm[1])
    for source in scanned.sources:
        heights = sorted({frame.position for frame in source.frames})
        gap = math.dist(heights[0], heights[-1]) / max(len(heights) - 1, 1)
        if (is_volume and len(heights) < 4) or gap > 2 * (source.frames[0].thickness or gap):
            raise InputError(f"{source.label} lacks slices; it is tried again when more of them come")
