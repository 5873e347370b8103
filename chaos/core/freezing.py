"""Making frozen dataclasses quickly, where a trial makes them by the dozen."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def quick(kind: type[T]) -> Callable[..., T]:
    """A constructor of `kind`, a frozen dataclass with slots, that takes every field in order.

    A frozen `__init__` makes a call for each field. This fills in a class that has the same slots
    and is not frozen, and then changes the object's class, in a quarter of the time or less.
    """

    def freeze(record: Any) -> None:
        record.__class__ = kind

    names = [field.name for field in dataclasses.fields(cast(Any, kind))]
    if kind.__bases__ != (object,):  # Python changes a class only to one with the same bases.
        return lambda *values: kind(**dict(zip(names, values, strict=True)))
    namespace = {"__post_init__": freeze, "__doc__": kind.__name__}
    return dataclasses.make_dataclass(
        kind.__name__, names, namespace=namespace, slots=True, repr=False, eq=False
    )
