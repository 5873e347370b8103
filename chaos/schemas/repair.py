"""Normalizes a schema that may be malformed, by leaving out what cannot be read."""

import re
from collections.abc import Mapping
from typing import Any

from chaos.schemas.keywords import SCHEMA_LIST_KEYWORDS, SCHEMA_MAP_KEYWORDS, Schema, SchemaError
from chaos.schemas.normalization import SchemaSource
from chaos.schemas.older_drafts import upgrade_keywords

_SIZES = [end + unit for end in ("min", "max") for unit in ("Length", "Items", "Properties")]
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_VALUE_TYPES: dict[str, Any] = {
    **dict.fromkeys((*_SIZES, *_BOUNDS), int | float),
    **dict.fromkeys(("description", "format", "pattern", "title"), str),
    **dict.fromkeys(("enum", *SCHEMA_LIST_KEYWORDS), list),
    **dict.fromkeys(SCHEMA_MAP_KEYWORDS, Mapping),
    "required": list | bool,
}


def repair(schema: Any) -> Schema:
    """Return self-contained JSON Schema 2020-12, in which a malformed keyword constrains nothing.

    Unlike `normalize`, this refuses no schema, and keeps patterns as they were written.
    """
    return _RepairingSource(schema).repaired()


class _RepairingSource(SchemaSource):
    def repaired(self) -> Schema:
        root = self._rewrite(self._document)
        definitions: Schema = {}
        while pending := [name for name in self._refs if name not in definitions]:
            definitions |= {name: self._rewrite(self._find(self._refs[name])) for name in pending}
        return {**(root if isinstance(root, dict) else {}), "$defs": definitions}

    def _rewrite(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given is not False
        usable = {key: value for key, value in given.items() if self._is_usable(key, value)}
        if isinstance(usable.get("required"), list):
            usable["required"] = [name for name in usable["required"] if isinstance(name, str)]
        pattern, patterned = usable.pop("pattern", None), usable.pop("patternProperties", {})
        schema = super()._rewrite(usable)
        if pattern is not None:
            schema["pattern"] = pattern
        if patterned:
            schema["patternProperties"] = {
                _searchable(key): self._rewrite(each) for key, each in patterned.items()
            }
        return schema

    def _is_usable(self, key: str, value: Any) -> bool:
        try:
            if key in ("$ref", "$dynamicRef", "$recursiveRef"):
                self._find(value)
            elif key == "type":
                upgrade_keywords({key: value})
        except SchemaError:
            return False
        return key not in _VALUE_TYPES or (isinstance(value, _VALUE_TYPES[key]) and value != [])


def _searchable(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error:
        return ".*"
    return pattern
