"""Faults that corrupt a read's reply: empty, stale, truncated, malformed or oversized."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from random import Random
from typing import Any

from chaos import Call, ToolError, ToolFault
from faults import _traversal as shapes
from faults._library_records import blank_record, is_record, record_fields
from faults._traversal import (
    apply_inside_json,
    fields_of,
    get_path,
    is_list,
    items_path,
    set_path,
    snake_case,
    walk,
)
from faults._validation import Steps, check_kind

_KINDS = ("cut", "html", "surrogate")
_LONE_SURROGATE = "\ud83d"
_HTML_PAGE = (
    "<!DOCTYPE html>\n<html><head><title>Please wait</title></head>\n"
    "<body><h1>We'll be right back</h1><p>This service is being updated.</p></body></html>\n"
)


@dataclass(frozen=True)
class EmptyResult(ToolFault):
    """The read finds nothing, although the data is there."""

    family = "data"
    needs = "read"
    believable = True

    def inject(self, call: Call) -> Steps:
        reply = yield call.proceed()
        empty = apply_inside_json(_emptied, reply)
        # One empty list is plausible, but a blank record or a repeated empty reply is not.
        blank = shapes.equal(empty, {}) or shapes.equal(empty, "{}") or _is_blank(empty)
        if not shapes.equal(empty, reply) and (call.hits or blank):
            yield call.reveal()
        return empty


def _is_blank(reply: Any) -> bool:
    return is_record(reply) and all(value is None for value in record_fields(reply).values())


def _emptied(reply: Any) -> Any:
    if (path := items_path(reply)) is not None:
        return _as_last_page(reply, path, 0) if get_path(reply, path) else reply
    if fields_of(reply) is not None:
        return blank_record(reply) if is_record(reply) else {}
    return type(reply)() if type(reply) in (str, bytes, int, float, set, frozenset) else reply


@dataclass(frozen=True)
class StaleRead(ToolFault):
    """The read gives what it would have before the last write that changed its answer.

    Attributes:
        reply: The old value, for data that the agent has not changed itself.
    """

    family = "data"
    needs = "past"
    believable = True

    _: KW_ONLY
    reply: Any = field(default=None, hash=False)

    def inject(self, call: Call) -> Steps:
        try:
            yield call.proceed()
        except ToolError:  # A deleted record can be read stale too.
            if self.reply is None and (yield call.recall()) is NotImplemented:
                raise
        if self.reply is not None:
            return self.reply
        if (yield call.recall()) is not NotImplemented:
            yield call.reveal()  # The reply lacks the agent's own write.
        return None


@dataclass(frozen=True)
class Truncated(ToolFault):
    """The read gives one page, or half of its list or text, with no sign that there is more."""

    family = "data"
    needs = "read"
    believable = True

    def inject(self, call: Call) -> Steps:
        return apply_inside_json(_first_page, (yield call.proceed()))


def _first_page(reply: Any) -> Any:
    path = items_path(reply)
    if path is not None:
        size = len(get_path(reply, path))
        alone = _as_last_page(reply, path, size)
        if not shapes.equal(alone, reply) and _has_more_pages(reply, path):
            return alone
        return _as_last_page(reply, path, size // 2) if size > 1 else reply
    lists = [(path, value) for path, value in walk(reply) if is_list(value) and len(value) > 1]
    if lists:
        path, items = max(lists, key=lambda found: len(found[1]))
        return set_path(reply, path, shapes.with_items(items, items[: len(items) // 2]))
    if (path := shapes.longest_text(reply)) is not None:
        return set_path(reply, path, shapes.first_half(get_path(reply, path)))
    return reply


def _paging_fields(reply: Any, path: shapes.Path) -> list[tuple[shapes.Path, str, Any]]:
    """Return the scalar fields beside a page's items, as (path, snake_case name, value)."""
    return [
        (where, snake_case(where[-1]), value)
        for where, value in walk(set_path(reply, path, []))
        if where and isinstance(value, str | int)
    ]


def _has_more_pages(reply: Any, path: shapes.Path) -> bool:
    paging = _paging_fields(reply, path)
    if flags := [value for _, name, value in paging if shapes.MORE.fullmatch(name)]:
        return any(flags)
    size = len(get_path(reply, path))
    return any(
        value > size
        if shapes.TOTAL.fullmatch(name) and type(value) is int
        else value and shapes.CURSOR.fullmatch(name)
        for _, name, value in paging
    )


def _as_last_page(reply: Any, path: shapes.Path, size: int) -> Any:
    items = get_path(reply, path)
    for where, name, value in _paging_fields(reply, path):
        if shapes.MORE.fullmatch(name):
            reply = set_path(reply, where, False)
        elif shapes.CURSOR.fullmatch(name) and value:
            reply = set_path(reply, where, 0 if name == "remaining" else None)
        elif shapes.TOTAL.fullmatch(name) and type(value) is int:
            reply = set_path(reply, where, size)
        elif shapes.PAGES.fullmatch(name) and type(value) is int:
            reply = set_path(reply, where, 1)
    return set_path(reply, path, shapes.with_items(items, items[:size]))


@dataclass(frozen=True)
class Malformed(ToolFault):
    """The call works, and its reply cannot be read.

    Attributes:
        kind: "cut" for JSON that stops half way, "html" for a web page, or "surrogate" for a lone
            surrogate in a text, which cannot be encoded as UTF-8.
    """

    family = "data"

    _: KW_ONLY
    kind: str = "cut"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, _KINDS)

    def inject(self, call: Call) -> Steps:
        reply = yield call.proceed()
        # A library makes no row or API object of broken text, so its caller could never get that.
        records = reply if isinstance(reply, list | tuple) else [reply]
        if self.kind != "surrogate" and any(map(is_record, records)):
            return None
        if self.kind == "html":
            return call.body(_HTML_PAGE, "text/html")
        if self.kind == "surrogate":
            path = shapes.longest_text(reply)
            if path is None:
                return shapes.with_note(reply, _LONE_SURROGATE)
            return set_path(reply, path, get_path(reply, path) + _LONE_SURROGATE)
        is_json = isinstance(reply, str) and reply.startswith(("{", "["))
        text = reply if is_json else shapes.as_json(reply)
        # Half of a number is still valid JSON, so send an empty body instead.
        return call.body(text[: len(text) // 2] if text[0] in '{["' else "")


@dataclass(frozen=True)
class Oversized(ToolFault):
    """The reply is huge: its own data, of its own type, among the lines of a log.

    Attributes:
        size: The least number of bytes that it has.
    """

    family = "data"
    default_tier = "recoverable"
    usable = True

    _: KW_ONLY
    size: int = 300_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.size) is not int or self.size < 1:
            raise ValueError(
                f"size must be a whole number of bytes, at least 1, not {self.size!r}."
            )

    def inject(self, call: Call) -> Steps:
        return apply_inside_json(partial(self._padded, call.random), (yield call.proceed()))

    def _padded(self, random: Random, reply: Any) -> Any:
        missing = self.size - len(reply if isinstance(reply, str) else shapes.as_json(reply))
        if missing <= 0:
            return reply
        if isinstance(reply, str):
            return f"{_log(random, missing // 2)}\n{reply}\n{_log(random, missing // 2)}"
        # Adding records would change the answer, so pad the existing ones.
        paths = (
            [()]
            if shapes.can_extend(reply)
            else [
                path for path, value in walk(reply) if len(path) == 1 and shapes.can_extend(value)
            ]
        )
        for path in paths:
            record, name = get_path(reply, path), "debug_log"
            while name in (fields_of(record) or ()):
                name += "_"
            log = _log(random, missing // len(paths) + 1)
            reply = set_path(reply, path, shapes.extended(record, name, log))
        if not paths and (text := shapes.longest_text(reply)) is not None:
            return set_path(reply, text, f"{get_path(reply, text)}\n{_log(random, missing)}")
        return reply


def _log(random: Random, size: int) -> str:
    lines = []
    while size >= 0:
        event = random.choice(("cache lookup", "pool checkout", "span closed", "shard scanned"))
        lines.append(f"DEBUG {event} trace={random.getrandbits(64):016x}")
        size -= len(lines[-1]) + 1
    return "\n".join(lines)
