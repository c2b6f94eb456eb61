"""How far each measurement of a new patient may exceed the training cohort's, and what to say if it does."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsct.core.findings import Finding
from jaxsct.sct.guard import defects, quality
from jaxsct.sct.guard.view import Reading, View
from jaxsct.volumes.registration import BODY_HU

Measurements = Float[np.ndarray, "readings 2"]
"""The value of each reading, and the place in `CHECKS` of the check that made it."""
Limits = tuple[tuple[str, tuple[float, ...]], ...]
"""Each check's name, with a limit for each of its readings. A check without limits is skipped."""

_SDS = 3.3


class Rule(NamedTuple):
    """The logarithm of a value plus `offset` is taken to be normal, with an SD of at least `spread`."""

    offset: float
    spread: float
    harmful: float = np.inf
    """However much the cohort varies, a value above this is flagged unless training had such values."""

    def limit(self, values: Float[np.ndarray, " patients"]) -> float:
        """Above every training patient. The SD of a few patients may be too small, so it is widened."""
        logarithms, count = np.log(values + self.offset), len(values)
        observed = logarithms.std(ddof=1) * (1.1 + 2 / (count - 1)) if count > 1 else self.spread
        sd = max(observed, self.spread) * (1 + 1 / count) ** 0.5
        usual = min(logarithms.mean() + _SDS * sd, np.log(self.harmful + self.offset))
        seen = logarithms.max() + self.spread * (1 + 2 / count**0.5)
        return float(np.exp(max(usual, seen)) - self.offset)


class Check(NamedTuple):
    find: Callable[[View], Iterator[Reading]]
    rule: Rule


CHECKS = {
    "gaps": Check(defects.gaps, Rule(0.5, 0.1)),
    "motions": Check(defects.motions, Rule(2.0, 0.1)),
    "left out": Check(defects.left_out, Rule(7.0, 0.1, 10.0)),
    "cut areas": Check(defects.cut_areas, Rule(60.0, 0.08)),
    "ends": Check(defects.ends, Rule(60.0, 0.08)),
    "unseen": Check(defects.unseen, Rule(4.0, 0.05)),
    "voids": Check(defects.voids, Rule(20.0, 0.05, 28.0)),
    "bands": Check(defects.bands, Rule(60.0, 0.05, 50.0)),
    "markers": Check(defects.markers, Rule(20.0, 0.035)),
    "noise": Check(quality.noise, Rule(1.0, 0.08, 10.0)),
    "background": Check(quality.background, Rule(4.0, 0.1)),
    "ghosts": Check(quality.ghosts, Rule(4.0, 0.1)),
    "blur": Check(quality.blur, Rule(0.3, 0.06)),
    "bias": Check(quality.bias, Rule(20.0, 0.08)),
}
_CUTS = "cut areas", "ends", "unseen"
UNCERTAINTY = Rule(10.0, 0.1)

_CUT = "The field of view cuts off the body's {subject} side over {area_cm2:.1f} cm², {where}"
_SENTENCES = {
    "gaps": "{subject} has no data in {value:.1f}% of the body, {where}: "
    "the channels may cover different parts.",
    "motions": "{subject} lie at least {value:.1f} mm apart, where up to {limit:.1f} mm is ordinary: "
    "the patient may have moved between them.",
    "left out": "The mask leaves out {value:.0f}% of the body, {where}, and that tissue has become air.",
    **dict.fromkeys(_CUTS[:-1], _CUT + ", which is unlike the training patients."),
    "unseen": _CUT + ": the mask goes on where the MR has no data, for {value:.1f}% of the body.",
    "voids": "The MR has a signal void {value:.0f} mm wide {where}, as round an implant. "
    "Up to {limit:.0f} mm is ordinary.",
    "bands": "A band that is {value:.0f}% darker than its neighbours crosses the body {where}, "
    "where up to {limit:.0f}% is ordinary: it may be a saturation band or a spoilt slice.",
    "markers": "Something bright and about {value:.0f} mm wide lies outside the skin {where}: "
    "it may be a marker or a tube.",
    "noise": "The noise of {subject} is {value:.1f}% of bright tissue, where up to {limit:.1f}% is ordinary.",
    "background": "The air around the body has {value:.1f}% of the signal of bright tissue, "
    "where up to {limit:.1f}% is ordinary: the scan may be noisy.",
    "ghosts": "The signal in the air around the body varies by {value:.1f}% of bright tissue, "
    "where up to {limit:.1f}% is ordinary: there may be ghosts from motion.",
    "blur": "{subject} is blurred by {value:.2f} mm, where up to {limit:.2f} mm is ordinary: "
    "it may come from a coarser scan.",
    "bias": "The brightness of {subject} drifts by {value:.0f}% across the body, "
    "where up to {limit:.0f}% is ordinary: it has a strong bias field.",
    "uncertainty": "The model is unsure of this patient: its mean SD in the body is {value:.0f} HU, "
    "where up to {limit:.0f} HU is ordinary.",
}
_REMEDIES = dict.fromkeys(_CUTS, "Let no beam enter there, or scan again with a larger field of view.") | {
    "gaps": "Scan again, or crop all channels to the part that they share.",
    "motions": "Register the channels, or scan again.",
    "left out": "Correct the mask, or remove it.",
    "voids": "Look for an implant, and correct the sCT there.",
    "bands": "Look at the MR there, and scan again without it.",
    "markers": "Remove it from the sCT.",
    "noise": "Check the coil and the sequence.",
    "background": "Check the coil and the sequence.",
    "ghosts": "Scan again.",
    "blur": "Check the resolution and any filter.",
    "bias": "Fit and predict with prepare --n4.",
    "uncertainty": "Look at the map of the SD to see where.",
}


def flag(check: str, reading: Reading, limit: float) -> Finding:
    where = "near RAS ({:z.0f}, {:z.0f}, {:z.0f}) mm".format(*reading.place) if reading.place else ""
    what = _SENTENCES[check].format(**reading._asdict(), limit=limit, where=where)
    return Finding(what, _REMEDIES[check], reading.place)


def sd_in_body(estimate: np.ndarray, sd: np.ndarray) -> float:
    """The mean predicted SD, without the air, of which masks hold very different amounts."""
    body = estimate > BODY_HU
    return float(sd[body].sum() / max(np.count_nonzero(body), 1))


def measure(view: View) -> Measurements:
    checks = enumerate(check for check, _ in CHECKS.values())
    return np.array([(reading.value, index) for index, check in checks for reading in check(view)])


def fit_limits(measurements: Sequence[Measurements]) -> Limits:
    values, made_by = np.stack(measurements)[..., 0].T, measurements[0][:, 1]
    return tuple(
        (name, tuple(map(rule.limit, values[made_by == index])))
        for index, (name, (_, rule)) in enumerate(CHECKS.items())
    )


def exceeded(view: View, limits: Limits) -> Iterator[Finding]:
    """For each check, a flag of the reading that lies furthest beyond its limit. A cut is flagged once."""
    cut = False
    for name, most in limits:
        check = CHECKS[name].find
        beyond = [
            (reading, limit)
            for reading, limit in zip(check(view), most, strict=True)
            if reading.value > limit
        ]
        if beyond and not (cut and name in _CUTS):
            cut |= name in _CUTS
            yield flag(name, *max(beyond, key=lambda pair: pair[0].value - pair[1]))
