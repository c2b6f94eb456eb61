"""`sgmm`: one mixture with skew-normal classes."""

from jaxsct.mixtures import sgmm
from jaxsct.sct.methods.gmm import GMM


class SGMM(GMM):
    name = "sgmm"
    start = sgmm
