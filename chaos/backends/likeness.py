"""Comparing states and replies of two trials, whose random ids and real times differ."""

import re
from typing import Any

from chaos.core.timestamp_detection import TIME, epoch_seconds
from chaos.core.values import plain

_VARIES = re.compile(
    rf"{TIME}|(?i:[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})"
    r"|(?<![A-Za-z0-9])(?=[A-Za-z0-9]*\d)(?=\d*[A-Za-z]|\d{10})[A-Za-z0-9]{8,}"
)
_MASK = "<varies>"


def masked(data: Any, name: str = "") -> Any:
    """Return JSON data with a marker in place of each time, and each id that looks random."""
    if isinstance(data, dict):
        if any(_VARIES.search(str(key)) for key in data):
            return [masked(value) for value in data.values()]
        return {key: masked(value, str(key)) for key, value in data.items()}
    if isinstance(data, list):
        return [masked(item, name) for item in data]
    if isinstance(data, str):
        return _VARIES.sub(_MASK, data)
    return data if epoch_seconds(name, data) is None else _MASK


def alike(one: Any, other: Any) -> bool:
    """Whether two values are equal, but for times and random ids."""
    return bool(masked(plain(one)) == masked(plain(other)))


def varies(value: Any) -> bool:
    """Whether a value holds a time or a random id."""
    return bool(masked(data := plain(value)) != data)
