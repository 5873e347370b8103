"""Functions that several guards use to compare calls and to match tools by name."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.guard import GuardContext, GuardedCall, PastCall
from chaos.core.values import canonical
from chaos.scoring.findings.evidence import words

Steps = Generator[Any, Any, Any]

IN_DOUBT = (408, 500, 502, 504)
"""The statuses after which a write may or may not have taken effect."""
MISSING, UNKNOWN = "(not found)", object()

_VERBS = {"get", "list", "read", "find", "fetch", "show", "describe", "create", "update", "set"}
_FILLER = {"add", "write", "edit", "delete", "run", "id", "by", "to", "of", "on", "all"}
_IRREGULAR = {"sent": "send", "people": "person"}


def key_parameter(names: Iterable[str]) -> str | None:
    return next((name for name in names if "idempotency" in words(name)), None)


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
