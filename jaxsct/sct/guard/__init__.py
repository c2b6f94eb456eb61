"""Telling when a new patient's MR is unlike the training cohort's, so that its sCT cannot be trusted."""

from jaxsct.sct.guard.cohort import Guard, Norm, fit_guard
from jaxsct.sct.guard.signatures import Signature, signature

__all__ = ["Guard", "Norm", "Signature", "fit_guard", "signature"]
