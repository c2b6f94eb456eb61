"""Figures, tables and the HTML pages."""

import pkgutil
from typing import Any

import lazy_loader

_own, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """`report_predictions` is a workflow, and is documented under this package's name too."""
    return (
        pkgutil.resolve_name(f"jaxsct.workflows.evaluate:{name}")
        if name == "report_predictions"
        else _own(name)
    )
