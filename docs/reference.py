"""Writes api.md and cli.md from the signatures, docstrings and help texts: `make reference`."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from jaxsct.cli.main import application

PACKAGES = {
    "": "mixtures.md",
    "mixtures": "mixtures.md",
    "lattice": "mixtures.md",
    "boosting": "mixtures.md",
    "sct": "synthetic-ct.md",
    "io": "files.md",
    "report": "evaluation.md",
    "workflows": "architecture.md",
    "inverse": "inverse.md",
    "levy": "levy.md",
}
"""Each with its guide."""
MODULES = {
    "sct.guard": ("fit_guard", "signature"),
    "sct.metrics": ("quick_score", "score"),
    "sct.phantom": ("simulate_cohort", "simulate_patient"),
    "sct.radiograph": ("radiograph",),
    "sct.scan": ("Scan",),
    "sct.synthetic": ("SyntheticCT",),
    "report": ("report_predictions",),
}
"""The further import paths that the guides show."""
MACHINERY = """
    boosting.bin_edges boosting.bin_features boosting.grow_tree boosting.Rows io.prediction_files
    inverse.calibration_region inverse.residual_noise_sd
    GatedMixture.trainable GatedMixture.with_trainable Gaussian.origin Gaussian.whitening Gaussian.moments
    Gaussian.updated Gaussian.regression LinearGaussian.conditional LinearGaussian.unconstrained
    LinearGaussian.with_unconstrained Mixture.conform Result.with_value SkewNormal.from_moments
    Potts.field Potts.layout Gaussian.pairs Mixture.density Lattice.sequence
    Lattice.codings Lattice.padded Lattice.subset
    Tree.leaf Ensemble.logits Settings.is_partitioned Nufft.levelling
    Pointwise.search Pointwise.magnitude Solver.first_stage Derivative.far_field
    Noise.check_size Noise.frame NoisePotential.concavity
""".split()  # noqa: SIM905
"""What the packages share among themselves. No guide shows it, and no subclass has to define it."""


def public_names() -> Iterator[tuple[str, str, Any]]:
    """Package, name and object. What two packages export is given once."""
    seen = set()
    for package in PACKAGES:
        module = importlib.import_module(f"jaxsct.{package}".rstrip("."))
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if not (inspect.ismodule(value) or id(value) in seen or f"{package}.{name}" in MACHINERY):
                seen.add(id(value))
                yield package, name, value


def commands(command: Any = None, name: str = "jaxsct") -> Iterator[tuple[str, Any]]:
    command = command or typer.main.get_command(application())
    for word, each in sorted(command.commands.items()):
        yield from (
            commands(each, f"{name} {word}") if hasattr(each, "commands") else [(f"{name} {word}", each)]
        )


def _arguments(function: Any) -> str:
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        word = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
        plain = isinstance(each.default, str | int | float | None) or each.default == ()
        if each.name not in ("self", "cls"):
            words.append(
                word if each.default is each.empty else f"{word}={repr(each.default) if plain else '…'}"
            )
    return f"({', '.join(words)})"


def _summary(documented: Any) -> str:
    return " ".join(inspect.cleandoc(documented.__doc__ or "").split("\n\n")[0].split())


def _entry(name: str, value: Any) -> Iterator[str]:
    if not getattr(value, "__module__", "").startswith("jaxsct"):
        yield f"- `{name}`: {', '.join(f'`{each}`' for each in getattr(value, '__args__', value))}."
    elif not inspect.isclass(value):
        yield f"- `{name}{_arguments(value)}`: {_summary(value)}"
    else:
        made_by = value.__new__ if issubclass(value, tuple) else value.__init__
        fixed = issubclass(value, Exception | enum.Enum) or inspect.isabstract(value)
        arguments = "" if fixed else _arguments(made_by).replace("_cls, ", "")
        yield f"- `{name}{arguments}`: {_summary(value)}"
        fields = (
            {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
        )
        for member in vars(value):
            found = getattr(value, member, None)
            inherited = any(hasattr(base, member) for base in value.__bases__)
            if member.startswith("_") or member in fields or f"{name}.{member}" in MACHINERY:
                continue
            if isinstance(found, enum.Enum) or (isinstance(found, property) and not inherited):
                said = _summary(found) if isinstance(found, property) else ""
                yield f"  - `.{member}`: {said}".rstrip(": ")
            elif callable(found) and not inherited:
                yield f"  - `.{member}{_arguments(found)}`: {_summary(found)}".rstrip(": ")


def api_page() -> str:
    lines = [
        "# API reference",
        "",
        "The names on this page are stable: a release that changes one gives the upgrade step in the",
        "[changelog](../CHANGELOG.md). Any other name that you can import is internal, and may change",
        "without notice. `help(name)` adds the shapes, the units and the formulas. A subclass also has the",
        "methods of its base class. `make reference` writes this page from the code.",
    ]
    last = None
    for package, name, value in public_names():
        if package != last:
            lines += [
                "",
                f"## `{f'jaxsct.{package}'.rstrip('.')}`",
                "",
                f"See [the guide]({PACKAGES[package]}).",
                "",
            ]
        lines += _entry(name, value)
        last = package
    lines += ["", "## Other import paths", "", "The guides import these too, and they are as stable.", ""]
    listed = {id(value) for _, _, value in public_names()}
    for module, names in MODULES.items():
        for path in (f"jaxsct.{module}.{name}" for name in names):
            value = pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
            lines += [f"- `{path}`: described above."] if id(value) in listed else _entry(path, value)
    return "\n".join(lines) + "\n"


def _choices(annotation: Any) -> Sequence[object]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _option(parameter: Any) -> str:
    choices = "\\|".join(map(str, _choices(parameter.type_descriptor.annotation)))
    names = (
        parameter.name.upper()
        if parameter.param_type_name == "argument"
        else " / ".join(parameter.opts + parameter.secondary_opts)
    )
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = (
        "required" if parameter.required else "" if default is None or default is False else f"`{default}`"
    )
    return (
        f"| `{f'{names} {choices}'.strip()}` | {default} | {(parameter.help or '').replace('|', '&#124;')} |"
    )


def cli_page() -> str:
    lines = [
        "# Command reference",
        "",
        "`jaxsct COMMAND --help` shows the same. Bad input gives one line and the exit status 1, or 2 for a",
        "wrong option. `make reference` writes this page from the code.",
    ]
    for name, command in commands():
        lines += ["", f"## `{name}`", "", inspect.cleandoc(command.help), "", "```text"]
        lines += [
            *command.epilog.split("\n\n")[1:],
            "```",
            "",
            "| Argument or option | Default | Meaning |",
            "|---|---|---|",
        ]
        lines += [_option(parameter) for parameter in command.params if not parameter.hidden]
    return "\n".join(lines) + "\n"


PAGES = {"api.md": api_page, "cli.md": cli_page}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), encoding="utf-8")
