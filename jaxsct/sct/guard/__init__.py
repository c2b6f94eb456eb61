"""Telling when a new patient's MR is unlike the training cohort's, so that its sCT cannot be trusted."""

from jaxsct.sct.guard.cohort import Guard, Norm, fit_guard
from jaxsct.sct.guard.limits import Measurements, measure, sd_in_body
from jaxsct.sct.guard.signatures import Signature, signature
from jaxsct.sct.guard.view import View

__all__ = [
    "Guard",
    "Measurements",
    "Norm",
    "Signature",
    "View",
    "fit_guard",
    "measure",
    "sd_in_body",
    "signature",
]
