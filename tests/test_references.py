"""The reference pages and the table of benchmarks keep up with the public names and the commands."""

import importlib
import pkgutil
from pathlib import Path

import pytest

from benchmarks.breadth.features import TABLES
from docs.reference import PAGES, commands, public_names

DOCS = Path(__file__).parents[1] / "docs"
MODULES = [importlib.import_module(f"benchmarks.breadth.{table}") for table in TABLES]
ROWS = [feature for module in MODULES for feature in module.FEATURES]


@pytest.mark.parametrize("page", PAGES)
def test_a_reference_page_is_what_make_reference_writes(page):
    assert (DOCS / page).read_text(encoding="utf-8") == PAGES[page]()


def test_every_public_name_and_command_is_timed_or_does_no_work():
    named = {name for row in ROWS for name in row.covers} | {
        name for each in MODULES for name in each.PASSIVE
    }
    timed_commands = {name for name in named if name.startswith("jaxsct ")}
    assert timed_commands == dict(commands()).keys()
    found = {
        id(pkgutil.resolve_name(":".join(f"jaxsct.{name}".rsplit(".", 1)))) for name in named - timed_commands
    }
    untimed = [f"{package}.{name}" for package, name, value in public_names() if id(value) not in found]
    assert [name for name in untimed if not name.startswith("workflows.")] == []  # their commands time those


def test_the_page_of_benchmarks_has_every_row():
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    assert [row.label for row in ROWS if f"| {row.label} |" not in page] == []
