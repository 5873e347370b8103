"""Any tool's schema, rewritten as JSON Schema 2020-12 that refers only to its own `$defs`."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from chaos.core import limits
from chaos.lab.schemas.patterns import for_python

Schema = dict[str, Any]

DEFS = "#/$defs/"
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

_ONE = {
    *("additionalProperties", "contains", "contentSchema", "else", "if", "items", "not"),
    *("propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED = {"dependentSchemas", "patternProperties", "properties"}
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
# BFCL names the types of Python, Java and JavaScript.
_SPELLINGS = {
    "null": "none nonetype",
    "boolean": "bool",
    "integer": "int long short byte bigint",
    "number": "float double",
    "string": "str char file",
    "array": "list tuple set arraylist queue stack",
    "object": "dict map hashmap hashtable",
}
_TYPE_OF = {word: kind for kind, words in _SPELLINGS.items() for word in (kind, *words.split())}
_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class SchemaError(ValueError):
    """A schema that cannot be used, and why."""


def standard(schema: Any, *, literal: bool = False) -> Schema:
    """A schema that stands alone, in the one dialect."""
    return Source(schema, literal=literal).standard(schema)


def pruned(schema: Schema) -> Schema:
    """Without the definitions that nothing refers to."""
    root = {key: value for key, value in schema.items() if key != "$defs"}
    return _bundled(root, lambda name: (schema["$defs"][name], references(schema["$defs"][name])))


def _bundled(root: Schema, define: Callable[[str], tuple[Any, Iterable[str]]]) -> Schema:
    definitions: Schema = {}
    waiting = list(references(root))
    while waiting:
        if (name := waiting.pop()) not in definitions:
            definitions[name], needs = define(name)
            waiting += needs
    return {**root, "$defs": definitions} if definitions else root


def subschemas(schema: Any) -> Iterator[Any]:
    """The schemas directly within one that is in the dialect."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _ONE:
            yield value
        elif key in _LISTED:
            yield from value
        elif key in _NAMED:
            yield from value.values()


def references(schema: Any) -> Iterator[str]:
    """The names of the definitions that a schema refers to directly."""
    if isinstance(schema, dict) and "$ref" in schema:
        yield schema["$ref"].removeprefix(DEFS)
    for each in subschemas(schema):
        yield from references(each)


class Source:
    """A document that holds schemas. What they share is rewritten and checked once.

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

    def standard(self, schema: Any) -> Schema:
        root = _checked(self._rewrite(schema))
        root = root if isinstance(root, dict) else {} if root else {"not": {}}
        whole = _bundled(root, self._define)
        _refuse_endless(whole.get("$defs", {}))
        return whole

    def follow(self, value: Any) -> Any:
        """What a chain of references ends at."""
        seen: list[Any] = []
        while isinstance(value, Mapping) and "$ref" in value:
            if (ref := value["$ref"]) in seen:
                raise SchemaError(f"The $ref {ref!r} leads only to itself.")
            seen.append(ref)
            if len(seen) > limits.DEPTH:
                raise SchemaError(f"The $ref {seen[0]!r} leads through over {limits.DEPTH} others.")
            value = self._find(ref)
        return value

    def _define(self, name: str) -> tuple[Any, list[str]]:
        if name not in self._definitions:
            schema = _checked(self._rewrite(self._find(self._refs[name])), self._refs[name])
            self._definitions[name] = schema, list(references(schema))
        return self._definitions[name]

    def _find(self, ref: Any) -> Any:
        if not isinstance(ref, str):
            raise SchemaError(f"A $ref must be a string, not {ref!r:.60}.")
        address, _, fragment = ref.partition("#")
        value = self._marked(("$id", "id"), address, self._document) if address else self._document
        if value is None:
            raise SchemaError(
                f"The $ref {ref!r} is outside this document, and is never fetched. Bundle it in."
            )
        if fragment and not fragment.startswith("/"):
            value = self._marked(("$anchor", "$dynamicAnchor", "$id", "id"), fragment, value)
        for step in unquote(fragment).split("/")[1:]:
            members = {str(i): v for i, v in enumerate(value)} if isinstance(value, list) else value
            step = step.replace("~1", "/").replace("~0", "~")
            value = members.get(step) if isinstance(members, Mapping) else None
        if value is None:
            raise SchemaError(f"The $ref {ref!r} points at nothing.")
        return value

    def _marked(self, keys: tuple[str, ...], mark: str, within: Any) -> Any:
        waiting = [within]
        while waiting:
            value = waiting.pop()
            if isinstance(value, Mapping):
                if any(str(value.get(key, "")).strip("#") == mark for key in keys if key in value):
                    return value
                waiting += value.values()
            elif isinstance(value, list):
                waiting += value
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
        for key, value in _modern(given).items():
            if key in _REFS:
                schema["$ref"] = DEFS + self._name(value)
            elif key in _ONE:
                schema[key] = self._rewrite(value)
            elif key in _LISTED and isinstance(value, list):
                schema[key] = [self._rewrite(each) for each in value]
            elif key in _NAMED and isinstance(value, Mapping):
                spell = _pattern if key == "patternProperties" else str
                schema[key] = {spell(name): self._rewrite(each) for name, each in value.items()}
            elif key not in _DROPPED:
                schema[key] = _pattern(value) if key == "pattern" else value
        if self._without and isinstance(given.get("properties"), Mapping):
            self._leave_out(schema, given["properties"])
        nullable = [schema.pop(key, None) for key in ("nullable", "x-nullable")]
        if self._literal:
            return schema
        _move_enum_to_items(schema)
        if "discriminator" in schema and "oneOf" in schema and "anyOf" not in schema:
            # A field picks the option, so the options are free to overlap.
            schema["anyOf"] = schema.pop("oneOf")
        return _or_null(schema) if True in nullable else schema

    def _leave_out(self, schema: Schema, given: Mapping[str, Any]) -> None:
        for name, part in given.items():
            sides = (part, self.follow(part))
            if any(isinstance(s, Mapping) and s.get(self._without) is True for s in sides):
                del schema["properties"][name]
                if isinstance(schema.get("required"), list):
                    schema["required"] = [each for each in schema["required"] if each != name]


def _modern(given: Mapping[str, Any]) -> Schema:
    """One level of a schema, without the keywords of older drafts and looser writers."""
    schema = {k: v for k, v in given.items() if v is not None or k in ("const", "default")}
    if "type" in schema and (kind := _type(schema.pop("type"))):
        schema = {"type": kind, **schema}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if schema.get("prefixItems") == []:
        del schema["prefixItems"]
    if isinstance(schema.get("dependencies"), Mapping):
        for name, needs in schema.pop("dependencies").items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            schema[key] = {**schema.get(key, {}), name: needs}
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    required = schema.pop("required") if isinstance(schema.get("required"), list | bool) else None
    names = list(required) if isinstance(required, list) else []
    if isinstance(parts := schema.get("properties"), Mapping):
        names += [n for n, p in parts.items() if isinstance(p, dict) and p.get("required") is True]
    if names or required == []:
        schema["required"] = [name for i, name in enumerate(names) if name not in names[:i]]
    return schema


def _type(given: Any) -> str | list[str] | None:
    kinds = []
    for each in given if isinstance(given, list) else [given]:
        word = str(each).strip().lower()
        if word in ("any", ""):
            return None
        if word not in _TYPE_OF:
            raise SchemaError(f"{each!r:.60} is not a type. Use one of {', '.join(TYPES)}.")
        kinds.append(_TYPE_OF[word])
    return list(dict.fromkeys(kinds)) if isinstance(given, list) else kinds[0]


def _pattern(given: Any) -> Any:
    try:
        return for_python(given) if isinstance(given, str) else given
    except re.error as error:
        raise SchemaError(f"The pattern {given!r:.80} cannot be read: {error.msg}.") from None


def _move_enum_to_items(schema: Schema) -> None:
    """BFCL, and many an API, list on an array the values that its items may have."""
    choices, items = schema.get("enum"), schema.get("items", {})
    of_an_array = schema.get("type") == "array" and isinstance(items, dict)
    if of_an_array and isinstance(choices, list) and list not in map(type, choices):
        schema["items"] = {"enum": schema.pop("enum"), **items}


def _or_null(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        notes: Schema = {
            key: schema.pop(key) for key in ("description", "default") if key in schema
        }
        return {"anyOf": [schema, {"type": "null"}], **notes}
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema:
            listed = schema[key] if isinstance(schema[key], list) else [schema[key]]
            schema[key] = listed if null in listed else [*listed, null]
    return schema


def _checked(schema: Any, place: str = "#") -> Any:
    """The metaschema is slow, so it sees one keyword at a time, and each only once."""
    if not isinstance(schema, dict | bool):
        raise SchemaError(f"The schema at {place} must be an object, not {schema!r:.60}.")
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _ONE:
            _checked(value, f"{place}/{key}")
        elif key in _LISTED and isinstance(value, list) and value:
            for index, each in enumerate(value):
                _checked(each, f"{place}/{key}/{index}")
        elif key in _NAMED and isinstance(value, dict):
            for name, each in value.items():
                _checked(each, f"{place}/{key}/{name}")
        elif key in ("$ref", "description", "title") and isinstance(value, str):
            continue
        elif fault := _fault(json.dumps({key: value}, default=repr)):
            raise SchemaError(f"The schema is not valid at {place}/{key}: {fault:.200}.")
    return schema


@lru_cache(maxsize=4096)
def _fault(keyword: str) -> str | None:
    error = best_match(_METASCHEMA.iter_errors(json.loads(keyword)))
    return error.message if error else None


def _refuse_endless(definitions: Schema) -> None:
    """A definition that needs itself for the very same value would be checked for ever, and one
    that needs another twice, which needs another twice, nearly so."""

    def in_place(schema: Any, depth: int) -> Iterator[tuple[str, int]]:
        if isinstance(schema, dict):
            if "$ref" in schema:
                yield schema["$ref"].removeprefix(DEFS), depth
            inner = [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
            inner += [schema.get(key) for key in ("not", "if", "then", "else")]
            for each in (*inner, *schema.get("dependentSchemas", {}).values()):
                yield from in_place(each, depth + 1)

    needs = {name: list(in_place(schema, 1)) for name, schema in definitions.items()}
    graph = {name: [other for other, _ in found] for name, found in needs.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise SchemaError(f"A $ref leads back to itself for the same value: {circle}.") from None
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for name in order:
        depths[name] = max((depths[other] + depth for other, depth in needs[name]), default=0)
        sizes[name] = 1 + sum(sizes[other] for other in graph[name])
        if depths[name] > limits.DEPTH:
            raise SchemaError(f"The $refs in {name} are nested more than {limits.DEPTH} deep.")
        if sizes[name] > limits.REFERENCES:
            raise SchemaError(
                f"{name} follows more than {limits.REFERENCES:,} $refs to check one value."
            )
