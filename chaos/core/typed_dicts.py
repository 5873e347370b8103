"""Before Python 3.12, pydantic refuses `typing.TypedDict`, which is the one that people use."""

import operator
import sys
import types
import typing
from functools import cache, reduce
from typing import Any

import typing_extensions


def readable(hint: Any, above: tuple[Any, ...] = ()) -> Any:
    """The annotation, with an equal `typing_extensions.TypedDict` for each of `typing`'s."""
    if sys.version_info >= (3, 12):
        return hint
    if typing.is_typeddict(hint):
        return dict[str, Any] if hint in above else _remade(hint, above)
    parts = getattr(hint, "__args__", ())
    remade = tuple(readable(part, above) for part in parts) if isinstance(parts, tuple) else parts
    if remade == parts:
        return hint
    if isinstance(hint, types.UnionType):
        return reduce(operator.or_, remade)
    return hint.copy_with(remade) if hasattr(hint, "copy_with") else hint.__origin__[remade]


@cache  # Two classes of one name would get long, made-up names in a schema.
def _remade(hint: Any, above: tuple[Any, ...]) -> Any:
    try:
        fields = typing.get_type_hints(hint, include_extras=True)
    except NameError:
        return hint
    for name, field in fields.items():
        fields[name] = field = readable(field, (*above, hint))
        marked = typing.get_origin(field) in (typing.Required, typing.NotRequired)
        if name in hint.__optional_keys__ and not marked:
            fields[name] = typing.NotRequired[field]
    make: Any = typing_extensions.TypedDict
    remade = make(hint.__name__, fields)
    for name in ("__module__", "__qualname__", "__doc__", "__pydantic_config__"):
        if hasattr(hint, name):
            setattr(remade, name, getattr(hint, name))
    return remade
