"""`partitioned-sgmm`: `partitioned-gmm` with skew-normal classes in both parts."""

from jaxsct.mixtures import sgmm
from jaxsct.sct.methods.partitioned_gmm import PartitionedGMM


class PartitionedSGMM(PartitionedGMM):
    name = "partitioned-sgmm"
    start = sgmm
