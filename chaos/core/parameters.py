"""A tool's parameters: their schema and validation, by pydantic."""

import inspect
import json
import operator
import sys
import types
import typing
from collections.abc import Mapping
from functools import cache, reduce
from typing import Annotated, Any

import typing_extensions
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from chaos.core.copying import clone
from chaos.core.errors import ToolError
from chaos.core.frozen_time import real_class
from chaos.core.values import SCALARS, quoted

_EMPTY = inspect.Parameter.empty


class Parameters:
    """Validation is strict, as JSON Schema is: "7" is no integer, but "2026-07-30" is a date."""

    def __init__(self, tool: str, signature: inspect.Signature) -> None:
        self._tool = tool
        self._usage = f"{tool}{signature.replace(return_annotation=_EMPTY)}"
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._extra: TypeAdapter[Any] | None = None
        self._scalars: dict[str, type] = {}
        self.defaults: dict[str, Any] = {}
        for name, parameter in signature.parameters.items():
            hint = Any if parameter.annotation is _EMPTY else parameter.annotation
            default = parameter.default
            if isinstance(default, FieldInfo):
                hint = Annotated[hint, *default.metadata] if default.metadata else hint
                required = default.is_required()
                default = _EMPTY if required else default.get_default(call_default_factory=True)
            if parameter.kind is parameter.VAR_KEYWORD:
                self._extra = _adapter(hint)
                continue
            self._adapters[name] = _adapter(hint)
            first, *rest = typing.get_args(hint) if isinstance(hint, types.UnionType) else [hint]
            if rest in ([], [type(None)]) and any(first is kind for kind in SCALARS):
                self._scalars[name] = first
            if default is not _EMPTY:
                self.defaults[name] = default
        self._scalar_defaults = {n: v for n, v in self.defaults.items() if type(v) in SCALARS}

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return validated copies of the arguments, or raise a ToolError with the usage."""
        for name, value in args.items():
            if type(value) is not self._scalars.get(name):
                break
        else:
            values = (
                {**args} if len(args) == len(self._adapters) else {**self._scalar_defaults, **args}
            )
            if len(values) == len(self._adapters):  # There is nothing to copy or check.
                return values
        values = {}
        problems = []
        for name, value in args.items():
            adapter = self._adapters.get(name, self._extra)
            if adapter is None:
                problems.append(f"unknown argument {name!r}")
            elif value is None and self.defaults.get(name, _EMPTY) is None:
                values[name] = None
            else:
                try:
                    values[name] = _validate_strictly(adapter, clone(value))
                except ValidationError as error:
                    problems += _describe(name, error)
        for name in self._adapters:
            if name in args:
                continue
            if name in self.defaults:
                values[name] = clone(self.defaults[name])
            else:
                problems.append(f"missing argument {name!r}")
        if problems:
            raise self.refusal("; ".join(problems))
        return values

    def refusal(self, problem: str) -> ToolError:
        return ToolError(f"Invalid call to {self._tool}: {problem}. Usage: {self._usage}")

    def from_text(self, name: str, texts: list[str]) -> Any:
        """Parse an argument from a URL or a form, which carry only text."""
        as_sent = texts[0] if len(texts) == 1 else texts
        adapter = self._adapters.get(name, self._extra)
        if adapter is None:
            return as_sent
        parsed = [_parse_literal(text) for text in texts]
        single = [texts[0], parsed[0]] if len(texts) == 1 else []
        for candidate in (*single, texts, parsed):
            try:
                _validate_strictly(adapter, candidate)
            except ValidationError:
                continue
            return candidate
        return as_sent

    def schema(self, descriptions: Mapping[str, str]) -> dict[str, Any]:
        """Return a self-contained JSON Schema of the arguments."""
        by_name, definitions = TypeAdapter.json_schemas(
            [(name, "validation", adapter) for name, adapter in self._adapters.items()],
            schema_generator=_AnyIfUnknown,
        )
        properties = {name: dict(schema) for (name, _), schema in by_name.items()}
        for name, schema in properties.items():
            if name in descriptions:
                schema.setdefault("description", descriptions[name])
            if name in self.defaults:
                schema["default"] = self._adapters[name].dump_python(
                    self.defaults[name], mode="json", warnings=False
                )
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name in properties if name not in self.defaults],
            "additionalProperties": self._extra is not None,
            **definitions,
        }


class _AnyIfUnknown(GenerateJsonSchema):
    """Describes a class that JSON Schema has no words for, such as a subclass of `str`, as any."""

    def is_instance_schema(self, schema: Any) -> dict[str, Any]:
        return {}


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        if error.code != "schema-for-unknown-type":
            raise
        return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))


def _validate_strictly(adapter: TypeAdapter[Any], value: Any) -> Any:
    try:
        return adapter.validate_python(value, strict=True)
    except ValidationError as error:
        try:
            text = json.dumps(value)
        except (TypeError, ValueError, RecursionError):
            raise error from None
        return adapter.validate_json(text, strict=True)


def _parse_literal(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text


def _describe(name: str, error: ValidationError) -> list[str]:
    return [
        f"{'.'.join(map(str, (name, *item['loc'])))}: {item['msg']}, got "
        + quoted(item["input"], 80)
        for item in error.errors()[:3]
    ]


def resolve(function: Any) -> inspect.Signature:
    """Return a method's signature without `self`, and with its annotations evaluated."""
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise TypeError(
            f"An annotation of {function.__qualname__} cannot be resolved: {error}. "
            "Define or import that name at the top level of its module."
        ) from None
    hints = {name: readable(hint) for name, hint in hints.items()}
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return inspect.Signature(
        [each.replace(annotation=hints.get(each.name, _EMPTY)) for each in parameters],
        return_annotation=hints.get("return", _EMPTY),
    )


def readable(hint: Any, above: tuple[Any, ...] = ()) -> Any:
    """Replace what pydantic refuses in an annotation: freezegun's classes, and 3.11's TypedDict."""
    hint = real_class(hint)
    if sys.version_info < (3, 12) and typing.is_typeddict(hint):
        return dict[str, Any] if hint in above else _rebuild_typed_dict(hint, above)
    parts = getattr(hint, "__args__", ())
    rebuilt = tuple(readable(part, above) for part in parts) if isinstance(parts, tuple) else parts
    if rebuilt == parts:
        return hint
    if isinstance(hint, types.UnionType):
        return reduce(operator.or_, rebuilt)
    return hint.copy_with(rebuilt) if hasattr(hint, "copy_with") else hint.__origin__[rebuilt]


@cache  # Two classes of one name would get long, made-up names in a schema.
def _rebuild_typed_dict(hint: Any, above: tuple[Any, ...]) -> Any:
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
    rebuilt = make(hint.__name__, fields)
    for name in ("__module__", "__qualname__", "__doc__", "__pydantic_config__"):
        if hasattr(hint, name):
            setattr(rebuilt, name, getattr(hint, name))
    return rebuilt
