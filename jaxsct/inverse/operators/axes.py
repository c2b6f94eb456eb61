"""Which axes a transform acts on."""

from collections.abc import Iterable

from jaxsct.core.errors import InputError


def as_axes(axes: int | Iterable[int] | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(map(int, axes if isinstance(axes, Iterable) else [axes]))


def chosen_axes(total: int, ndim: int | None, axes: tuple[int, ...] | None) -> tuple[int, ...]:
    """The `axes`, or else the last `ndim`, or else all of `total`, counted from the end."""
    if axes is None:
        return tuple(range(-(ndim or total), 0))
    if ndim is not None:
        raise InputError("give either `ndim` or `axes`, not both")
    from_end = tuple(axis % total - total for axis in axes if -total <= axis < total)
    if not 0 < len(set(from_end)) == len(axes):
        raise InputError(f"{axes} are not different axes of an array that has {total}")
    return from_end
