"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from jaxsct.sct.methods import METHODS
from jaxsct.sct.options import Estimate, Options

if TYPE_CHECKING:
    from jaxsct.sct.settings import Settings

_GATED, _MIXTURES, _PARTS, _SPATIAL = "gated", "Mixtures", "Partitioned methods", "hmm and hmrf"

Cohort = Annotated[
    Path,
    typer.Argument(help="A folder of patient folders, each with mr*, ct and maybe mask; or a CSV manifest."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace another run's files, and those that were edited.")
]
AcceptFlags = Annotated[
    str | None,
    typer.Option(metavar="[REASON]", help="Go on with a flagged sCT that you have checked, and record why."),
]
CtOffset = Annotated[
    float | None, typer.Option(help="Subtract this from CTs stored with an offset, usually 1024.")
]
EstimateOption = Annotated[
    Estimate,
    typer.Option(help="The mean keeps more bone, as dose needs; a mixture's median has the lower MAE."),
]
Align = Annotated[
    bool,
    typer.Option("--align", help="Also score against each true CT bent on to the sCT, which is optimistic."),
]


def _of(methods: str, default: str, meaning: str) -> Any:
    """An option of some methods. They set its default, and only they need JAX to be loaded."""
    return typer.Option(help=meaning, rich_help_panel=methods, show_default=default)


class Training(NamedTuple):
    """The options of `fit` and `crossval`."""

    seed: Seed = Options.seed
    max_steps: Annotated[
        int | None,
        typer.Option(help="Of training. By default 200 for EM; for gated, as many as suit the cohort."),
    ] = None
    effort: Annotated[
        float | None,
        _of(_GATED, "1; on a GPU, about ten minutes", "Spend so many times the work, for a lower error."),
    ] = None
    weights: Annotated[
        str | None,
        _of(_GATED, "fetched from the hub", "A safetensors file of a ResNet-18 to start from, or none."),
    ] = None
    align_training: Annotated[
        bool, typer.Option(help="Bend each training CT on to a first model's prediction of it.")
    ] = Options.align_training
    ct_offset: CtOffset = None
    cache_gb: Annotated[
        float,
        typer.Option(
            min=0, max=1e6, help="Memory for the patients' data; the rest waits in a temporary file."
        ),
    ] = 0.25
    context: Annotated[
        Literal["auto", "local", "wide"] | None,
        _of(_PARTS, "auto", "What rgmm sees of a voxel's surroundings; auto is wide from ten patients."),
    ] = None
    features: Annotated[
        Literal["local", "raw"] | None,
        _of(_MIXTURES, "local", "local adds local means and SDs and the depth to the raw channels."),
    ] = None
    voxels: Annotated[int | None, _of(_MIXTURES, "2097152", "The size of the training sample.")] = None
    routing: Annotated[
        Literal["soft", "hard"] | None, _of(_PARTS, "soft", "Weight the parts by probability, or choose one.")
    ] = None
    route_at_hu: Annotated[float | None, _of(_PARTS, "100.0", "The router's threshold for bone, in HU.")] = (
        None
    )
    bone_above_hu: Annotated[float | None, _of(_PARTS, "100.0", "The bone part trains on CT above this.")] = (
        None
    )
    non_bone_below_hu: Annotated[
        float | None, _of(_PARTS, "200.0", "The other part trains on CT below this.")
    ] = None
    order: Annotated[
        Literal["hilbert", "z", "raster"] | None, _of(_SPATIAL, "hilbert", "The curve of hmm's chains.")
    ] = None
    neighbourhood: Annotated[int | None, _of(_SPATIAL, "6", "Of hmrf: 6 or 26 voxels.")] = None
    field_inference: Annotated[
        Literal["gibbs", "mean-field"] | None,
        _of(_SPATIAL, "gibbs", "How hmrf predicts; mean-field is faster and draws nothing."),
    ] = None

    @property
    def reading(self) -> dict[str, Any]:
        """The options for how the cohort is read and held."""
        return {"ct_offset": self.ct_offset, "cache_bytes": int(self.cache_gb * 1e9)}

    def settings(self, method: str = METHODS[0]) -> "Settings":
        from jaxsct.sct.settings import Settings

        given = self._replace(ct_offset=None, cache_gb=None)._asdict()
        return Settings(method, **{name: value for name, value in given.items() if value is not None})
