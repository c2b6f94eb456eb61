"""The `jaxsct` program: finds the commands, and turns errors and warnings into single lines."""

import ctypes
import functools
import importlib
import inspect
import itertools
import os
import pkgutil
import platform
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from jaxsct.cli import commands, faults, terminal
from jaxsct.core.errors import FlagWarning, InputWarning

EXAMPLES = (
    "jaxsct demo --out demo",
    "jaxsct fit cohort --out head.safetensors",
    "jaxsct predict head.safetensors new-patient --out predictions",
)


def program() -> None:
    if sys.argv[1:2] in (["fit"], ["crossval"], ["predict"]):
        _reuse_memory()
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    _cache_compilations()
    if arguments is None:
        arguments = sys.argv[1:]
        # OpenBLAS's threads would otherwise spin after each product, on the cores that XLA needs.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    app = application(*arguments[:1])

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if not faults.heal_cache(str(message)):
            terminal.warn(str(message), "flagged" if issubclass(category, FlagWarning) else "warning")

    with warnings.catch_warnings():
        warnings.simplefilter("default", InputWarning)
        warnings.filterwarnings("always", faults.CACHE_WARNING)
        warnings.showwarning = show
        try:
            status = app(_with_reason(arguments) or ["--help"], prog_name="jaxsct", standalone_mode=False)
        except typer.TyperException as error:
            terminal.error(error.format_message())
            return error.exit_code
        except Exception as error:
            if (line := faults.explain(error)) is None:
                raise
            terminal.error(line)
            return 1
    return status or 0


def _with_reason(arguments: Sequence[str]) -> list[str]:
    """Typer has no option whose value may be left out. An input after `--accept-flags` is no reason."""
    words = []
    for word, following in itertools.pairwise([*arguments, "-"]):
        bare = word == "--accept-flags" and (following[:1] in ("-", "") or os.access(following, os.F_OK))
        words.append("--accept-flags=no reason was given" if bare else word)
    return words


def application(wanted: str = "") -> typer.Typer:
    """With only the command that is `wanted`, if there is one of that name, which starts sooner."""
    app = _group(commands, wanted)
    app.callback(epilog=_epilog(EXAMPLES))(_root)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"jaxsct {version('jaxsct')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Synthetic CT from MR, and sparse reconstruction. Research software, not a medical device."""


def _group(package: ModuleType, wanted: str = "") -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
    every = list(pkgutil.iter_modules(package.__path__))
    for found in [each for each in every if each.name == wanted.replace("-", "_")] or every:
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if found.ispkg:
            app.add_typer(_group(module), name=found.name, help=module.__doc__)
        else:
            app.command(epilog=_epilog(module.EXAMPLES))(_with_shared_options(getattr(module, found.name)))
    return app


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a `NamedTuple` of options stands for them all, so each is declared once."""
    groups, flat = {}, []
    for parameter in inspect.signature(command).parameters.values():
        members = [parameter]
        if hasattr(parameter.annotation, "_fields"):
            groups[parameter.name] = parameter.annotation
            members = inspect.signature(parameter.annotation).parameters.values()
        flat += [each.replace(kind=each.KEYWORD_ONLY) for each in members]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        shared = {name: group._make(map(options.pop, group._fields)) for name, group in groups.items()}
        command(**options, **shared)

    run.__signature__ = inspect.Signature(flat)  # pyright: ignore[reportAttributeAccessIssue]
    return run


def _epilog(examples: Sequence[str]) -> str:
    return "\n\n".join(["Examples:", *examples])


def _reuse_memory() -> None:
    """Or glibc hands the network's working memory back after each call, which costs a quarter of the time."""
    if platform.libc_ver()[0] == "glibc":
        arenas, mappings, trim_above = -8, -4, -1
        for parameter, value in (arenas, 1), (mappings, 0), (trim_above, 2**29):
            ctypes.CDLL(None).mallopt(parameter, value)


def _cache_compilations() -> None:
    """Keep compiled programs between runs. JAX reads these variables when it is imported."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxsct"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
