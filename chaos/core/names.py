"""Splitting the name of a tool, an argument or a variable into words."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words(name: str) -> list[str]:
    """Return a name's words in lower case, whatever its case style. Digits are left out."""
    return [word.lower() for word in _WORD.findall(name)]
