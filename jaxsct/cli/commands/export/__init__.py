"""Turn a synthetic CT into DICOM, an attenuation map, electron density or a radiograph."""

from pathlib import Path
from typing import Annotated

import typer

Source = Annotated[
    Path, typer.Argument(metavar="SCT", help="A patient's folder from jaxsct predict, or any volume in HU.")
]
