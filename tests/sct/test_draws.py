"""Pooling the predictions of an MR's draws, with a model whose CT is its MR plus normal noise."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from jaxsct import InputError, sct

PATIENT = sct.Patient(np.zeros((1, 1, 2, 1)), np.eye(4), ("t1",))


def predict(patient, warn):
    mean, reach = patient.mr[..., 0], 30 * norm.ppf(0.95)
    return sct.SyntheticCT("p", patient.affine, mean, 30 + 0 * mean, mean - reach, mean + reach)


def test_the_doubts_of_the_model_and_of_the_mr_add_up():
    spread = np.array([40, 0]).reshape(PATIENT.mr.shape)
    draws = [100 + spread * z for z in norm.ppf((np.arange(400) + 0.5) / 400)]
    found = sct.predict_from_draws(SimpleNamespace(predict=predict), PATIENT, draws)
    np.testing.assert_allclose(found.estimate, 100, atol=1e-6)
    np.testing.assert_allclose(found.sd.ravel(), [50, 30], rtol=0.005)
    for bound, level in (found.lower, 0.05), (found.upper, 0.95):
        np.testing.assert_allclose(bound.ravel(), norm.ppf(level, 100, [50, 30]), atol=0.2)


@pytest.mark.parametrize(("draws", "message"), [([PATIENT.mr], "two draws"), ([np.zeros(2)], "shape")])
def test_unusable_draws_are_refused(draws, message):
    with pytest.raises(InputError, match=message):
        sct.predict_from_draws(SimpleNamespace(predict=predict), PATIENT, draws)
