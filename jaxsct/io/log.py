"""The log of a folder of results: one line of JSON for each thing that was done, and none is ever changed."""

import json
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from jaxsct.io.atomic import writing

LOG = "log.jsonl"


def stamp() -> dict[str, str]:
    """When, and by which version of jaxsct."""
    return {
        "created": datetime.now().astimezone().isoformat(timespec="seconds"),
        "version": version("jaxsct"),
    }


def append_log(folder: Path, event: str, **details: object) -> None:
    """A line is one write to a file opened for appending, so those of several processes do not mix."""
    line = json.dumps({**stamp(), "event": event, **details}, default=str) + "\n"
    with writing(folder / LOG), (folder / LOG).open("ab", buffering=0) as log:
        log.write(line.encode())
