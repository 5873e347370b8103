"""Stores each large value once, however often it occurs in a JSON document.

A repeated value moves to a table, and `{"$shared": N}` stands for entry N. An object of the user's
that looks like such a reference gets one more `$` in front of its key.
"""

import hashlib
import json
import re
from typing import Any

from chaos.core import input_limits

_REFERENCE = "$shared"
_LOOKALIKE = re.compile(r"\$+shared")
_SMALLEST = 256  # In characters of JSON. Smaller values are left in place, where they can be read.
_SMALLEST_DOCUMENT = 16_000  # A smaller one has too little to gain.
_BYTES_PER_VALUE = 64  # About what a parsed value takes in memory.
_MOST_EXPANSION = 8  # Times the largest file that can be read.


def deduplicate(data: Any) -> tuple[Any, list[Any]]:
    """Return the data with references in it, and the table that they point into."""
    whole = json.dumps(data)
    if len(whole) < _SMALLEST_DOCUMENT and _REFERENCE not in whole:
        return data, []
    table: list[Any] = []
    first_seen: dict[bytes, tuple[Any, Any]] = {}
    numbers: dict[bytes, int] = {}

    def visit(parent: Any, key: Any) -> None:
        value = parent[key]
        if not value or not isinstance(value, str | dict | list):
            return
        if isinstance(value, str) and len(value) < _SMALLEST:
            return
        text = whole if value is data else json.dumps(value)
        if len(text) >= _SMALLEST:
            digest = hashlib.sha256(text.encode()).digest()
            if digest in first_seen:
                if digest not in numbers:
                    holder, place = first_seen[digest]
                    numbers[digest] = len(table)
                    table.append(holder[place])
                    holder[place] = {_REFERENCE: numbers[digest]}
                parent[key] = {_REFERENCE: numbers[digest]}
                return
            first_seen[digest] = parent, key
        elif _REFERENCE not in text:
            return
        if not isinstance(value, str):
            copy = parent[key] = _escaped(value) if isinstance(value, dict) else [*value]
            for inner in [*copy] if isinstance(copy, dict) else range(len(copy)):
                visit(copy, inner)

    root = [data]
    visit(root, 0)
    return root[0], table


def expand(data: Any, table: Any) -> Any:
    """Undo `deduplicate`. Equal values become one object.

    Raises:
        ValueError: A reference points nowhere, or the result would be too deep or too large.
    """
    if not isinstance(table, list):
        raise ValueError(f"shared cannot be {table!r:.60}.")
    entries: dict[int, tuple[Any, int, int]] = {}

    def visit(value: Any, depth: int) -> tuple[Any, int, int]:
        """Return the expanded value, its size, and how many levels it nests."""
        if not isinstance(value, dict | list):
            return value, _BYTES_PER_VALUE + (len(value) if isinstance(value, str) else 0), 0
        if depth > 2 * input_limits.DEPTH:  # A cycle. A reference counts as a level here.
            raise _too_deep()
        if _looks_like_reference(value) and _REFERENCE in value:
            number = value[_REFERENCE]  # type: ignore[call-overload]
            if type(number) is not int or not 0 <= number < len(table):
                raise ValueError(f"There is no shared value {number!r:.60}. Was the file edited?")
            if number not in entries:
                entries[number] = visit(table[number], depth + 1)
            return entries[number]
        items, size, height = [], _BYTES_PER_VALUE, 0
        for item in value.values() if isinstance(value, dict) else value:
            expanded, item_size, item_height = visit(item, depth + 1)
            items.append(expanded)
            size, height = size + item_size, max(height, item_height)
        if not isinstance(value, dict):
            return items, size, height + 1
        keys = [key[1:] for key in value] if _looks_like_reference(value) else value
        return dict(zip(keys, items, strict=True)), size, height + 1

    expanded, size, height = visit(data, 0)
    if height > input_limits.DEPTH:
        raise _too_deep()
    if size > (most := _MOST_EXPANSION * input_limits.FILE_BYTES):
        raise ValueError(f"The shared values stand for more than {input_limits.in_words(most)}.")
    return expanded


def _looks_like_reference(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and bool(_LOOKALIKE.fullmatch(*value))


def _escaped(value: dict[str, Any]) -> dict[str, Any]:
    prefix = "$" * _looks_like_reference(value)
    return {prefix + key: item for key, item in value.items()}


def _too_deep() -> ValueError:
    return ValueError(f"The shared values are nested more than {input_limits.DEPTH} deep.")
