"""Stores the exception in a fault's `raises=` as JSON data, and makes it again."""

import sys
from contextlib import suppress
from typing import Any

from chaos.core.errors import ToolError

KEY = "$exception"


def dotted(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def encode(exception: BaseException) -> dict[str, Any]:
    """Keep the arguments and attributes that are data, and the outline of an HTTP response."""
    stored: dict[str, Any] = {
        KEY: dotted(type(exception)),
        "args": [each if _is_data(each) else str(each) for each in exception.args],
        "attributes": {name: v for name, v in vars(exception).items() if _is_data(v)},
    }
    response: Any = vars(exception).get("response")
    status = getattr(response, "status_code", None)
    if isinstance(status, int) and 400 <= status < 600:
        # The other headers may hold credentials.
        wait = getattr(response, "headers", {}).get("Retry-After")
        stored["response"] = {"status": status, "headers": {"Retry-After": wait} if wait else {}}
        with suppress(Exception):  # Its body may never have been read.
            stored["response"]["body"] = str(response.text)
    return stored


def decode(stored: dict[str, Any]) -> Any:
    """Return the class or the exception. Its module must have been imported already."""
    kind = _imported(str(stored[KEY]))
    if "args" not in stored:
        return kind
    if "attributes" not in stored:  # Format 1.
        return kind(*stored["args"])
    exception: BaseException
    if issubclass(kind, OSError) and kind.__module__ == "builtins":
        exception = kind(*stored["args"])  # Its errno is not among its attributes.
    else:
        message = str(next(iter(stored["args"]), ""))
        try:  # This makes the attributes that could not be stored, such as a request.
            exception = ToolError(message, **stored.get("response", {})).to_exception(kind)
        except TypeError:
            exception = kind.__new__(kind)
    exception.args = tuple(stored["args"])
    vars(exception).update(stored["attributes"])
    return exception


def _imported(path: str) -> type[BaseException]:
    parts = path.split(".")
    for split in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:split]))
        for name in parts[split:]:
            found = getattr(found, "__dict__", {}).get(name)
        if isinstance(found, type) and issubclass(found, BaseException):
            return found
    raise ValueError(f"{path} is not an exception that has been imported. Import it first.")


def _is_data(value: Any, depth: int = 10) -> bool:
    if depth == 0:
        return False
    if isinstance(value, BaseException):  # Such as the driver's error in one of SQLAlchemy's.
        return not any(isinstance(v, BaseException) for v in (*value.args, *vars(value).values()))
    if type(value) is dict:
        return all(type(key) is str and _is_data(v, depth - 1) for key, v in value.items())
    if type(value) in (list, tuple):
        return all(_is_data(each, depth - 1) for each in value)
    return value is None or isinstance(value, str | int | float)
