"""What several guards work out from a call and from the tools' declarations."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.guard import GuardContext, GuardedCall, PastCall
from chaos.core.values import canonical
from chaos.scoring.findings.evidence import words

Steps = Generator[Any, Any, Any]

IN_DOUBT = (408, 500, 502, 504)
"""After these, a write may or may not have landed."""
MISSING, UNKNOWN = "(not found)", object()

_VERBS = {"get", "list", "read", "find", "fetch", "show", "describe", "create", "update", "set"}
_FILLER = {"add", "write", "edit", "delete", "run", "id", "by", "to", "of", "on", "all"}
_IRREGULAR = {"sent": "send", "people": "person"}


def key_parameter(names: Iterable[str]) -> str | None:
    return next((name for name in names if "idempotency" in words(name)), None)


def content(args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that say what is asked for, and not which attempt this is."""
    passing = (key_parameter(args), "request_id")
    return {name: value for name, value in args.items() if name not in passing}


def identity(call: GuardedCall | PastCall) -> str:
    """Equal for calls that ask for the same thing. Frameworks send null for what was left out."""
    return canonical([call.tool, {k: v for k, v in content(call.args).items() if v is not None}])


def nouns(name: str) -> set[str]:
    """What a tool or a parameter is about, as far as its name says."""
    return {_IRREGULAR.get(word, word).removesuffix("s") for word in words(name)} - _VERBS - _FILLER


def look(work: GuardContext, tool: str, args: Mapping[str, Any]) -> Steps:
    """A read's reply; `MISSING` if there is no such thing; `UNKNOWN` if the read failed."""
    try:
        return (yield work.send(tool, args))
    except ToolError as error:
        return MISSING if error.status in (404, 410) else UNKNOWN
