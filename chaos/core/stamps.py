"""Recognising the times and version numbers that a world stamps on its records."""

import re
from datetime import UTC, datetime
from typing import Any

TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME_NAME = re.compile(r"(^|_)(at|ts|time|timestamp|created|updated|modified)$|[a-z](At|Time)$")
_VERSION_NAME = re.compile(r"(?i)version|revision|etag|generation|(^|_)rev$")
_EPOCH_SECONDS = (1e9, 5e9)


def epoch_seconds(name: str, value: Any) -> float | None:
    """The instant that a field holds, or None. One with no time zone is taken to be in UTC."""
    if isinstance(value, str) and re.fullmatch(TIME, value):
        try:
            instant = datetime.fromisoformat(value)
        except ValueError:
            return None
        return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
    if type(value) is float or (type(value) is int and _TIME_NAME.search(name)):
        low, high = _EPOCH_SECONDS
        return next((value / unit for unit in (1, 1000) if low * unit < value < high * unit), None)
    return None


def is_stamp(name: str, value: Any) -> bool:
    """Whether a field holds a time or a version."""
    if _VERSION_NAME.search(name) or (type(value) is float and _TIME_NAME.search(name)):
        return True
    return epoch_seconds(name, value) is not None
