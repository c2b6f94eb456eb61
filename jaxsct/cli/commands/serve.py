import contextlib
from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct serve head.safetensors --out node --send-to PLANNING@127.0.0.1:4242",
    "jaxsct serve head.safetensors --out node --host 0.0.0.0 --allow MR1@mr1.example --certificate node.pem",
)


def serve(
    model: Annotated[Path, typer.Argument(help="What fit wrote.")],
    out: Annotated[Path, typer.Option(help="Gets the images, the results and the log.", show_default=False)],
    port: Annotated[int, typer.Option(min=0, max=65535, help="To listen on; 0 takes a free one.")] = 11112,
    quiet_seconds: Annotated[
        float, typer.Option(min=0, help="Predict once nothing of a study has come for this long.")
    ] = 30,
    send_to: Annotated[
        str | None, typer.Option(metavar="TITLE@HOST:PORT", help="The node that gets each planning series.")
    ] = None,
    accept_flags: options.AcceptFlags = None,
    host: Annotated[str, typer.Option(help="To listen on. Any but loopback needs --allow.")] = "127.0.0.1",
    allow: Annotated[
        list[str] | None, typer.Option(metavar="TITLE[@HOST]", help="A caller to accept. Can be repeated.")
    ] = None,
    max_mb: Annotated[
        float, typer.Option(min=0.001, max=1e6, help="The most that one study may hold.")
    ] = 2000,
    certificate: Annotated[
        Path | None, typer.Option(help="This node's certificate and key, as PEM. Callers must then use TLS.")
    ] = None,
    trust: Annotated[
        Path | None,
        typer.Option(help="The authorities, as PEM, that must have signed the other nodes' keys."),
    ] = None,
    send_tls: Annotated[bool, typer.Option("--send-tls", help="Send with TLS.")] = False,
) -> None:
    """Be the DICOM node JAXSCT: receive MR, predict each study, and send its synthetic CT on."""
    with contextlib.suppress(KeyboardInterrupt):
        workflows.serve_model(**locals(), say=terminal.news)
