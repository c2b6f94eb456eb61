"""Everything that a user can choose about a fit. A model keeps its settings, and predicts by them."""

import dataclasses
import math
from typing import TYPE_CHECKING, Literal, Self, get_args, get_origin

from jaxsct.core.errors import InputError
from jaxsct.core.limits import MAX_CLASSES
from jaxsct.sct.methods import METHODS, method_named

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

Features = Literal["local", "raw"]
Reach = Literal["auto", "local", "wide"]
Routing = Literal["soft", "hard"]
Estimate = Literal["mean", "median"]

_OF_EVERY_METHOD = "method", "classes", "seed", "max_steps", "align_training", "bright_percentile"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The method of a fit, and its options."""

    method: "str | type[Method]" = METHODS[0]
    """One of `METHODS`, or your own subclass of `Method`."""
    classes: int = 24
    """For a partitioned method, those of the non-bone part and of the pilot."""
    bone_classes: int = 12
    features: Features = "local"
    """`local` adds each channel's local mean and SD, and the depth, to the `raw` channels of the thesis."""
    context: Reach = "auto"
    """What the trees of `rgmm` see: the MR around a voxel, or (from ten patients) the body's shape too."""
    seed: int = 0
    voxels: int = 2**21
    """A mixture is fitted to a sample of this many, drawn equally from all patients."""
    max_steps: int | None = None
    """By default 200 steps of EM, or for the gate a number that suits the cohort."""
    align_training: bool = True
    """Whether each training CT is bent on to a first model's prediction of it."""

    routing: Routing = "soft"
    """`hard` sends each voxel to one part, as in the thesis; `soft` weights the parts by probability."""
    route_at_hu: float = 100.0
    bone_above_hu: float = 100.0
    non_bone_below_hu: float = 200.0
    rounds: int = 60
    """Of RUSBoost, in `rgmm`."""

    order: Literal["hilbert", "z", "raster"] = "hilbert"
    neighbourhood: Literal[6, 26] = 6
    field_inference: Literal["gibbs", "mean-field"] = "gibbs"

    bright_percentile: float = 90.0
    """Each MR channel is divided by this percentile of its values inside the outline."""
    local_mm: float = 2.0
    """The SD of the Gaussian window of the local mean and SD."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, name = getattr(self, field.name), field.name.replace("_", " ")
            choices = get_args(field.type) if get_origin(field.type) is Literal else ()
            if field.name == "method" and not isinstance(value, type):
                choices = METHODS
            if choices and value not in choices:
                raise InputError(f"the {name} must be one of {', '.join(map(str, choices))}, not {value!r}")
            least, most = _RANGES.get(field.name, (None, None))
            if least is not None and value is not None and not least <= value <= most:
                limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"the {name} must be {limits}, not {value}")
        if not self.bone_above_hu <= self.route_at_hu <= self.non_bone_below_hu:
            raise InputError(
                f"the routing threshold ({self.route_at_hu:g} HU) must lie where the bone part (above "
                f"{self.bone_above_hu:g} HU) and the other (below {self.non_bone_below_hu:g} HU) overlap"
            )

    @property
    def method_class(self) -> "type[Method]":
        """The subclass of `Method` that these settings train."""
        return method_named(self.method) if isinstance(self.method, str) else self.method

    @property
    def is_partitioned(self) -> bool:
        """Whether the method has separate classes for bone."""
        return "bone_classes" in self.method_class.options

    @property
    def label(self) -> str:
        """The method with its classes, such as `rgmm 24+12`."""
        return f"{self.method_class.name} {self.classes}" + f"+{self.bone_classes}" * self.is_partitioned

    def brief(self) -> Self:
        """The settings of a quick, rough fit by the same method."""
        return dataclasses.replace(self, **self.method_class.brief)

    def with_classes(self, text: str) -> Self:
        """From `24`, or from `24+12` for the non-bone and the bone part."""
        counts = text.split("+")
        if len(counts) > 2 or not all(count.strip().isdecimal() for count in counts):
            raise InputError(f"the classes must be a number such as 24, or two such as 24+12, not {text!r}")
        return dataclasses.replace(self, classes=int(counts[0]), bone_classes=int(counts[-1]))

    def summary(self) -> dict[str, object]:
        """The settings that matter to this method."""
        used, values = (
            (*_OF_EVERY_METHOD, *self.method_class.options),
            vars(self) | {"method": self.method_class.name},
        )
        return {name: value for name, value in values.items() if name in used and value is not None}


_RANGES = {
    "classes": (1, MAX_CLASSES),
    "bone_classes": (1, MAX_CLASSES),
    "seed": (0, 2**31 - 1),
    "voxels": (1000, math.inf),
    "max_steps": (1, 10**7),
    "rounds": (1, 10_000),
    "bright_percentile": (1, 100),
    "local_mm": (0.1, 50),
}
