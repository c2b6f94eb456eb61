import pytest

from tests.cli import clinic


@pytest.fixture(scope="session")
def clinic_model(tmp_path_factory):
    return clinic.fit(tmp_path_factory.mktemp("clinic"))
