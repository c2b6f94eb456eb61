"""The methods that estimate CT from MR: one file for each, and one row in the table below.

A method is imported when it is first used, so that the command line can list them without loading JAX.
"""

import pkgutil
from typing import TYPE_CHECKING, Any, Literal

_TABLE = {
    "gated": "gated:GatedNetwork",
    "gmm": "gmm:GMM",
    "sgmm": "sgmm:SGMM",
    "hmm": "hmm:HMM",
    "hmrf": "hmrf:HMRF",
    "partitioned-gmm": "partitioned_gmm:PartitionedGMM",
    "partitioned-sgmm": "partitioned_sgmm:PartitionedSGMM",
    "rgmm": "rgmm:RGMM",
}
"""Each method's name, with its module and class. The first is the default."""

METHODS = tuple(_TABLE)

if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[METHODS]


def method_named(name: str) -> Any:
    """The subclass of `Method`."""
    return pkgutil.resolve_name(f"{__name__}.{_TABLE[name]}")
