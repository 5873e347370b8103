"""Reads and rewrites query strings and form bodies."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, quote_plus

from chaos.core.equality import same
from chaos.core.values import plain


def parse(text: str) -> dict[str, Any]:
    """A repeated name gets a list of values."""
    fields = parse_qs(text, keep_blank_values=True)
    return {name: values if values[1:] else values[0] for name, values in fields.items()}


def rewrite(text: str, fields: Mapping[str, Any]) -> str:
    """Return a form with these fields. Those that are unchanged keep their bytes and their places.

    Order matters to a server that groups `items[][price]` with the `items[][count]` after it.
    """
    old = parse(text)
    changed = {
        name: [*_pairs(name, plain(value))]
        for name, value in fields.items()
        if name not in old or not same(value, old[name])
    }
    pairs = []
    for pair in filter(None, text.split("&")):
        (name,) = parse(pair)
        if name in changed:
            pairs += changed[name][:1]
            del changed[name][:1]
        elif name in fields:
            pairs.append(pair)
    return "&".join([*pairs, *(pair for rest in changed.values() for pair in rest)])


def _pairs(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _pairs(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _pairs(f"{name}[{place}]" if isinstance(item, dict | list) else name, item)
    else:
        text = "" if value is None else str(value).lower() if type(value) is bool else str(value)
        yield f"{quote_plus(name, safe='[]')}={quote_plus(text, errors='replace')}"
