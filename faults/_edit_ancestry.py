"""Tells whether a text or a list was built on the copy from before an edit, or from after it."""

import re
from collections import Counter
from typing import Any


def is_built_on_edit(value: Any, old: Any, edited: Any) -> bool:
    """Return whether `value` has all that the edit added, and nothing that it removed."""
    now, before, after = _tokens(value), _tokens(old), _tokens(edited)
    return bool(after - before) and _undone(now, before, after) == 0


def is_built_on_old(value: Any, old: Any, edited: Any) -> bool:
    """Return whether `value` keeps at least half of the old copy, and undoes most of the edit."""
    now, before, after = _tokens(value), _tokens(old), _tokens(edited)
    size = (after - before).total() + (before - after).total()
    return 2 * (now & before).total() >= before.total() and 2 * _undone(now, before, after) > size


def _undone(now: Counter[str], before: Counter[str], after: Counter[str]) -> int:
    """Count the tokens that the edit added and are gone, or that it removed and are back."""
    return ((after - before) - (now - before)).total() + ((before - after) & (now - after)).total()


def _tokens(value: Any) -> Counter[str]:
    """Count a list's items, or a text's words and punctuation marks."""
    if isinstance(value, list):
        return Counter(map(repr, value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return Counter(re.findall(r"\w+|\S", text))
