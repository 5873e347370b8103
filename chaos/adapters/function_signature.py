"""Converting between a call of a Python function and a tool's named arguments."""

import inspect
import typing
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from types import GenericAlias, SimpleNamespace
from typing import Any

from chaos.adapters.context_parameters import (
    data_part,
    is_context_parameter,
    is_data,
    object_class,
)

Named = dict[str, Any]
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class FunctionSignature:
    """A call's values are either arguments, which are data, or objects, which are passed through.

    `*args` is one argument, a list. An object among them is named for its place, as "args[1]".

    Attributes:
        of_tool: The signature that the tool advertises.
        context: The parameters that are never arguments, each with its class if that is known.
        receiver: The parameter that takes an unbound method's instance.
    """

    def __init__(
        self, function: Callable[..., Any], scope: Named, owner: type | None = None
    ) -> None:
        """`scope` resolves the annotations, and `owner` is the class of an unbound method."""
        self._own = own = inspect.signature(function)
        self._parameters = parameters = list(own.parameters.values())
        by_kind = {each.kind: each.name for each in parameters}
        self._rest = by_kind.get(Parameter.VAR_POSITIONAL)
        self._keywords = by_kind.get(Parameter.VAR_KEYWORD)
        first = parameters[0] if parameters and parameters[0].kind in _POSITIONAL else None
        self.receiver = first.name if first and (owner or first.name in ("self", "cls")) else None
        self.context: dict[str, type | None] = {self.receiver: owner} if self.receiver else {}
        self._typed: set[str] = set()
        self._object_defaults: set[str] = set()
        advertised = []
        for each in parameters[bool(self.receiver) :]:
            hint = _resolved(each.annotation, scope)
            if each.name not in (self._rest, self._keywords) and is_context_parameter(each, hint):
                self.context[each.name] = object_class(hint)
            else:
                advertised.append(self._advertise(each, hint))
        self.of_tool = inspect.Signature(
            advertised, return_annotation=_resolved(own.return_annotation, scope)
        )

    def needs(self, name: str) -> bool:
        return self._own.parameters[name].default is Parameter.empty

    def bind(self, args: tuple[Any, ...], kwargs: Named) -> Named:
        """Name the values of a call of the function, even of one that it will refuse."""
        names = [each.name for each in self._parameters if each.kind in _POSITIONAL]
        values = dict(zip(names, args, strict=False))
        if extra := list(args[len(names) :]):
            values[self._rest or "#"] = extra
        for name, value in kwargs.items():
            values[f"**{name}" if self._hides_keyword(name) else name] = value
        return values

    def split(self, values: Named, *, validated: bool = False) -> tuple[Named, Named]:
        """Return the arguments and the objects. If `validated`, annotations have the last word."""
        arguments, objects = {}, {}
        for name, value in values.items():
            if name in self.context:
                objects[name] = value
            elif is_data(value) or (validated and name in self._typed):
                arguments[name] = value
            elif name == self._rest and isinstance(value, list):
                arguments[name] = [item for item in value if is_data(item)]
                objects |= {f"{name}[{n}]": v for n, v in enumerate(value) if not is_data(v)}
            else:
                objects[name] = value
        return arguments, objects

    def lift_objects(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], Named]:
        """Return the positional arguments of a call through `env.tools`, and the rest by name.

        That caller may leave the objects out.
        """
        waiting, positional, named = deque(args), [], {}
        for each in self._parameters:
            if waiting and each.kind in _POSITIONAL:
                if each.name not in self.context:
                    positional.append(waiting.popleft())
                elif not is_data(waiting[0]) or self.context[each.name] in type(waiting[0]).__mro__:
                    named[each.name] = waiting.popleft()
        if waiting and self._rest:
            return tuple(positional), {**named, self._rest: list(waiting)}
        return (*positional, *waiting), named

    def without_stand_in_defaults(self, arguments: Named) -> Named:
        """Drop each None that validation filled in for a default that is not data."""
        return {
            n: v for n, v in arguments.items() if v is not None or n not in self._object_defaults
        }

    def join(self, arguments: Named, objects: Mapping[str, Any]) -> tuple[list[Any], Named]:
        """Return the `args` and `kwargs` of a call, with as much as possible passed by keyword."""
        values = {**arguments, **objects}
        rest = list(values.pop(self._rest, None) or ()) if self._rest else []
        for name in objects:
            if name.startswith(f"{self._rest}["):
                rest.insert(int(name.partition("[")[2][:-1]), values.pop(name))
        args = []
        for each in self._parameters:
            by_position = rest or each.kind is each.POSITIONAL_ONLY or each.name == self.receiver
            if each.kind in _POSITIONAL and by_position:
                if each.name not in values and each.default is each.empty:
                    raise TypeError(f"missing a required argument: {each.name!r}")
                args.append(values.pop(each.name, each.default))
        return args + rest, {name.removeprefix("**"): value for name, value in values.items()}

    def _hides_keyword(self, name: str) -> bool:
        """Whether a keyword that goes to `**kwargs` has the name of another parameter."""
        other = self._own.parameters.get(name)
        return other is not None and other.kind in (other.POSITIONAL_ONLY, other.VAR_POSITIONAL)

    def _advertise(self, parameter: Parameter, hint: Any) -> Parameter:
        name, default = parameter.name, parameter.default
        annotation = hint if hint is parameter.empty else data_part(hint)
        if name == self._rest:
            items = list if hint is parameter.empty else GenericAlias(list, annotation)
            return Parameter(name, Parameter.KEYWORD_ONLY, default=[], annotation=items)
        if annotation is hint and hint not in (parameter.empty, Any, object):
            self._typed.add(name)
        if not (default is parameter.empty or is_data(default) or hasattr(default, "is_required")):
            self._object_defaults.add(name)
            default = None
        kind = max(parameter.kind, Parameter.POSITIONAL_OR_KEYWORD)
        return Parameter(name, kind, default=default, annotation=annotation)


def _resolved(annotation: Any, scope: Named) -> Any:
    """Return an annotation as an object, or `empty` if it says nothing that can be checked."""
    holder: Any = SimpleNamespace(__annotations__={"hint": annotation})
    with suppress(Exception):
        hint = typing.get_type_hints(holder, scope, include_extras=True)["hint"]
        unpacked = getattr(typing.get_origin(hint), "_name", None) == "Unpack"
        if not (
            unpacked
            or isinstance(hint, typing.TypeVar | typing.ParamSpecArgs | typing.ParamSpecKwargs)
        ):
            return hint
    return Parameter.empty
