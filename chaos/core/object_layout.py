"""Where the instances of a class keep their data, for classes that have no hooks of their own.

Copying and converting go through the general protocols, such as `copy.deepcopy`, for any other
class. For dataclasses, pydantic models and ordinary objects, reading the attributes gives the same
result several times faster.
"""

import dataclasses
from collections import UserString
from collections.abc import Callable, Mapping, MappingView, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

from chaos.core.library_records import is_record

_PICKLE_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
_COPY_HOOKS = (*_PICKLE_HOOKS, "__setstate__", "__deepcopy__", "__getattr__")
_COLLECTIONS = (Mapping, MappingView, Sequence, Set, UserString)


@dataclass(frozen=True, slots=True)
class ObjectLayout:
    """How to read the instances of one class.

    Attributes:
        attributes: The attributes that hold everything that `plain` shows of an instance.
        public_fields: Returns an instance's fields in a new dict. None if the class hides any.
        slots: The slots that a copy must fill, besides `__dict__`. None if it has a copy hook.
        is_model: Whether it is a pydantic model.
    """

    attributes: tuple[str, ...]
    public_fields: Callable[[Any], dict[str, Any]] | None
    slots: tuple[str, ...] | None
    is_model: bool = False


@lru_cache(maxsize=1024)
def layout_of(kind: Any) -> ObjectLayout | None:
    """Return the layout of a class, or None if only the general protocols can read it."""
    if kind.__new__ is not object.__new__ or issubclass(kind, _COLLECTIONS):
        return None
    if hasattr(kind, "get_secret_value") or hasattr(kind, "__code__") or is_record(kind):
        return None
    if dataclasses.is_dataclass(kind):
        return _dataclass_layout(kind)
    if hasattr(kind, "model_fields"):
        return _model_layout(kind)
    slots = _slots(kind)
    if slots or not kind.__dictoffset__ or _overrides(kind, _COPY_HOOKS):
        return None
    return ObjectLayout(("__dict__",), None, slots)


def _dataclass_layout(kind: Any) -> ObjectLayout:
    fields = dataclasses.fields(kind)
    names = tuple(field.name for field in fields)

    def public_fields(value: Any) -> dict[str, Any]:
        return {name: getattr(value, name, None) for name in names}

    return ObjectLayout(
        names,
        public_fields if all(field.repr for field in fields) else None,
        None if _overrides(kind, _COPY_HOOKS) else _slots(kind),
    )


def _model_layout(kind: Any) -> ObjectLayout | None:
    if _defined_in(kind, "__iter__") not in ("pydantic.main", "pydantic.root_model"):
        return None
    names = set(kind.model_fields)

    def public_fields(value: Any) -> dict[str, Any]:
        fields: dict[str, Any] = value.__dict__
        only_fields = fields.keys() == names and not value.__pydantic_extra__
        return fields.copy() if only_fields else dict(value)

    return ObjectLayout(
        ("__dict__", "__pydantic_extra__"),
        public_fields if all(field.repr for field in kind.model_fields.values()) else None,
        () if _defined_in(kind, "__deepcopy__") == "pydantic.main" else None,
        is_model=True,
    )


def _overrides(kind: type, hooks: Sequence[str]) -> bool:
    """Whether a class has any of these hooks, other than those that `@dataclass` adds."""
    return any(
        getattr(kind, hook, None) is not getattr(object, hook, None)
        and _defined_in(kind, hook) != "dataclasses"
        for hook in hooks
    )


def _defined_in(kind: type, method: str) -> str | None:
    return getattr(getattr(kind, method, None), "__module__", None)


def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return tuple(name for name, member in members if isinstance(member, MemberDescriptorType))
