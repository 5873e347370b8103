"""Rewrites any tool's schema as self-contained JSON Schema 2020-12, with only local `$defs`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from chaos.core import input_limits
from chaos.schemas.check_schema import check_reference_limits, check_schema
from chaos.schemas.keywords import (
    DEFS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SINGLE_SCHEMA_KEYWORDS,
    Schema,
    SchemaError,
    references,
)
from chaos.schemas.older_drafts import move_enum_to_items, or_null, python_pattern, upgrade_keywords

_DROPPED = {
    "$anchor",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "$schema",
    "definitions",
}
_REFS = ("$ref", "$dynamicRef", "$recursiveRef")


def normalize(schema: Any, *, literal: bool = False) -> Schema:
    """Return the schema as self-contained JSON Schema 2020-12."""
    return SchemaSource(schema, literal=literal).normalize(schema)


def prune_definitions(schema: Schema) -> Schema:
    """Return the schema without its unreferenced definitions."""
    root = {key: value for key, value in schema.items() if key != "$defs"}
    return _bundle(root, lambda name: (schema["$defs"][name], references(schema["$defs"][name])))


def _bundle(root: Schema, define: Callable[[str], tuple[Any, Iterable[str]]]) -> Schema:
    definitions: Schema = {}
    pending = list(references(root))
    while pending:
        if (name := pending.pop()) not in definitions:
            definitions[name], needs = define(name)
            pending += needs
    return {**root, "$defs": definitions} if definitions else root


class SchemaSource:
    """A document that holds schemas. Shared definitions are rewritten and checked only once.

    Args:
        without: A flag, such as `readOnly`, whose properties are left out.
        literal: Allow nothing that `jsonschema` would refuse, as `nullable` does.
    """

    def __init__(self, document: Any, *, without: str | None = None, literal: bool = False) -> None:
        self._literal = literal
        self._document = document
        self._without = without
        self._names: dict[str, str] = {}
        self._refs: dict[str, str] = {}
        self._definitions: dict[str, tuple[Any, list[str]]] = {}

    def normalize(self, schema: Any) -> Schema:
        root = check_schema(self._rewrite(schema))
        root = root if isinstance(root, dict) else {} if root else {"not": {}}
        whole = _bundle(root, self._define)
        check_reference_limits(whole.get("$defs", {}))
        return whole

    def follow(self, value: Any) -> Any:
        """Follow a chain of `$ref`s, and return the value at its end."""
        seen: list[Any] = []
        while isinstance(value, Mapping) and "$ref" in value:
            if (ref := value["$ref"]) in seen:
                raise SchemaError(f"The $ref {ref!r} leads only to itself.")
            seen.append(ref)
            if len(seen) > input_limits.DEPTH:
                raise SchemaError(
                    f"The $ref {seen[0]!r} leads through over {input_limits.DEPTH} others."
                )
            value = self._find(ref)
        return value

    def _define(self, name: str) -> tuple[Any, list[str]]:
        if name not in self._definitions:
            schema = check_schema(self._rewrite(self._find(self._refs[name])), self._refs[name])
            self._definitions[name] = schema, list(references(schema))
        return self._definitions[name]

    def _find(self, ref: Any) -> Any:
        if not isinstance(ref, str):
            raise SchemaError(f"A $ref must be a string, not {ref!r:.60}.")
        address, _, fragment = ref.partition("#")
        value = (
            self._find_by_id(("$id", "id"), address, self._document) if address else self._document
        )
        if value is None:
            raise SchemaError(
                f"The $ref {ref!r} is outside this document, and is never fetched. Bundle it in."
            )
        if fragment and not fragment.startswith("/"):
            value = self._find_by_id(("$anchor", "$dynamicAnchor", "$id", "id"), fragment, value)
        for step in unquote(fragment).split("/")[1:]:
            members = {str(i): v for i, v in enumerate(value)} if isinstance(value, list) else value
            step = step.replace("~1", "/").replace("~0", "~")
            value = members.get(step) if isinstance(members, Mapping) else None
        if value is None:
            raise SchemaError(f"The $ref {ref!r} points at nothing.")
        return value

    def _find_by_id(self, keys: tuple[str, ...], mark: str, within: Any) -> Any:
        pending = [within]
        while pending:
            value = pending.pop()
            if isinstance(value, Mapping):
                if any(str(value.get(key, "")).strip("#") == mark for key in keys if key in value):
                    return value
                pending += value.values()
            elif isinstance(value, list):
                pending += value
        return None

    def _name(self, ref: Any) -> str:
        self._find(ref)
        if ref not in self._names:
            name = re.sub(r"[^\w.-]+", "_", unquote(ref).rpartition("/")[2]).strip("_") or "root"
            while name in self._refs:
                name += "_"
            self._names[ref], self._refs[name] = name, ref
        return self._names[ref]

    def _rewrite(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        schema: Schema = {}
        for key, value in upgrade_keywords(given).items():
            if key in _REFS:
                schema["$ref"] = DEFS + self._name(value)
            elif key in SINGLE_SCHEMA_KEYWORDS:
                schema[key] = self._rewrite(value)
            elif key in SCHEMA_LIST_KEYWORDS and isinstance(value, list):
                schema[key] = [self._rewrite(each) for each in value]
            elif key in SCHEMA_MAP_KEYWORDS and isinstance(value, Mapping):
                spell = python_pattern if key == "patternProperties" else str
                schema[key] = {spell(name): self._rewrite(each) for name, each in value.items()}
            elif key not in _DROPPED:
                schema[key] = python_pattern(value) if key == "pattern" else value
        if self._without and isinstance(given.get("properties"), Mapping):
            self._drop_flagged_properties(schema, given["properties"])
        nullable = [schema.pop(key, None) for key in ("nullable", "x-nullable")]
        if self._literal:
            return schema
        move_enum_to_items(schema)
        if "discriminator" in schema and "oneOf" in schema and "anyOf" not in schema:
            # A field picks the option, so the options are free to overlap.
            schema["anyOf"] = schema.pop("oneOf")
        return or_null(schema) if True in nullable else schema

    def _drop_flagged_properties(self, schema: Schema, given: Mapping[str, Any]) -> None:
        for name, part in given.items():
            sides = (part, self.follow(part))
            if any(isinstance(s, Mapping) and s.get(self._without) is True for s in sides):
                del schema["properties"][name]
                if isinstance(schema.get("required"), list):
                    schema["required"] = [each for each in schema["required"] if each != name]
