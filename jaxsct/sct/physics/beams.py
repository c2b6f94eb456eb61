"""A simple plan on the true CT, whose dose pyRadPlan's pencil beams then compute on any other CT.

The target is a sphere at the deepest point of the body. Photons come as four open 6 MV fields of equal
weight, and protons as two scanned beams that are optimised to an even dose in the target.
"""

import importlib
import importlib.util
from typing import Any, Literal

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.filters import smooth, within
from jaxsct.volumes.grids import RAS_TO_LPS, Volume, covering_grid, resample
from jaxsct.volumes.outline import signed_distance

Particle = Literal["photon", "proton"]
ANGLES = {"photon": [0.0, 90.0, 180.0, 270.0], "proton": [0.0, 90.0]}
TARGET_GY = 2.0
_VOXEL_MM = 3.0
_RADIUS_MM = 20.0
_FIELD_MARGIN_MM = 7.0
_SPOT_MM = 7.0
_SOLVER = {"name": "ipax", "allow_keyboard_cancel": False, "max_iter": 5000}
"""By default, a key that is typed ends the optimisation, and so do 500 steps, which a limb nearly needs."""


def check_engine() -> None:
    if importlib.util.find_spec("pyRadPlan") is None:
        raise InputError("computing dose needs pyRadPlan; install it with: pip install 'jaxsct[dose]'")


class SimplePlan:
    """`plan.dose(ct)` is in Gy, scaled so that the target's mean on the true CT is 2 Gy.

    Args:
        ct: The true CT, as air outside the body.
        body: Where dose is wanted, on the same grid.
        region: The part of the body in which the target may lie.
    """

    @np.errstate(all="ignore")  # its rays along an axis divide by zero
    def __init__(self, ct: Volume, body: np.ndarray, region: np.ndarray, particle: Particle) -> None:
        check_engine()
        self._engine: Any = importlib.import_module("pyRadPlan")
        importlib.import_module("pyRadPlan.core").ProgressReporter.console_progress = False
        # Beside a GPU it would take JAX or PyTorch, and compete with the model for its memory.
        self._engine.settings.xp.prefer_gpu = False
        self._engine.settings.xp.preferred_cpu_array_backend = "numpy"
        self._grid = covering_grid(ct.grid, np.full(3, _VOXEL_MM))
        body, region = (
            resample(Volume(each, ct.affine), self._grid, outside=0) >= 0.5 for each in (body, region)
        )
        depth = signed_distance(np.pad(region, 1), self._grid.spacing)[1:-1, 1:-1, 1:-1]
        if (radius := min(_RADIUS_MM, 0.7 * depth.max())) < 2 * _VOXEL_MM:
            raise InputError("dose needs a body that is at least 2 cm thick in every direction")
        centre = np.zeros_like(body)
        centre.flat[smooth(depth, _VOXEL_MM, self._grid.spacing).argmax()] = True
        self._body, self.target = body, Volume(within(centre, radius, self._grid.spacing), self._grid.affine)
        self._plan = self._settings(particle, 2 * (radius + _FIELD_MARGIN_MM))
        inputs = self._inputs(ct)
        self._beams = self._engine.generate_stf(*inputs, self._plan)
        self._weights = np.ones(self._beams.total_number_of_bixels)
        if particle == "proton":
            influence = self._engine.calc_dose_influence(*inputs, self._beams, self._plan)
            result = self._engine.fluence_optimization(*inputs, self._beams, influence, self._plan)
            if result.info["status"] not in ("optimal", "acceptable"):
                raise InputError(f"pyRadPlan did not finish the proton plan: {result.info['message']}")
            self._weights = result.fluence
        self._scale = 1.0
        dose = self.dose(ct)
        self._scale = TARGET_GY / float(dose.data[self.target.data].mean())
        self.reference = Volume(dose.data * self._scale, dose.affine)

    @np.errstate(all="ignore")
    def dose(self, ct: Volume) -> Volume:
        import SimpleITK as sitk

        result = self._engine.calc_dose_forward(*self._inputs(ct), self._beams, self._plan, self._weights)
        dose = sitk.GetArrayFromImage(result["physical_dose"].values).T.astype(np.float32)
        return Volume(dose * self._body * self._scale, self._grid.affine)

    def _settings(self, particle: Particle, field_mm: float) -> Any:
        beams: dict[str, Any] = {
            "gantry_angles": ANGLES[particle],
            "couch_angles": [0.0] * len(ANGLES[particle]),
        }
        options: dict[str, Any] = {"machine": "Generic", "num_of_fractions": 1}
        engine: dict[str, Any] = {"dose_grid": {"resolution": dict.fromkeys("xyz", _VOXEL_MM)}}
        options["prop_dose_calc"] = engine
        if particle == "proton":
            beams["bixel_width"] = _SPOT_MM
            options["prop_opt"] = {"solver": _SOLVER}
            return self._engine.IonPlan(radiation_mode="protons", prop_stf=beams, bio_model="none", **options)
        engine["enable_dij_sampling"] = False  # which would add random noise
        beams |= {"generator": "photonOpenFields", "bixel_width": float(field_mm)}
        return self._engine.PhotonPlan(prop_stf=beams, **options)

    def _inputs(self, ct: Volume) -> tuple[Any, Any]:
        """pyRadPlan's CT and structures. The CT is averaged, so that thin bone keeps its weight."""
        averaged = smooth(np.nan_to_num(ct.data, nan=AIR_HU), _VOXEL_MM / 3, ct.grid.spacing)
        hu = resample(Volume(averaged, ct.affine), self._grid, outside=AIR_HU)
        image = self._engine.validate_ct(cube_hu=self._image(hu))
        deviation = importlib.import_module("pyRadPlan.optimization.objectives").SquaredDeviation
        voi = importlib.import_module("pyRadPlan.cst").create_voi
        structures = [
            voi(
                name=kind,
                voi_type=kind,
                mask=self._image(mask.astype(np.uint8)),
                ct_image=image,
                objectives=[aim],
            )
            for kind, mask, aim in (
                ("TARGET", self.target.data, deviation(priority=1000.0, d_ref=TARGET_GY)),
                ("OAR", self._body, deviation(priority=10.0, d_ref=0.0)),
            )
        ]
        return image, self._engine.StructureSet(vois=structures, ct_image=image)

    def _image(self, values: np.ndarray) -> Any:
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(np.ascontiguousarray(values.T))
        image.SetSpacing([_VOXEL_MM] * 3)
        image.SetOrigin((RAS_TO_LPS @ self._grid.affine)[:3, 3].tolist())
        return image
