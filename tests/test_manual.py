"""Runs every example, and every `python` and `sh` block of the manual, each page in a folder of its own.

`tests/manual/PAGE.py`, where it exists, has a `prepare(folder)` that makes the files that the page names.

An `output` block shows what the code block before it prints, and every `python` block that prints has one.
Its words must be the same, whatever the spacing. Its numbers may differ by 2% or by one unit of the last
digit shown, as they do between processors, but a single digit must be exact. `...` stands for anything.
"""

import re
import runpy
import shlex
import sys
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"\.\.\.|{NUMBER.pattern}|[^\W\d]\w*|\S")
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
SET_UP = ("make", "pip", "git", "cd", "source", "python")
"""Commands that install or benchmark the project; a test cannot run them inside itself."""


@pytest.mark.long
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example), "--quick", "--out", str(tmp_path)])
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out or any(tmp_path.iterdir())


def _same(shown, printed):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    shown, printed = Decimal(shown), Decimal(printed)
    last_digit = shown.as_tuple().exponent
    unit = 0 if last_digit == 0 and abs(shown) < 10 else Decimal(10) ** last_digit
    return abs(printed - shown) <= max(unit, abs(shown) / 50)


def agrees(shown, printed):
    tokens = TOKEN.findall(printed)
    ends = {0}  # where in `tokens` a match of what was shown so far can end
    for token in TOKEN.findall(shown):
        if token == "...":
            ends = set(range(min(ends, default=len(tokens) + 1), len(tokens) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(tokens) and _same(token, tokens[end])}
    return len(tokens) in ends


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("MAE 41.2 HU", "MAE  41.63 HU\n", True),
        ("MAE 41.2 HU", "MAE 43.0 HU", False),
        ("MAE 41.2 HU", "MAE nan HU", False),
        ("[0.02 -1.5e-07]", "[ 0.0249 -1.58e-07]", True),
        ("0.50", "-0.50", False),
        ("True 3", "False 3", False),
        ("3 classes", "4 classes", False),
        ("took ... s, 12 steps", "took 1 min 3 s, 13 steps", True),
        ("took ... s, 12 steps", "took 3 s, 15 steps", False),
        ("one line", "one line\nand another", False),
        ("wrong ...", "right", False),
    ],
)
def test_output_is_compared_number_by_number(shown, printed, expected):
    assert agrees(shown, printed) == expected


def _run_commands(code, cli):
    for words in filter(None, (shlex.split(line, True) for line in code.replace("\\\n", "").splitlines())):
        if words[0] not in SET_UP:
            assert words[0] == "jaxsct", words
            run = cli(*words[1:])
            assert run.status == 0, (words, run.err)
            yield run.out


@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(page, marks=pytest.mark.long) for page in PAGES[1:])],
    ids=lambda path: path.stem,
)
def test_page(page, tmp_path, monkeypatch, cli, capsys):
    monkeypatch.chdir(tmp_path)
    if (inputs := ROOT / "tests" / "manual" / f"{page.stem.lower()}.py").exists():
        runpy.run_path(str(inputs))["prepare"](tmp_path)
    names, printed, faults = {"__name__": "__main__"}, "", []
    for (language, text), (following, _) in pairwise([*BLOCK.findall(page.read_text()), ("", "")]):
        capsys.readouterr()
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            printed = capsys.readouterr().out
            if printed and following != "output":
                faults.append(f"The page needs an `output` block for\n{printed}")
        elif language == "sh":
            printed = "".join(_run_commands(text, cli))
        elif not agrees(text, printed):
            faults.append(f"The page shows\n{text}but the code prints\n{printed}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.stem
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
