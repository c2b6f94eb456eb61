"""`evaluate --dose`, on a block of water whose synthetic CT has a slab of bone in the way of one beam."""

import csv
import importlib.util

import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.io import Volume, write_prediction, write_volume
from jaxsct.sct.physics import beams
from jaxsct.sct.synthetic import SyntheticCT

AFFINE = np.diag([4.0, 4, 4, 1])
BODY = np.pad(np.ones((20, 20, 16), bool), 3)
CT = np.where(BODY, 0.0, -1000).astype(np.float32)
HAS_ENGINE = importlib.util.find_spec("pyRadPlan") is not None


class OneBeam:
    """Stands in for the engine: a beam along x loses 1% of its dose for each 1000 HU that it crosses."""

    def __init__(self, ct, body, region, particle):
        self.target = Volume(np.pad(np.ones((6, 6, 6), bool), [(10, 10), (10, 10), (8, 8)]), AFFINE)
        self.reference = self.dose(ct)

    def dose(self, ct):
        return Volume(2 * BODY * (1 - 1e-5 * np.cumsum(ct.data * BODY, 0)), AFFINE)


def with_slab(hu):
    return CT + hu * BODY * np.isin(np.arange(26), [4, 5])[:, None, None]


def evaluate(cli, folder, particle, samples=()):
    for name, data in {"mr": BODY * 100.0, "ct": CT, "mask": BODY * 1.0}.items():
        write_volume(folder / "cohort" / "a" / f"{name}.nii.gz", Volume(data, AFFINE))
    write_prediction(folder / "sct", SyntheticCT("a", AFFINE, with_slab(2000), samples=samples))
    run = cli("evaluate", folder / "sct", folder / "cohort", "--dose", particle, "--out", folder / "out")
    assert run.status == 0, run.err
    with (folder / "out" / "dose.csv").open(encoding="utf-8") as file:
        return {row["image"]: row for row in csv.DictReader(file) if row["structure"] == "planned target"}


def test_the_differences_and_their_band_are_those_of_a_known_beam(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsct.workflows.planned_dose.SimplePlan", OneBeam)
    monkeypatch.setattr("jaxsct.workflows.planned_dose.check_engine", lambda: None)
    found = evaluate(cli, tmp_path, "photon", [with_slab(hu) for hu in np.linspace(1500, 2000, 19)])
    figures = [float(found["sCT"][f"mean_difference_percent{end}"]) for end in ("", "_lower", "_upper")]
    assert figures == pytest.approx([-4, 100 * (0.96 / 0.97 - 1), 0], abs=0.01)
    assert float(found["water"]["mean_difference_percent"]) == 0
    assert "Photon dose" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_patient_whose_pet_is_refused_is_left_out_of_the_doses_too(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsct.workflows.planned_dose.SimplePlan", OneBeam)
    monkeypatch.setattr("jaxsct.workflows.planned_dose.check_engine", lambda: None)
    monkeypatch.setattr("jaxsct.sct.physics.uptake._reconstructed", lambda activity, *_: activity)
    for patient, pet in ("a", BODY * 1.0), ("blank", BODY * 0.0):
        for name, data in {"mr": BODY * 100.0, "ct": CT, "pet": pet}.items():
            write_volume(tmp_path / "cohort" / patient / f"{name}.nii", Volume(data, AFFINE))
        write_prediction(tmp_path / "sct", SyntheticCT(patient, AFFINE, with_slab(2000)))
    out = tmp_path / "out"
    run = cli("evaluate", tmp_path / "sct", tmp_path / "cohort", "--dose", "photon", "--pet", "--out", out)
    assert run.status == 1 and "blank was not scored" in run.err
    assert "blank" not in (out / "dose.csv").read_text("utf-8") and not (out / "dose/blank").exists()


@pytest.mark.long
@pytest.mark.skipif(not HAS_ENGINE, reason="needs jaxsct[dose]")
def test_bone_in_one_of_four_photon_fields_takes_dose_from_the_target(cli, tmp_path):
    """8 mm of it add about 9 mm of water, which take 3% to 4% from that field."""
    found = evaluate(cli, tmp_path, "photon")
    assert -1.5 < float(found["sCT"]["mean_difference_percent"]) < -0.4
    assert float(found["water"]["mean_difference_percent"]) == pytest.approx(0, abs=0.01)


@pytest.mark.long
@pytest.mark.skipif(not HAS_ENGINE, reason="needs jaxsct[dose]")
def test_a_proton_plan_is_finished_on_numpy_whatever_is_typed(monkeypatch):
    from pyRadPlan import settings
    from pyRadPlan.util import KeyboardListener

    def type_q(listener):
        if listener.allow_keyboard_cancel:
            listener.stop_event.set()

    monkeypatch.setattr(KeyboardListener, "initialize", type_q)
    monkeypatch.setattr(settings.xp, "prefer_gpu", True)
    monkeypatch.setattr(settings.xp, "preferred_gpu_array_backend", "cupy")  # to import it would fail
    plan = beams.SimplePlan(Volume(CT, AFFINE), BODY, BODY, "proton")
    assert np.percentile(plan.reference.data[plan.target.data], 2) > 1.9
    monkeypatch.setitem(beams._SOLVER, "max_iter", 3)
    with pytest.raises(InputError, match="did not finish"):
        beams.SimplePlan(Volume(CT, AFFINE), BODY, BODY, "proton")


@pytest.mark.skipif(HAS_ENGINE, reason="jaxsct[dose] is installed")
def test_without_the_engine_one_line_says_how_to_get_it(cli, tmp_path):
    with pytest.raises(AssertionError, match=r"jaxsct\[dose\]"):
        evaluate(cli, tmp_path, "proton")
