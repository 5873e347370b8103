"""Presents a JSON Schema as a Python function, and reads that function's calls back as JSON."""

import enum
import inspect
import json
import keyword
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from chaos.adapters.schema_hints import annotation, is_plain
from chaos.adapters.schema_offer import OfferedSchema
from chaos.adapters.schema_shapes import ArgumentShapes
from chaos.schemas.schema_expansion import Shape

# Frameworks hide a parameter with one of these names, or pass it something of their own.
_RESERVED = {
    *("agent", "args", "callbacks", "cls", "config", "input_stream", "kwargs", "run_manager"),
    *("sanitize_inputs_outputs", "self", "tool_context", *dir(BaseModel)),
}
# What a docstring parser takes for the start of a section, at which it cuts the text short.
_HEADING = re.compile(
    r"^(\w[\w -]*(?=:.*\n[ \t]+\S)|[ \t]*(?i:args|arguments|param(?:eter)?s?|returns|raises)):",
    re.MULTILINE,
)
_FIELD_LIST = re.compile(r"^([ \t]*):(?=\w[^:\n]*:)", re.MULTILINE)
_INLINE_HEADING = re.compile(r"(Returns|Raises|\((?i:choices)):")


class _Absent(enum.Enum):
    LEFT_OUT = "left out"


class SchemaSignature:
    """The signature, annotations and docstring of a tool that is defined by a JSON Schema."""

    def __init__(self, schema: Any, description: str) -> None:
        self._shapes = shapes = ArgumentShapes(schema)
        names = dict.fromkeys(name for root in shapes.roots for name in root.names)
        required = [name for name in names if all(name in root.required for root in shapes.roots)]
        options = {name: self._options(name) for name in (*required, *names)}
        python_names = _python_names(
            [name for name in options if options[name] or name in required]
        )
        self._real_names = {python: real for real, python in python_names.items()}
        offered = {
            python: OfferedSchema(shapes, options[real], optional=real not in required)
            for python, real in self._real_names.items()
        }
        self._extras = None
        if extras := self._extra_options():
            self._extras = _unused("other_arguments", {*offered, *names})
            offered[self._extras] = OfferedSchema(shapes, extras, optional=True)
        self.annotations = {name: annotation(each) for name, each in offered.items()}
        self.signature = inspect.Signature(
            [
                _parameter(name, hint, required=self._real_names.get(name) in required)
                for name, hint in self.annotations.items()
            ],
            return_annotation=Any,
        )
        self.annotations["return"] = Any
        self.description = self._docstring(description, offered, python_names)

    def to_json(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments as the model meant them. Real names are taken too."""
        given = [
            (name, value)
            for name, value in arguments.items()
            if value is not _Absent.LEFT_OUT and not isinstance(value, FieldInfo)
        ]
        pairs: list[tuple[str, Any]] = []
        for name, value in given:
            if name == self._extras and isinstance(value, dict | None):
                pairs += (value or {}).items()
            else:
                pairs.append((self._real_names.get(name, name), value))
        sent = dict(pairs)
        if len(sent) < len(pairs):
            twice = max(sent, key=[name for name, _ in pairs].count)
            raise TypeError(f"{twice!r} was given twice")
        meant: dict[str, Any] = self._shapes.as_meant(sent, self._shapes.roots)
        return meant

    def _options(self, name: str) -> list[Shape]:
        """Return the shapes of an argument, in any alternative of the schema that names it."""
        roots = [root for root in self._shapes.roots if name in root.names]
        return [each for root in roots for each in self._shapes.of(root.property_schemas(name))]

    def _extra_options(self) -> list[Shape]:
        """Return the arguments that the schema takes under any name, as a map.

        Most frameworks refuse or ignore `**kwargs`, so these need a parameter.
        """
        keywords = ("additionalProperties", "patternProperties", "propertyNames")
        return [
            Shape(
                ({"type": "object"}, *({k: p[k] for k in keywords if k in p} for p in root.parts))
            )
            for root in self._shapes.roots
            if root.describes_extras
            or root.values_of("patternProperties")
            or (root.is_open and not root.names)
        ]

    def _docstring(
        self, description: str, offered: dict[str, OfferedSchema], python_names: dict[str, str]
    ) -> str:
        text = _FIELD_LIST.sub(r"\1", _HEADING.sub(r"\1 -", description))
        sets = dict.fromkeys(
            ", ".join(python_names.get(name, name) for name in root.required)
            for root in self._shapes.roots
        )
        if len(sets) > 1 and all(sets):
            text += f"\n\nGive {' or '.join(f'({each})' for each in sets)}."
        lines = []
        for name, each in offered.items():
            # Strands would take a bare "note:" or "example:" for a heading.
            is_required = self.signature.parameters[name].default is inspect.Parameter.empty
            label = f"{name} ({'required' if is_required else 'optional'})"
            lines.append(f"    {label}: {_describe(self._real_names.get(name), each)}")
        return "\n".join([text, "", "Args:", *lines]) if lines else text


def _parameter(name: str, hint: Any, *, required: bool) -> inspect.Parameter:
    # Pydantic shows the model no default that comes from a factory, so the schema's own stands.
    default = inspect.Parameter.empty if required else Field(default_factory=_left_out)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(name, kind, annotation=hint, default=default)


def _left_out() -> _Absent:
    return _Absent.LEFT_OUT


def _describe(real_name: str | None, offered: OfferedSchema) -> str:
    """Describe a parameter on one line, with its schema where the plain type falls short.

    smolagents reads only plain types and this line, and refuses a parameter that has none.
    """
    unnamed = "More arguments, by name." if real_name is None else f"The {real_name!r} argument."
    text = " ".join(offered.schema.get("description", "").split()) or unnamed
    if not is_plain(offered.schema):
        rest = {k: v for k, v in offered.summary().items() if k not in ("description", "type")}
        text += f" {json.dumps(rest, ensure_ascii=False, default=str)}"
    return _INLINE_HEADING.sub(r"\1 -", text)


def _python_names(names: list[str]) -> dict[str, str]:
    """Map each name to one that frameworks take, and that is no other argument's real name."""
    found: dict[str, str] = {}
    for name in names:
        stem = "".join(each if f"a{each}".isidentifier() else "_" for each in name).lstrip("_")
        if not stem.isidentifier() or stem.startswith(("model_dump", "model_validate", "v__")):
            stem = f"arg_{stem}"
        found[name] = _unused(stem, {*names, *found.values()} - {name})
    return found


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken or name in _RESERVED or keyword.iskeyword(name):
        name += "_"
    return name
