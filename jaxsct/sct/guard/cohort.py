"""Comparing a new patient's signature with a normal distribution of the training cohort's.

Its covariance starts from the spread that real cohorts show, so that one training patient is enough.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding
from jaxsct.sct.guard.limits import UNCERTAINTY, Limits, Measurements, exceeded, fit_limits, flag
from jaxsct.sct.guard.signatures import PERCENTILES, Contrast, Signature, signature, split
from jaxsct.sct.guard.view import Reading, View

_PRIOR_PATIENTS = 8
"""How many training patients the assumed spreads count for."""
_CONTRAST_LIMIT = 1.85
_THICKNESS_LIMIT = 4.0
"""Both in standard deviations, as a root mean square over the values compared."""
_LEAST_CHANNEL_GAP = 0.015
"""Channels whose contrasts differ by less are not told apart."""
_CHECK_NAMES = "Check the names of the files."
_CHECK_PROTOCOL = "Check the sequence, the scanner and the body part."


class Norm(eqx.Module):
    """Normal distributions of what a new patient shows, one for each row."""

    mean: Float[np.ndarray, "rows values"]
    covariance: Float[np.ndarray, "rows values values"]

    @classmethod
    def fit(
        cls, samples: Float[np.ndarray, "patients rows values"], usual_sd: float, least_sd: float
    ) -> Self:
        """The scatter shrunk towards `usual_sd`, and widened by 1 + 1/n because the mean is an estimate."""
        count, identity = len(samples), np.eye(samples.shape[-1])
        deviations = samples - samples.mean(0)
        scatter = np.einsum("pri,prj->rij", deviations, deviations) + _PRIOR_PATIENTS * usual_sd**2 * identity
        covariance = (scatter / (_PRIOR_PATIENTS + count - 1) + least_sd**2 * identity) * (1 + 1 / count)
        return cls(samples.mean(0).astype(np.float32), covariance.astype(np.float32))

    def distance(self, values: Float[np.ndarray, "rows values"]) -> Float[np.ndarray, " rows"]:
        """Mahalanobis's, over the root of the number of values: about 1 for an ordinary patient."""
        gap = values - np.asarray(self.mean)
        return np.sqrt((gap * np.linalg.solve(self.covariance, gap[..., None])[..., 0]).mean(-1))


class Guard(eqx.Module):
    """Means, covariances and limits over the training cohort; nothing in it names a patient."""

    thickness: Norm
    contrast: Norm
    channels: tuple[str, ...] = eqx.field(static=True)
    limits: Limits = eqx.field(static=True, default=())
    most_sd_hu: float | None = eqx.field(static=True, default=None)

    def tolerating(self, amounts: Mapping[str, float]) -> Self:
        """With limits of at least these amounts, by the name of the check."""
        widened = (
            (name, tuple(np.maximum(most, amounts.get(name, 0)).tolist())) for name, most in self.limits
        )
        return dataclasses.replace(self, limits=tuple(widened))

    def inspect(self, view: View) -> tuple[Finding, ...]:
        """The flags that follow from the MR alone."""
        return *exceeded(view, self.limits), *self.flags(signature(view.scan))

    def doubts(self, sd_hu: float) -> tuple[Finding, ...]:
        """The flag of a patient for whom the model predicts this mean SD in the body."""
        if self.most_sd_hu is not None and sd_hu > self.most_sd_hu:
            return (flag("uncertainty", Reading(sd_hu), self.most_sd_hu),)
        return ()

    def flags(self, signature: Signature) -> tuple[Finding, ...]:
        """A sentence for each way in which the patient's signature is unlike the training cohort's."""
        thickness, contrast = split(signature, len(self.channels))
        return (
            *(self._swap_flags(contrast) or self._contrast_flags(contrast)),
            *self._thickness_flags(thickness),
        )

    def _swap_flags(self, contrast: Contrast) -> list[Finding]:
        """A swap is the cause only if undoing it leaves every channel ordinary."""
        order = _likeliest_order(contrast, np.asarray(self.contrast.mean))
        names = [(self.channels[given], true) for given, true in zip(order, self.channels, strict=True)]
        moved = ", ".join(f"{given} looks like {true}" for given, true in names if given != true)
        return (
            [Finding(f"The channels seem swapped: {moved}.", _CHECK_NAMES)]
            if moved and not self._contrast_flags(contrast[order])
            else []
        )

    def _contrast_flags(self, contrast: Contrast) -> list[Finding]:
        channels = zip(self.channels, contrast, self.contrast.distance(contrast), strict=True)
        return [
            _describe_contrast(name, values, distance)
            for name, values, distance in channels
            if distance > _CONTRAST_LIMIT
        ]

    def _thickness_flags(self, thickness: Float[np.ndarray, "1 1"]) -> list[Finding]:
        if self.thickness.distance(thickness).item() <= _THICKNESS_LIMIT:
            return []
        found, usual = np.exp([thickness.item(), self.thickness.mean.item()])
        what = (
            f"The body's mean depth below the skin is {found:.0f} mm, against {usual:.0f} mm in training: "
            "it may be another body part, or have no dark background around it."
        )
        return [Finding(what, _CHECK_PROTOCOL)]


def fit_guard(
    signatures: Sequence[Signature],
    channels: Sequence[str],
    measurements: Sequence[Measurements] = (),
    sds_hu: Sequence[float] = (),
) -> Guard:
    """Fit a guard to the signatures of one or more training patients.

    `train` also gives it their measurements, and the mean SDs that the model predicts for some of them.
    """
    if not len(signatures):
        raise InputError("a guard needs at least one training patient")
    thickness, contrast = map(
        np.stack, zip(*(split(each, len(channels)) for each in signatures), strict=True)
    )
    limits = fit_limits(measurements) if len(measurements) else ()
    most_sd_hu = UNCERTAINTY.limit(np.asarray(sds_hu)) if len(sds_hu) else None
    return Guard(
        Norm.fit(thickness, 0.15, 0.08), Norm.fit(contrast, 0.07, 0.01), tuple(channels), limits, most_sd_hu
    )


def _likeliest_order(contrast: Contrast, usual: Contrast) -> list[int]:
    """For each training channel, the given channel that plays its part.

    Anatomy and bias field move all of a patient's channels alike, so only their differences are compared.
    Another order has to halve the mismatch.
    """
    if len(contrast) == 1:
        return [0]
    from scipy.optimize import linear_sum_assignment  # slow to import

    mismatch = (((usual - usual.mean(0))[:, None] - (contrast - contrast.mean(0))) ** 2).mean(-1)
    rows, order = linear_sum_assignment(mismatch)
    moved = rows != order
    given, best = mismatch.diagonal()[moved].sum(), mismatch[rows, order][moved].sum()
    return (order if given > 2 * (best + _LEAST_CHANNEL_GAP**2) else rows).tolist()


def _describe_contrast(channel: str, contrast: Float[np.ndarray, "16"], distance: float) -> Finding:
    at = dict(zip(PERCENTILES, contrast, strict=False))
    if at[70] - at[30] < 0.12 * at[50] and at[97] > 1.2 * at[50]:
        what = f"{channel} looks like a CT, not an MR: its soft tissue is uniform, with far brighter parts."
        return Finding(what, _CHECK_NAMES)
    return Finding(
        f"The contrast of {channel} is unlike the training cohort's (distance {distance:.1f}, where up to "
        f"{_CONTRAST_LIMIT} is ordinary): it may be another sequence or another body part.",
        _CHECK_PROTOCOL,
    )
