"""Recognising the times and version numbers that a world stamps on its records."""

import re
import time
from datetime import UTC, datetime
from typing import Any

from chaos.core.clock import EPOCH

TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME_NAME = re.compile(r"(^|_)(at|ts|time|timestamp|created|updated|modified)$|[a-z](At|Time)$")
_VERSION_NAME = re.compile(r"(?i:(^|_)(version|revision|rev|etag|generation)s?)$|[a-z]Version$")
_ANY_ERA = (1e9, 5e9)
_WORLD_ERA = (EPOCH.timestamp(), EPOCH.timestamp() + 400 * 24 * 3600)
_DAY = 24 * 3600


def epoch_seconds(name: str, value: Any) -> float | None:
    """Return a field's time in epoch seconds, or None. A time with no zone is taken as UTC."""
    if isinstance(value, str) and re.fullmatch(TIME, value):
        try:
            instant = datetime.fromisoformat(value)
        except ValueError:
            return None
        return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
    if type(value) not in (int, float) or value < _ANY_ERA[0]:
        return None
    # With no name to say so, a number is a time only if one of the clocks could have given it.
    now = time.time()
    eras = [_ANY_ERA] if _TIME_NAME.search(name) else [_WORLD_ERA, (now - _DAY, now + _DAY)]
    units = (unit for unit in (1, 1000) for low, high in eras if low * unit < value < high * unit)
    return next((value / unit for unit in units), None)


def is_stamp(name: str, value: Any) -> bool:
    """Whether a field holds a time or a version."""
    if _VERSION_NAME.search(name) or (type(value) is float and _TIME_NAME.search(name)):
        return True
    return epoch_seconds(name, value) is not None
