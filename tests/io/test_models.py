import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from jaxsct import InputError
from jaxsct.io import read_model, write_model
from jaxsct.io.models import CheckpointFile, model_digest
from jaxsct.sct import Patient, Settings, quick_score, train
from jaxsct.sct.record import mr_digest
from tests.io.scanner import turned

STORED = sorted(Path(__file__).parent.glob("stored/version-*/*.safetensors"))
"""Tiny models that each format's release wrote, and their predictions. They must never be written again."""


def ringed_head():
    """Fixed by a formula, so that a better phantom does not change it."""
    x, y, z = (np.indices((20, 22, 18)) - 9.7) * 5
    radius = np.sqrt(x**2 + (y / 1.1) ** 2 + (z / 0.9) ** 2)
    skull = np.exp(-(((radius - 30) / 5) ** 2))
    mr = (radius < 42) * (1 - 0.85 * skull) * (1 + 0.1 * np.sin(x / 7 + y / 5 + z / 3))
    ct = np.where(radius < 42, 1200 * skull + 20 * np.cos(x + y * z), -1000)
    return Patient(mr[..., None].astype(np.float32), np.diag([5.0, 5, 5, 1]), ("mr",), ct, radius < 46)


def summary(model):
    synthetic = model.predict(ringed_head())
    maps = synthetic.estimate, synthetic.sd, synthetic.lower, synthetic.upper
    return np.array([each[10, 10, 1::2] for each in maps], float)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_opens_and_predicts_as_it_did(path):
    expected = json.loads((path.parent / "predictions.json").read_text())[path.stem]
    np.testing.assert_allclose(summary(read_model(path)), expected, atol=2)


@pytest.mark.long
def test_three_devices_predict_what_one_does(two_devices):
    script = """
import json, sys
from jaxsct.sct.record import mr_digest
from tests.io.test_models import read_model, summary
print(json.dumps([summary(read_model(path)).tolist() for path in sys.argv[1:]]))
"""
    paths = [path for path in STORED if path.stem in ("gated", "hmm", "rgmm")]
    three = two_devices | {"JAX_NUM_CPU_DEVICES": "3"}
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], env=three, cwd=root)
    np.testing.assert_allclose(json.loads(printed), [summary(read_model(path)) for path in paths], atol=0.1)


def rewritten(path, change):
    with safetensors.safe_open(STORED[0], "numpy") as file:
        tensors, metadata = safetensors.numpy.load_file(STORED[0]), file.metadata()
    change(tensors, metadata)
    safetensors.numpy.save_file(tensors, path, metadata)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors, metadata: metadata.update(format_version="7"), "format version 7"),
        (lambda tensors, metadata: metadata.pop("format"), "not a jaxsct model"),
        (lambda tensors, metadata: tensors.update({"model.tails": tensors["model.tails"] * 2}), "damaged"),
        (lambda tensors, metadata: metadata.update(layout='{"kind": "os.system"}'), "strange"),
    ],
)
def test_a_strange_file_is_refused_by_name(tmp_path, change, cause):
    rewritten(tmp_path / "strange", change)
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / "strange")


def test_a_cut_file_is_refused(tmp_path):
    write_model(tmp_path / "cut", read_model(STORED[0]))
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    with pytest.raises(InputError, match="cut"):
        read_model(tmp_path / "cut")


@pytest.fixture(scope="module")
def fitted():
    return train([ringed_head()], Settings("gmm", classes=3, features="raw", voxels=4000))


def test_the_checksum_and_the_digest_cover_the_settings(fitted, tmp_path):
    write_model(path := tmp_path / "model", fitted)
    assert model_digest(read_model(path)) == model_digest(fitted)
    assert model_digest(replace(fitted, margin_mm=fitted.margin_mm + 1)) != model_digest(fitted)
    path.write_bytes(path.read_bytes().replace(b'percentile\\": 90.0', b'percentile\\": 80.0'))
    with pytest.raises(InputError, match="damaged"):
        read_model(path)


def test_a_model_knows_its_training_mrs_without_holding_their_digests(fitted, tmp_path):
    head = ringed_head()
    write_model(tmp_path / "model", fitted)
    model = read_model(tmp_path / "model")
    assert model.was_trained_on(
        Patient(*turned(3 * head.mr.astype(float), head.affine), ("mr",), name="copy")
    )
    assert not model.was_trained_on(replace(head, mr=head.mr[::-1]))
    assert model.predict(head).trained_on
    assert not read_model(STORED[0]).was_trained_on(head)
    assert mr_digest(head, ["mr"])[:12].encode() not in (tmp_path / "model").read_bytes()
    assert train([head], replace(fitted.settings, seed=1)).record.digests != model.record.digests


def test_info_says_what_a_model_was_trained_on(fitted, cli, tmp_path):
    write_model(tmp_path / "model", fitted)
    run, head = cli("info", tmp_path / "model"), ringed_head()
    lines = {topic: text.strip() for topic, text in (line.split(":", 1) for line in run.out.splitlines())}
    assert (lines["Method"], lines["Voxels"], lines["Digest"]) == (
        "gmm 3",
        "5 x 5 x 5 mm",
        model_digest(fitted),
    )
    assert "trained on" in lines["Scored on"]
    assert float(lines["Scores"].split()[1]) == pytest.approx(
        quick_score(fitted.predict(head), head)["mae"], rel=0.05
    )
    assert fitted.record.tissue_ml["bone"][1] == pytest.approx((head.ct > 200).sum() * 0.125, abs=0.1)
    assert "0.2 or earlier" in cli("info", STORED[0]).out


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"!", lambda data: b""])
def test_a_damaged_checkpoint_is_named_and_not_used(tmp_path, damage):
    checkpoint = CheckpointFile(tmp_path / "model.checkpoint")
    checkpoint.save({"steps": np.arange(9.0)}, "fit")
    assert checkpoint.load("fit")["steps"][-1] == 8
    checkpoint.path.write_bytes(damage(checkpoint.path.read_bytes()))
    with pytest.warns(UserWarning, match="checkpoint is damaged, so this fit starts afresh"):
        assert checkpoint.load("fit") == {}
