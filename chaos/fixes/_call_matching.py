"""Functions that several guards use to compare calls and to match tools by name."""

import re
from collections.abc import Container, Generator, Iterable, Mapping
from typing import Any

from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.guard import GuardContext, GuardedCall, PastCall
from chaos.core.names import words
from chaos.core.values import plain
from chaos.scoring.findings.evidence import idempotency_key

Steps = Generator[Any, Any, Any]

IN_DOUBT = (408, 500, 502, 504)
"""The statuses after which a write may or may not have taken effect."""
MISSING, UNKNOWN = "(not found)", object()

_VERBS = {"get", "list", "read", "find", "fetch", "show", "describe", "create", "update", "set"}
_FILLER = {"add", "write", "edit", "delete", "run", "id", "by", "to", "of", "on", "all"}
_IRREGULAR = {"sent": "send", "people": "person"}
_NOT_CONTENT = ("version", "etag", "revision")
_ATTEMPT_WORDS = {"attempt", "try", "retry", "again", "new", "fresh", "first", "second", "third"}
# Random letters seldom pass: they are hexadecimal, lack a vowel, or run consonants together.
_REAL_WORD = re.compile(r"(?![a-f]+$)(?=.*[aeiouy])(?!.*[^aeiouy]{4})[a-z]{3,14}")


def key_parameter(names: Iterable[str]) -> str | None:
    return next((name for name in names if "idempotency" in words(name)), None)


def key_text(key: Any) -> str:
    """Return an idempotency key of any type as text, which is empty if there is no key."""
    return str(plain(key) or "")


def key_in(args: Mapping[str, Any]) -> str:
    return key_text(idempotency_key(args))


def payload(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments without those that identify an attempt, such as idempotency keys."""
    per_attempt = (key_parameter(args), "request_id")
    return {name: value for name, value in args.items() if name not in per_attempt}


def call_key(call: GuardedCall | PastCall) -> str:
    """Return a key that is equal for equivalent calls. A null argument counts as omitted."""
    return canonical([call.tool, {k: v for k, v in payload(call.args).items() if v is not None}])


def nouns(name: str) -> set[str]:
    """Return the singular nouns in a tool's or a parameter's name."""
    return {_IRREGULAR.get(word, word).removesuffix("s") for word in words(name)} - _VERBS - _FILLER


def try_read(work: GuardContext, tool: str, args: Mapping[str, Any]) -> Steps:
    """Return a read's reply, `MISSING` on 404 or 410, or `UNKNOWN` on any other error."""
    try:
        return (yield work.send(tool, args))
    except ToolError as error:
        return MISSING if error.status in (404, 410) else UNKNOWN


def keyed_apart(call: GuardedCall, earlier_key: str) -> bool:
    """Return whether the call's key and an earlier one name two things, and not two attempts.

    They do if they differ in words, as "rent-january" and "rent-february" do, or in ids that the
    agent was given. Keys that differ only in random text or a counter say nothing.
    """
    key = key_in(call.args)
    if not (key and earlier_key):
        return False
    one, other = (set(re.findall(r"[^\W_]+", each)) for each in (key, earlier_key))
    sides = one - other, other - one
    if not _ATTEMPT_WORDS.isdisjoint(part.lower() for side in sides for part in side):
        return False
    if all(side and all(map(_is_word, side)) for side in sides):
        return True
    given = canonical([call.task, *(each.reply for each in call.history if not each.writes)])
    known = set(re.findall(r"[\w-]+", given))
    return _names_one_of(known, key, sides[0]) and _names_one_of(known, earlier_key, sides[1])


def _is_word(part: str) -> bool:
    return part[1:].islower() and bool(_REAL_WORD.fullmatch(part.lower()))


def _names_one_of(ids: Iterable[str], key: str, own_parts: set[str]) -> bool:
    """Return whether the key holds one of the ids, in the part that the other key lacks."""
    return any(
        len(each) > 2 and each in key and not own_parts.isdisjoint(re.split(r"[-_]", each))
        for each in ids
    )


def written_fields(args: Mapping[str, Any], without: Container[str]) -> dict[str, Any]:
    """Return the fields that a write sets, flattening nested dicts such as `changes`."""
    given = plain({k: v for k, v in payload(args).items() if k not in without})
    nested = (value for value in given.values() if isinstance(value, dict))
    top = {name: value for name, value in given.items() if not isinstance(value, dict)}
    fields = top | {name: value for each in nested for name, value in each.items()}
    return {k: v for k, v in fields.items() if v is not None and k not in _NOT_CONTENT}


def items_in(reply: Any) -> list[Any]:
    """Return the items of a list or a page."""
    values = reply.values() if isinstance(reply, dict) and "id" not in reply else [reply]
    return [item for value in values if isinstance(value, list) for item in value]


def records_in(reply: Any) -> list[dict[Any, Any]]:
    """Return a reply and its items as JSON data, if they are records."""
    data = plain(reply)
    return [each for each in (data, *items_in(data)) if isinstance(each, dict)]


def has_matching_record(reply: Any, fields: Mapping[str, Any]) -> bool:
    """Return whether a record in the reply has some of these fields, and differs in none."""
    matches = (
        [same_text(each[k], fields[k]) for k in fields if k in each] for each in records_in(reply)
    )
    return any(match and all(match) for match in matches)


def same_text(stored: Any, sent: Any) -> bool:
    """Compare values as text, as a server may trim them or change their case or type."""
    return str(stored).casefold().split() == str(sent).casefold().split()
