"""Everything that a user can choose about a fit. A model keeps its settings, and predicts by them."""

import dataclasses
import itertools
import os
from typing import Any, Self

from jaxsct.core.errors import InputError
from jaxsct.sct.methods import METHODS, method_named
from jaxsct.sct.methods.base import Method
from jaxsct.sct.options import Options


@dataclasses.dataclass(frozen=True, init=False)
class Settings:
    """The method of a fit, and its options, which can be read as attributes.

    `method` is one of `METHODS`, or your own subclass of `Method`. The options of other methods are checked
    and kept, so that one set of them serves all the candidates of a comparison.
    """

    method: str | type[Method]
    chosen: tuple[tuple[str, Any], ...]
    """The options that differ from their defaults."""

    def __init__(
        self,
        method: str | type[Method] = METHODS[0],
        classes: int | None = None,
        *,
        chosen: tuple[tuple[str, Any], ...] = (),
        **options: Any,
    ) -> None:
        if not isinstance(method, type) and method not in METHODS:
            raise InputError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
        object.__setattr__(self, "method", method)
        given = dict(chosen) | options | ({} if classes is None else {"classes": classes})
        given |= {name: os.fspath(value) for name, value in given.items() if isinstance(value, os.PathLike)}
        owners = {name: self._owner(name) for name in given}
        for owner in set(owners.values()):
            _filled(owner, given)
        unusual = (each for each in sorted(given.items()) if each[1] != getattr(owners[each[0]], each[0]))
        object.__setattr__(self, "chosen", tuple(unusual))

    def __getattr__(self, name: str) -> Any:
        if name in ("method", "chosen") or name.startswith("_"):
            raise AttributeError(name)
        try:
            return dict(self.chosen).get(name, getattr(self._owner(name), name))
        except InputError as error:
            raise AttributeError(name) from error

    @property
    def method_class(self) -> type[Method]:
        """The subclass of `Method` that these settings train."""
        return method_named(self.method) if isinstance(self.method, str) else self.method

    @property
    def options(self) -> Options:
        """The method's own, as its functions are given them."""
        return _filled(self.method_class.Options, dict(self.chosen))

    @property
    def label(self) -> str:
        """The method with its classes, such as `rgmm 24+12`."""
        return f"{self.method_class.name} " + "+".join(
            str(getattr(self, each)) for each in self.options.counts
        )

    def brief(self) -> Self:
        """The settings of a quick, rough fit by the same method."""
        return dataclasses.replace(self, **self.method_class.brief)

    def with_classes(self, text: str) -> Self:
        """From `24`, or from `24+12` for the non-bone and the bone part."""
        counts = text.split("+")
        if len(counts) > 2 or not all(count.strip().isdecimal() for count in counts):
            raise InputError(f"the classes must be a number such as 24, or two such as 24+12, not {text!r}")
        return dataclasses.replace(self, **dict(zip(self.options.counts, itertools.cycle(map(int, counts)))))

    def summary(self) -> dict[str, object]:
        """The settings that matter to this method."""
        values = {"method": self.method_class.name} | vars(self.options)
        return {name: value for name, value in values.items() if value is not None}

    def _owner(self, option: str) -> type[Options]:
        for method in itertools.chain([self.method_class], map(method_named, METHODS)):
            if option in _names(method.Options):
                return method.Options
        raise InputError(f"no method has the option {option}")


def _names(kind: type[Options]) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}


def _filled(kind: type[Options], given: dict[str, Any]) -> Options:
    return kind(**{name: given[name] for name in _names(kind) & given.keys()})
