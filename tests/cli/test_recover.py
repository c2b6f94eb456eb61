import csv
from pathlib import Path

import numpy as np
import pytest
import scipy.io

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(40, 70)) * np.geomspace(0.1, 10, 70)
SIGNALS = RANDOM.choice([-1, 1], (70, 3)) * (RANDOM.random((70, 3)).argsort(0) < 4)
VECTORS = MATRIX @ SIGNALS + 1e-5 * RANDOM.normal(size=(40, 3))
PENALTY = "--lam", "1e-6", "--method", "paper"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxsct.inverse.spike_slab.batches.CORES", 4)  # one signal and three share a program
    np.save("A.npy", MATRIX)
    np.save("y.npy", VECTORS)


def summary():
    return list(csv.DictReader(Path("x_summary.csv").read_text().splitlines()))


def test_signals_supports_and_the_noise_are_found(cli, monkeypatch):
    monkeypatch.setattr("jaxsct.workflows.recover._BLOCK", 2)
    run = cli("recover", "A.npy", "y.npy", "--out", "x.npy")
    assert (run.status, run.err) == (0, "")
    assert np.load("x.npy").dtype == np.float64
    np.testing.assert_allclose(np.load("x.npy"), SIGNALS, atol=1e-4)
    np.testing.assert_array_equal(np.abs(np.load("x.npy")) > 0, np.load("x_support.npy"))
    assert [line["signal"] for line in summary()] == ["1", "2", "3"]
    assert [float(line["sigma"]) for line in summary()] == pytest.approx([1e-5] * 3, rel=0.4)


def test_the_output_is_laid_out_as_the_input_was(cli):
    np.savetxt("A.csv", MATRIX, delimiter=";")
    np.savetxt("rows.csv", VECTORS.T, delimiter=",")
    np.save("one.npy", VECTORS[:, 0])
    scipy.io.savemat("both.mat", {"A": MATRIX, "y": VECTORS})
    assert cli("recover", "A.csv", "rows.csv", "--out", "x.csv").status == 0
    np.testing.assert_allclose(np.loadtxt("x.csv", delimiter=","), SIGNALS.T, atol=1e-4)
    assert np.all(np.loadtxt("x_support.csv", int, delimiter=",")[SIGNALS.T != 0] == 1)
    assert cli("recover", "both.mat", "both.mat", "--out", "x.mat", "--overwrite").status == 0
    np.testing.assert_allclose(scipy.io.loadmat("x.mat")["x"], SIGNALS, atol=1e-4)
    assert cli("recover", "A.npy", "one.npy", "--out", "x.npy", "--overwrite").status == 0
    np.testing.assert_allclose(np.load("x.npy"), SIGNALS[:, 0], atol=1e-4)


def test_an_offset_is_reported_and_the_posterior_is_written(cli):
    np.save("y.npy", VECTORS + np.array([0, 7, -0.5]))
    assert cli("recover", "A.npy", "y.npy", "--posterior", "--out", "x.npy").status == 0
    assert [float(line["intercept"]) for line in summary()] == pytest.approx([0, 7, -0.5], abs=1e-4)
    np.testing.assert_allclose(np.load("x.npy"), SIGNALS, atol=1e-4)
    np.testing.assert_allclose(np.load("x_probability.npy"), SIGNALS != 0, atol=0.05)
    np.testing.assert_allclose(np.load("x_mean.npy"), SIGNALS, atol=1e-4)
    assert 0 < np.load("x_sd.npy").max() < 1e-4


def test_a_zero_column_is_named_and_its_coefficient_is_zero(cli):
    unused = np.flatnonzero(~SIGNALS.any(1))[0]
    np.save("A.npy", MATRIX * (np.arange(70) != unused))
    run = cli("recover", "A.npy", "y.npy", "--out", "x.npy")
    assert f"zero columns ({unused + 1})" in run.err
    np.testing.assert_allclose(np.load("x.npy"), SIGNALS, atol=1e-4)


def test_a_gamma_for_each_coefficient_comes_from_a_file(cli):
    barred = np.flatnonzero(SIGNALS[:, 0])[0]
    np.savetxt("gamma.csv", np.where(np.arange(70) == barred, 1e9, 1e-4))
    assert cli("recover", "A.npy", "y.npy", *PENALTY, "--gamma", "gamma.csv", "--out", "x.npy").status == 0
    assert not np.load("x.npy")[barred].any()
    np.testing.assert_allclose(
        np.load("x.npy")[:, SIGNALS[barred] == 0], SIGNALS[:, SIGNALS[barred] == 0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("vectors", "options", "message"),
    [
        (VECTORS[1:], "", "has 40 values, but y.npy is 39 x 3"),
        (SIGNALS, "", "the matrix may be transposed"),
        (VECTORS, "--vectors rows", "with vectors in rows"),
        (np.eye(40), "", "say --vectors columns or --vectors rows"),
        (np.where(np.arange(40) == 5, np.nan, 1), "", "NaN or infinite values, the first in row 6"),
        (VECTORS, "--gamma 1", "gamma needs lam"),
        (VECTORS, "--nonnegative --probabilities", "probabilities cannot be found"),
        (VECTORS, "--sigma -1", "sigma must lie in (0, inf)"),
        (VECTORS, "--lam 0,5", "neither a number nor a file"),
        (VECTORS, "--kappa y.npy", "must hold 70 real numbers"),
        (VECTORS, "--out y.npy", "would be overwritten"),
        (VECTORS, "--out x.png", "must end in"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(cli, vectors, options, message):
    np.save("y.npy", vectors)
    run = cli("recover", "A.npy", "y.npy", "--out", "x.npy", *options.split())
    assert run.status == 1
    assert message in run.err
    assert run.err.count("\n") == 1
    assert not list(Path().glob("x*"))
