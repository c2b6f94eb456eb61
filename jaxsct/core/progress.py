"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""`(stage, done, total)`."""


class Milestone(str):
    """A stage that is reported once, and whose name tells a result. It is always shown."""


def silently(stage: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""
