"""The options that every method has. A method with more extends these in its own file."""

import dataclasses
import math
from typing import Annotated, ClassVar, Literal, Self, get_args, get_origin

from jaxsct.core.errors import InputError
from jaxsct.core.limits import MAX_CLASSES

Estimate = Literal["mean", "median"]
Classes = Annotated[int, 1, MAX_CLASSES]
PILOT_STEPS = 12


@dataclasses.dataclass(frozen=True)
class Options:
    """A method's options. Each field's type is a `Literal` of choices, or is `Annotated` with a range."""

    classes: Classes = 24
    seed: Annotated[int, 0, 2**31 - 1] = 0
    max_steps: Annotated[int | None, 1, 10**7] = None
    """By default the method chooses."""
    align_training: bool = True
    """Whether each training CT is bent on to a first model's prediction of it."""
    bright_percentile: Annotated[float, 1, 100] = 90.0
    """Each MR channel is divided by this percentile of its values inside the outline."""

    counts: ClassVar[tuple[str, ...]] = ("classes",)
    """The fields that count classes."""
    usual_counts: ClassVar[tuple[str, ...]] = "8", "16", "24", "36"
    """What `--classes auto` chooses from."""
    after_sampling: ClassVar[tuple[str, ...]] = "classes", "max_steps"
    """The fields that a patient's sample does not depend on, so that candidates can share it."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, name, allowed = (
                getattr(self, field.name),
                field.name.replace("_", " "),
                get_args(field.type),
            )
            if get_origin(field.type) is Literal and value not in allowed:
                raise InputError(f"the {name} must be one of {', '.join(map(str, allowed))}, not {value!r}")
            if get_origin(field.type) is Annotated and value is not None:
                _, least, most = allowed
                if not least <= value <= most:
                    limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                    raise InputError(f"the {name} must be {limits}, not {value}")

    def pilot(self) -> Self:
        """Those of the brief fit to which the training CTs are aligned."""
        return dataclasses.replace(self, max_steps=min(self.max_steps or PILOT_STEPS, PILOT_STEPS))


@dataclasses.dataclass(frozen=True)
class VoxelOptions(Options):
    """Of a method that learns from the local features of a sample of voxels."""

    features: Literal["local", "raw"] = "local"
    """`local` adds each channel's local mean and SD, and the depth, to the `raw` channels of the thesis."""
    voxels: Annotated[int, 1000, math.inf] = 2**21
    """The size of the sample, which is drawn equally from all patients."""
    local_mm: Annotated[float, 0.1, 50] = 2.0
    """The SD of the Gaussian window of the local mean and SD."""
