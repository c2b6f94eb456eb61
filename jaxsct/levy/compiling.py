"""Methods as single compiled programs, whose small steps would otherwise each compile by themselves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx


@eqx.filter_jit
def compiled(method: Callable[..., Any], *arguments: Any) -> Any:
    """Arrays are traced, and all else selects the program. Pass a method unbound, with its object next."""
    return method(*arguments)
