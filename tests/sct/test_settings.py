"""Each method owns its options."""

import dataclasses
from typing import Annotated

import pytest
import typer

from jaxsct import InputError
from jaxsct.cli.main import application
from jaxsct.io import read_model, write_model
from jaxsct.sct import Method, Settings, simulate_cohort, train
from jaxsct.sct.methods.gmm import GMM


def test_options_are_checked_by_their_owner_and_kept_for_another_method():
    settings = Settings("gmm", 8, rounds=3, features="local")
    assert settings == Settings("gmm", classes=8, rounds=3) and "rounds" not in settings.summary()
    assert dataclasses.replace(settings, method="rgmm", bone_classes=4).label == "rgmm 8+4"
    assert (settings.rounds, settings.routing) == (3, "soft")
    for options, cause in [
        ({"neighbourhood": 7}, "one of 6, 26"),
        ({"rounds": 0}, "from 1 to 10000"),
        ({"route_at_hu": 500}, "overlap"),
        ({"clases": 3}, "no method has the option clases"),
    ]:
        with pytest.raises(InputError, match=cause):
            Settings("gmm", **options)


def test_the_help_shows_the_methods_own_defaults():
    options = typer.main.get_command(application("fit")).commands["fit"].params
    shown = {each.name: each.show_default for each in options if isinstance(each.show_default, str)}
    shown = {name: text for name, text in shown.items() if getattr(Settings(), name) is not None}
    assert len(shown) >= 10 and shown == {name: str(getattr(Settings(), name)) for name in shown}


class Doubled(GMM):
    @dataclasses.dataclass(frozen=True)
    class Options(Method.Options):
        factor: Annotated[int, 1, 4] = 2

    @classmethod
    def train(cls, cohort):
        options = dataclasses.replace(
            cohort.settings, classes=cohort.settings.factor * cohort.settings.classes
        )
        return super().train(dataclasses.replace(cohort, settings=options))


def test_a_users_method_has_options_of_its_own(tmp_path):
    settings = Settings(Doubled, 1, factor=3, features="raw", voxels=4000, align_training=False)
    write_model(tmp_path / "model", train(simulate_cohort(1, size=24), settings))
    model = read_model(tmp_path / "model", Doubled)
    assert model.settings == settings and model.estimator.mixture.classes == 3
    with pytest.raises(InputError, match="factor must be from 1 to 4"):
        Settings(Doubled, factor=5)
