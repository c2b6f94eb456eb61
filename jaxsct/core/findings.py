"""The one kind of finding. The warning, the page, `sct.json` and the exit status all follow from these."""

import warnings
from collections.abc import Iterable
from typing import Self

from jaxsct.core.errors import FlagWarning

Place = tuple[float, float, float]
"""A position in RAS mm."""


class Finding(str):
    """A sentence that says why a result may be wrong, with what to do about it and where it lies."""

    remedy: str
    place: Place | None
    patient: str

    def __new__(cls, what: str, remedy: str = "", place: Place | None = None, patient: str = "") -> Self:
        finding = super().__new__(cls, what)
        finding.remedy, finding.place, finding.patient = remedy, place, patient
        return finding

    def about(self, patient: str) -> "Finding":
        return Finding(self, self.remedy, self.place, patient)

    @property
    def line(self) -> str:
        """With the patient before it and the remedy after it."""
        return f"{self.patient}: " * bool(self.patient) + f"{self} {self.remedy}".rstrip()


def warn_of(findings: Iterable[Finding], stacklevel: int = 2) -> None:
    """Issue a `FlagWarning` for each. `stacklevel` counts from the function that calls this."""
    for finding in findings:
        warnings.warn(finding.line, FlagWarning, stacklevel=stacklevel + 1)
