"""Every public function takes a path as a string too."""

import importlib
import inspect
import os
import pkgutil
import typing
from pathlib import Path

import numpy as np
import pytest

import jaxsct
from jaxsct.io import Volume, write_volume
from jaxsct.sct import simulate_patient
from jaxsct.workflows import ImagingSettings, deconvolve_picture, reconstruct_scan, report_predictions


def public_callables():
    for package in (each.name for each in pkgutil.iter_modules(jaxsct.__path__) if each.ispkg):
        module = importlib.import_module(f"jaxsct.{package}")
        for value in (getattr(module, name) for name in getattr(module, "__all__", ())):
            if inspect.isclass(value):
                methods = inspect.getmembers(value, inspect.isfunction)
                yield from (method for name, method in methods if not name.startswith("_"))
            if inspect.isfunction(value) or (inspect.isclass(value) and issubclass(value, tuple)):
                yield value


def within(annotation):
    yield annotation
    for each in typing.get_args(annotation):
        yield from within(each)


def test_no_public_parameter_asks_for_a_path_alone():
    """pyright then holds each function to its annotation."""
    found = {
        f"{function.__qualname__}({name})": set(within(parameter.annotation))
        for function in public_callables()
        for name, parameter in inspect.signature(function).parameters.items()
        if "Path" in str(parameter.annotation) and "Callable" not in str(parameter.annotation)
    }
    assert {"reconstruct_scan(maps)", "ImagingSettings(sd)", "Report.write(folder)"} <= set(found)
    assert [name for name, kinds in found.items() if not {str, os.PathLike[str]} <= kinds] == []


@pytest.mark.long
def test_strings_give_what_paths_give(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = np.pad(np.ones((8, 8)), 4) + 0.01 * np.random.default_rng(0).normal(size=(16, 16))
    np.save("image.npy", image)
    np.save("kspace.npy", np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image))))
    np.save("maps.npy", np.ones((16, 16), complex))
    for kind in str, Path:
        scan, scan_sd, sharp, sharp_sd = (kind(f"{kind.__name__}{index}.npy") for index in range(4))
        settings = ImagingSettings(weight=0.01, samples=400)
        reconstruct_scan(kind("kspace.npy"), scan, settings._replace(sd=scan_sd), maps=kind("maps.npy"))
        deconvolve_picture(kind("image.npy"), "disk:3", sharp, settings._replace(sd=sharp_sd))
    for index in range(4):
        np.testing.assert_array_equal(np.load(f"str{index}.npy"), np.load(f"Path{index}.npy"))


def test_a_cohort_to_score_may_be_a_string(tmp_path):
    patient = simulate_patient(0, size=16)
    for name, data in (
        ("cohort/a/mr", patient.mr[..., 0]),
        ("cohort/a/ct", patient.ct),
        ("made/a/sct", patient.ct),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_volume(tmp_path / f"{name}.nii", Volume(data, patient.affine))
    outcome = report_predictions(*(str(tmp_path / name) for name in ("made", "cohort", "scores")))
    assert outcome.page.is_file() and not outcome.failures
