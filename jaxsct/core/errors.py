"""What jaxsct raises. The CLI prints each of these as one line."""

import contextlib
import warnings
from collections.abc import Iterator


class InputError(ValueError):
    """A file, array or option cannot be used. The message names it and the cause."""


class NumericalError(ArithmeticError):
    """An iteration produced NaN or infinity."""


class InputWarning(UserWarning):
    """An input was usable, but only after a change or a choice that the user should know of."""


def warn(message: str, stacklevel: int = 2) -> None:
    """Issue an `InputWarning`. `stacklevel` counts from the function that calls this."""
    warnings.warn(message, InputWarning, stacklevel=stacklevel + 1)


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Put the name of a file or a patient before any refusal in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


class FlagWarning(InputWarning):
    """The result was written, but may be wrong. `prepare`, `fit` and `predict` then exit with status 3."""
