"""Recognising an error that a tool returns as an ordinary reply.

Trials, `audit` and the fuzzer all use this reader.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from chaos.core import validation
from chaos.core.trajectory import Failure
from chaos.core.values import SCALARS, leaves, plain

IsError = str | re.Pattern[str] | Callable[[str], object]
"""A user's own test of a reply's text: a regular expression to search for, or a function."""

_ERROR_TEXT = re.compile(
    r"\s*(Traceback \(most recent call last\)"
    r"|(?i:(\w+ ){0,2}\w*(error|exception)\s*:|error\b(?! *[=a-z])|error \w+ing\b|failed to\b)"
    r"|(?i:an error (has )?occurred|internal server error))"
)
_ERROR_FIELDS = {"error", "iserror", "errormessage", "exception", "traceback"}
_SIGNAL_FIELDS = {*_ERROR_FIELDS, "errors", "ok", "success", "status", "statuscode"}
_ERROR_STATUSES = ("error", "ERROR")
_FAILED_STATUSES = ("fail", "failed", "failure")
_WRAPPERS = {"result", "response", "data"}
_BATCH_FIELDS = {"result", "error", "data", "errors", "extensions"}
_STATUS = re.compile(r"(?:error|status|code|http)\W{0,3}([45]\d\d)\b", re.I)
_TRANSIENT = re.compile(
    r"timed? ?out|unavailable|rate.?limit|too many requests|connection|try again|temporar", re.I
)
_LONGEST_MESSAGE = 2000
_MOST_CACHED_KEYS = 30


class ErrorReader:
    """Decides whether replies are errors, by the built-in rules or else by a user's `is_error`."""

    def __init__(self, is_error: IsError | None = None) -> None:
        self._test: Callable[[str], object] | None = None
        if isinstance(is_error, str | re.Pattern):
            try:
                self._test = re.compile(is_error).search
            except re.error as error:
                raise ValueError(f"{is_error!r} is not a regular expression: {error}.") from None
        elif is_error is not None:
            validation.function("is_error", is_error, "text")
            self._test = is_error

    def read(self, reply: Any, known: Any) -> Failure | None:
        """Return the failure that a reply reports, or None. `known` is as for `holds_error`."""
        if self._test is not None:
            failed = validation.truth("is_error", self._test(_text(reply)))
        else:
            failed = holds_error(reply, known)
        return failure_from_text(_text(reply)[:_LONGEST_MESSAGE]) if failed else None


def failure_from_text(text: str) -> Failure:
    """Convert an error's text to a `Failure`, with the status that it states or suggests."""
    if stated := _STATUS.search(text[:300]):
        return Failure(int(stated[1]), text)
    return Failure(503 if _TRANSIENT.search(text[:300]) else 400, text)


def holds_error(reply: Any, known: Any) -> bool:
    """Whether a reply reads as an error.

    `known` is the data that was sent and stored. An echo of that, such as a job whose stored
    status is "error", is no error.
    """
    if not may_be_error(reply):
        return False
    signals = list(_error_signals(reply))
    if not signals:
        return False
    texts = {
        text
        for path, value in leaves(plain(known))
        for text in (*path, value)
        if isinstance(text, str)
    }
    if isinstance(reply, str) and reply in texts:
        return False
    echoes = tuple(t.strip().lower() for t in texts if re.search("(?i)error|exception|fail", t))
    return any(s not in texts and not s.strip().lower().startswith(echoes) for s in signals)


def may_be_error(reply: Any) -> bool:
    """Whether a reply has a shape that the built-in rules could read as an error. Most have not."""
    if type(reply) is list:
        if len(reply) != 1:
            return _is_batch(reply)
        reply = reply[0]
    if type(reply) is not dict or len(reply) > _MOST_CACHED_KEYS:
        return True
    if (keys := _signal_keys(*reply)) == ("status",) and type(reply["status"]) is str:
        return reply["status"] in (*_ERROR_STATUSES, *_FAILED_STATUSES)  # Most are a record's.
    return bool(keys)


def _is_batch(reply: list[Any]) -> bool:
    """Whether a list holds the answers to a batch of JSON-RPC or GraphQL calls."""
    return all(type(each) is dict and each.keys() <= _BATCH_FIELDS for each in reply)


@lru_cache(maxsize=256)
def _signal_keys(*keys: Any) -> tuple[Any, ...]:
    """Return the keys that may signal an error. Cached, as a tool's replies mostly share theirs."""
    names = _SIGNAL_FIELDS | _WRAPPERS if len(keys) == 1 else _SIGNAL_FIELDS
    return tuple(key for key in keys if type(key) is not str or _field_name(key) in names)


def _text(reply: Any) -> str:
    data = plain(reply)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _error_signals(reply: Any, *, wrapped: bool = False) -> Iterator[str]:
    """Yield the texts, or else the field names, that make a reply look like an error."""
    if type(reply) not in SCALARS and type(reply) not in (dict, list):
        reply = plain(reply)
    if isinstance(reply, str):
        if _ERROR_TEXT.match(reply[:_LONGEST_MESSAGE]):
            yield reply
        elif reply.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _error_signals(json.loads(reply), wrapped=wrapped)
    elif isinstance(reply, list):
        if len(reply) == 1 and not isinstance(reply[0], str):  # A line may come from a log.
            yield from _error_signals(plain(reply[0]), wrapped=True)
        elif _is_batch(reply) and any("result" in each or "data" in each for each in reply):
            yield from (name for each in reply for name in ("error", "errors") if each.get(name))
    elif isinstance(reply, dict):
        fields = {_field_name(key): value for key, value in reply.items() if type(key) is str}
        if len(reply) == 1 and not _WRAPPERS.isdisjoint(fields):
            yield from _error_signals(plain(*reply.values()), wrapped=True)
        elif not _SIGNAL_FIELDS.isdisjoint(fields):
            yield from _field_signals(plain(reply), wrapped)


def _field_signals(reply: dict[str, Any], wrapped: bool) -> Iterator[str]:
    is_record = any(map(_identifies_a_record, reply))
    if wrapped and is_record:  # Such as the one job in a list, which has failed.
        return
    for key, value in reply.items():
        if _is_error_field(_field_name(key), value):
            yield value if isinstance(value, str) else key
    fields = {_field_name(key): value for key, value in reply.items()}
    explained = fields.keys() & {"message", "reason", "detail"}
    if explained and not is_record and fields.get("status") in _FAILED_STATUSES:
        yield fields["status"]


def _is_error_field(name: str, value: Any) -> bool:
    if name in ("ok", "success"):
        return value is False
    if name in ("status", "statuscode"):
        return value in _ERROR_STATUSES or (type(value) is int and 400 <= value < 600)
    if name == "errors":  # A number is a count of something.
        return isinstance(value, list | dict | str) and bool(value)
    return name in _ERROR_FIELDS and bool(value) and type(value) not in (int, float)


def _words(key: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())


@lru_cache(maxsize=4096)
def _identifies_a_record(key: str) -> bool:
    return _words(key)[-1:] in (["id"], ["name"])


@lru_cache(maxsize=4096)
def _field_name(key: str) -> str:
    """Normalise a key, so that isError and is_error are the same name."""
    return "".join(_words(key))
