"""Tells from two calls and their replies whether a repeated write took effect twice.

This is all that there is to go by in a world with no snapshot.
"""

import re
from typing import Any

from chaos.core.names import words
from chaos.core.trajectory import Effect, Step
from chaos.core.values import leaves, plain

_KEY = re.compile(r"idempoten|dedup|^(client_?)?request_?(id|token)$|^client_?token$", re.I)
_DECLINED = re.compile(r"(?<![a-z])(already|duplicate|unchanged)(?![a-z])", re.I)
_OVERWRITES = {"set", "upsert", "replace", "overwrite"}
# With an amount, as in remove_stock(5), these may add up.
_SETTLES = {
    *("update", "delete", "remove", "clear", "cancel", "close", "resolve", "archive", "mark"),
    *("enable", "disable", "activate", "deactivate", "lock", "unlock", "rename", "assign"),
}


def took_effect_twice(first: Step, second: Step) -> bool | None:
    """Return whether a write's repeat had an effect of its own, or None if that cannot be told."""
    if second.reply_error or second.true is False:
        return False
    # A delayed write's reply was made up before it ran.
    one, other = (_new_id(s) if s.effect is Effect.APPLIED else None for s in (first, second))
    if one is not None and other is not None and one != other:
        return True
    same_record = one is not None and plain(first.true) == plain(second.true)
    keyed = bool(keys := _keys(first)) and keys == _keys(second)
    declined = _declines(second) and not _declines(first)
    return False if same_record or keyed or declined or _is_idempotent(second) else None


def _new_id(step: Step) -> Any:
    """Return the id of the record that a write made: `id`, or for `refund`, `refund_id`."""
    reply, tool = plain(step.true), words(step.tool)
    sent = {str(value) for path, value in leaves(plain(step.args)) if _names_an_id(path)}
    for name, value in reply.items() if isinstance(reply, dict) else ():
        is_own = words(name) in (["id"], [*tool[-1:], "id"])
        if is_own and type(value) in (str, int) and str(value) not in sent:
            return value
    return None


def _names_an_id(path: tuple[Any, ...]) -> bool:
    names = [key for key in path if isinstance(key, str)]
    return bool(names) and words(names[-1])[-1:] in (["id"], ["ids"], ["number"])


def _keys(step: Step) -> list[Any]:
    sent = leaves(plain(step.args))
    return [value for path, value in sent if path and value and _KEY.search(str(path[-1]))]


def _declines(step: Step) -> bool:
    """Whether a reply says that there was nothing left to do, in its text or by a flag."""
    said = (path[-1] if path and v is True else v for path, v in leaves(plain(step.true)))
    return any(isinstance(text, str) and _DECLINED.search(text) for text in said)


def _is_idempotent(step: Step) -> bool:
    """Whether a write's HTTP method or its verb says that twice is the same as once."""
    if step.tool.startswith(("PUT ", "DELETE ")):
        return True
    verb = words(re.split(r"[./:]", step.tool)[-1])[:1]
    has_amount = any(
        type(value) in (int, float) and not _names_an_id(path)
        for path, value in leaves(plain(step.args))
    )
    return not (_OVERWRITES if has_amount else _OVERWRITES | _SETTLES).isdisjoint(verb)
