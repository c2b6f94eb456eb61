from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal
from jaxsct.cli.commands.export import Source, load
from jaxsct.core.errors import InputError

EXAMPLES = ("jaxsct export attenuation predictions/anna --kvp 120 --out mu.nii.gz",)


def attenuation(
    source: Source,
    out: Annotated[Path, typer.Option(help="A .nii.gz, .nii, .mha or .nrrd file.")],
    kvp: Annotated[
        float | None, typer.Option(help="The training CTs' tube voltage. By default what the model recorded.")
    ] = None,
) -> None:
    """An attenuation map at 511 keV for PET/MR, in 1/cm (Carney et al., 2006)."""
    from jaxsct.io.formats.volumes import Volume, write_volume
    from jaxsct.sct.physics.bilinear import Bilinear

    ct = load(source, out).volume
    if kvp is None:
        kvp = ct.kvp
    elif ct.kvp not in (None, kvp):
        terminal.warn(f"using {kvp:g} kVp, although {source} records {ct.kvp:g} kVp")
    if kvp is None:
        raise InputError(f"{source} does not record the tube voltage of the training CTs; give it as --kvp")
    write_volume(out, Volume(Bilinear.at(kvp)(ct.data), ct.affine))
    terminal.say(f"Wrote {out}: attenuation at 511 keV in 1/cm, from HU at {kvp:g} kVp")
