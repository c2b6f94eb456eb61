import jax
import numpy as np
import pytest
import tifffile
from PIL import Image

from jaxsct import levy
from jaxsct.io import read_volume


def test_every_format_holds_the_librarys_field(cli, tmp_path):
    expected = np.asarray(levy.self_similar_field(1.25).sample(jax.random.key(7), (16, 16), 0.5))
    readers = {
        "a.npy": np.load,
        "a.CSV": lambda path: np.loadtxt(path, delimiter=","),
        "a.tif": tifffile.imread,
        "a.nii.gz": lambda path: read_volume(path).data[..., 0],
    }
    options = "--hurst", 1.25, "--size", 16, "--step", 0.5, "--seed", 7
    for name in (*readers, "a.png"):
        assert cli("simulate", "process", "field", *options, "--out", tmp_path / name).status == 0
    for name, read in readers.items():
        np.testing.assert_allclose(read(tmp_path / name), expected, rtol=1e-6)
    np.testing.assert_allclose(np.abs(read_volume(tmp_path / "a.nii.gz").affine.diagonal()[:2]), 0.5)
    grey = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
    np.testing.assert_allclose(grey, 255 * (expected - expected.min()) / np.ptp(expected), atol=2)


def test_a_complex_pole_rings_at_its_frequency(cli, tmp_path):
    run = cli("simulate", "process", "differential", "--pole", "-0.01+0.5i", "--out", tmp_path / "s.npy")
    assert run.status == 0, run.err
    peak = np.abs(np.fft.rfft(np.load(tmp_path / "s.npy"))).argmax()
    assert 2 * np.pi * peak / 1000 == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--noise stable --alpha 2.5", "alpha must lie in (0, 2]"),
        ("--alpha 1.5", "--alpha is for stable"),
        ("--hurst 0.3", "--hurst is for fractional and field"),
        ("--noise poisson --rate 0", "rate must lie in (0, inf)"),
        ("--step nan", "--step must"),
        ("field --hurst 1 --no-periodic", "no inverse"),
        ("field --size 100000", "the limit is"),
        ("differential", "--pole"),
        ("differential --pole slow", "--pole"),
        ("--noise stable --alpha 0.02", "overflow"),
        ("field --ndim 3 --out s.png", "use one of .npy"),
    ],
)
def test_refusals_are_one_line_and_leave_no_file(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    run = cli("simulate", "process", "--out", "s.npy", *words.split())
    assert run.status == 1 and message in run.err and run.err.count("\n") == 1
    assert not any(tmp_path.iterdir())
