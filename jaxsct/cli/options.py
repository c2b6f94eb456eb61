"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

from jaxsct.sct.methods import METHODS
from jaxsct.sct.settings import Estimate, Features, Reach, Routing, Settings

_MIXTURES, _PARTS, _SPATIAL = "Mixtures", "Partitioned methods", "hmm and hmrf"

Cohort = Annotated[
    Path,
    typer.Argument(help="A folder of patient folders, each with mr*, ct and maybe mask; or a CSV manifest."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace another run's files, and those that were edited.")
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


class Training(NamedTuple):
    """The options of `fit` and `crossval`."""

    seed: Seed = Settings.seed
    max_steps: Annotated[
        int | None,
        typer.Option(help="Of training. By default 200 for EM; for gated, as many as suit the cohort."),
    ] = None
    align_training: Annotated[
        bool, typer.Option(help="Bend each training CT on to a first model's prediction of it.")
    ] = Settings.align_training
    ct_offset: CtOffset = None
    cache_gb: Annotated[
        float,
        typer.Option(
            min=0, max=1e6, help="Memory for the patients' data; the rest waits in a temporary file."
        ),
    ] = 0.25
    context: Annotated[
        Reach,
        typer.Option(help="What rgmm sees of a voxel's surroundings; auto is wide from ten patients."),
    ] = Settings.context
    features: Annotated[
        Features,
        typer.Option(
            help="local adds local means and SDs and the depth to the raw channels.",
            rich_help_panel=_MIXTURES,
        ),
    ] = Settings.features
    voxels: Annotated[
        int, typer.Option(help="The size of the training sample.", rich_help_panel=_MIXTURES)
    ] = Settings.voxels
    routing: Annotated[
        Routing, typer.Option(help="Weight the parts by probability, or choose one.", rich_help_panel=_PARTS)
    ] = Settings.routing
    route_at_hu: Annotated[
        float, typer.Option(help="The router's threshold for bone, in HU.", rich_help_panel=_PARTS)
    ] = Settings.route_at_hu
    bone_above_hu: Annotated[
        float, typer.Option(help="The bone part trains on CT above this.", rich_help_panel=_PARTS)
    ] = Settings.bone_above_hu
    non_bone_below_hu: Annotated[
        float, typer.Option(help="The other part trains on CT below this.", rich_help_panel=_PARTS)
    ] = Settings.non_bone_below_hu
    order: Annotated[
        Literal["hilbert", "z", "raster"],
        typer.Option(help="The curve of hmm's chains.", rich_help_panel=_SPATIAL),
    ] = Settings.order
    neighbourhood: Annotated[int, typer.Option(help="Of hmrf: 6 or 26 voxels.", rich_help_panel=_SPATIAL)] = (
        Settings.neighbourhood
    )
    field_inference: Annotated[
        Literal["gibbs", "mean-field"],
        typer.Option(
            help="How hmrf predicts; mean-field is faster and draws nothing.", rich_help_panel=_SPATIAL
        ),
    ] = Settings.field_inference

    @property
    def reading(self) -> dict[str, Any]:
        """The options for how the cohort is read and held."""
        return {"ct_offset": self.ct_offset, "cache_bytes": int(self.cache_gb * 1e9)}

    def settings(self, method: str = METHODS[0]) -> Settings:
        named = {name: value for name, value in self._asdict().items() if hasattr(Settings, name)}
        return Settings(method, **named)
