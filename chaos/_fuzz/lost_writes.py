"""The `write_changes_nothing` check.

A correct write often changes nothing: it keeps the highest, clamps, normalises, or finds its value
already there. So a finding needs more: a reply that the state contradicts, or a write that no
value moves.
"""

import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.call_sequence import FuzzSession, is_idempotency_key
from chaos._fuzz.fuzz_state import FuzzCall, NoOp
from chaos._fuzz.heuristics import stems, words
from chaos.core.tool import Tool
from chaos.core.values import leaves

CHECK = "write_changes_nothing"

_CREATES = stems("add create append insert save store")
_SETS = _CREATES | stems("set update rename edit change write put")
_CONDITIONAL = stems(
    "if default absent missing ensure once max maximum min minimum high highest low lowest best "
    "longest shortest latest earliest try claim"
)
_OUTWARD = stems("send notify email publish emit page alert print ping trigger call broadcast")
_FEWEST_VALUES = 3
_MOST_KEPT = 200


def check_no_op(
    session: FuzzSession, call: FuzzCall, sent: Mapping[str, Any], outcome: CallOutcome
) -> str:
    """Describe what shows that a write which changed nothing was lost, or return ""."""
    tool, state = session.target.tools[call.tool], session.state
    if _is_excused(session, call, sent, outcome):
        return ""
    values = list(heuristics.significant_values(sent))
    new = [(name, value) for name, value in values if not heuristics.is_in(state, value)]
    if new and heuristics.is_removal(tool.name):  # What is not there is already removed.
        return ""
    if not new and heuristics.is_empty_request(sent, tool.parameters.defaults):
        return ""
    if not _state_has_place_for(session, tool):
        session.fuzz_state.unobservable.add(tool.name)
        return ""
    if len(kept := session.fuzz_state.no_ops[tool.name]) < _MOST_KEPT:
        kept.append(NoOp(session.as_sent(), outcome.data, state, new))
    if not new:
        return ""
    if not stems(tool.name) & (_OUTWARD | _CONDITIONAL):
        if claim := next(_false_claims(sent, outcome.data, state), ""):
            return f"{outcome}, but nothing changed, and that {claim} is nowhere in the state"
        if stems(tool.name) & _CREATES and all(_is_new_text(value, state) for _, value in values):
            return f"{outcome}, but nothing changed, and its {new[0][0]} is nowhere in the state"
    session.doubt(CHECK, f"{outcome} and changed nothing, as a clamp or a maximum rightly would")
    return ""


def never_effective(tool: Tool, no_ops: Sequence[NoOp]) -> str:
    """Describe why a write that never changed anything should have, or return ""."""
    if stems(tool.name) & (_OUTWARD | _CONDITIONAL):
        return ""
    for name in tool.schema.get("properties") or ():
        if _ignores(tool, name, no_ops):
            return f"whatever its {name} was"
    for each in no_ops:
        if kept := _undeleted(tool.name, each):
            return f"and its {kept} was still in the state"
    return next((f"and {field} stayed unset" for field in _unset_flags(tool.name, no_ops)), "")


def _state_has_place_for(session: FuzzSession, tool: Tool) -> bool:
    """Whether the write's effect should show in the state. A `snapshot=` may cover only a part."""
    target = session.target
    if not target.world_class._chaos_external or sum(map(target.writes, target.tools)) == 1:
        return True
    subjects = stems([tool.name, *(tool.schema.get("properties") or ())]) - _SETS - {"id"}
    return any(subjects & stems(each) for each in heuristics.atoms(session.state))


def _is_excused(
    session: FuzzSession, call: FuzzCall, sent: Mapping[str, Any], outcome: CallOutcome
) -> bool:
    declared = session.target.tools[call.tool].signature.return_annotation
    keys = ((call.tool, str(value)) for name, value in sent.items() if is_idempotency_key(name))
    return (
        heuristics.says_nothing_was_done(outcome.data, type(None) in typing.get_args(declared))
        or any(each.tool == call.tool and each.sent == call.sent for each in session.calls[:-1])
        or not session.used_keys.isdisjoint(keys)
        or heuristics.names_one_thing_twice(sent, session.state)
        or any(value is True and stems(name) & {"dry", "preview"} for name, value in sent.items())
    )


def _fields(data: Any) -> Iterator[tuple[str, Any]]:
    """Yield each scalar with the name of the nearest field above it."""
    for path, value in leaves(data):
        yield next((key for key in reversed(path) if isinstance(key, str)), ""), value


def _false_claims(sent: Mapping[str, Any], reply: Any, state: Any) -> Iterator[str]:
    """Yield the reply's fields that give a new id, or a record's new value, which is not stored."""
    stored, asked = list(_fields(state)), list(heuristics.atoms(sent))
    fields = list(_fields(reply)) if isinstance(reply, dict) else []
    # Such as {"score": 3, "best": 10}, which also says what stands.
    corrected = any(
        type(value) in (int, float) and value not in asked and heuristics.is_in(state, value)
        for _, value in fields
    )
    for name, value in heuristics.significant_values(dict(fields)):
        if heuristics.is_in(state, value):
            continue
        if value not in asked:
            if name == "id":
                yield name
        elif any(key == name for key, _ in stored) and (
            _is_new_text(value, state) or (type(value) is int and not corrected)
        ):
            yield name


def _is_new_text(value: Any, state: Any) -> bool:
    """Whether it is text that trimming, folding or cutting cannot turn into what is stored."""
    start = re.match("[A-Za-z]{3}", value) if isinstance(value, str) else None
    return start is not None and not heuristics.is_in(state, start[0])


def _ignores(tool: Tool, name: str, no_ops: Sequence[NoOp]) -> bool:
    """Whether the argument had enough different values that one of them had to be stored."""
    sets = bool(stems(tool.name) & _SETS)
    if not sets and name not in tool.schema.get("required", ()):
        return False
    texts, flags, above, below = set(), set(), False, False
    for each in no_ops:
        stored = list(_fields(each.state))
        if type(flag := each.calls[-1].sent.get(name)) is bool and name in dict(stored):
            flags.add(flag)
        # A reply made of stored values tells the caller what stands instead.
        shown = [value for _, value in leaves(each.reply) if value and value is not True]
        if not sets and shown and all(heuristics.is_in(each.state, value) for value in shown):
            continue
        numbers = [(key, value) for key, value in stored if type(value) in (int, float)]
        related = [value for key, value in numbers if stems(key) & stems(f"{name} {tool.name}")]
        rivals = related or [value for _, value in numbers]
        for value in (value for argument, value in each.new if argument == name):
            if isinstance(value, str):
                texts.add(value)
            elif type(value) in (int, float):
                above |= all(value > rival for rival in rivals)
                below |= all(value < rival for rival in rivals if rival)
    return len(texts) >= _FEWEST_VALUES or len(flags) > 1 or (above and below)


def _undeleted(tool: str, no_op: NoOp) -> str:
    """Return the argument that names the very thing to delete, if the state still holds it."""
    verbs, values = {"delete", "remove"}, list(heuristics.significant_values(no_op.calls[-1].sent))
    if len(values) != 1 or not stems(tool) & verbs:
        return ""
    (name, value), subject = values[0], stems(tool) - verbs
    for path, held in leaves(no_op.state):
        place = stems(" ".join(key for key in path[:1] if isinstance(key, str)))
        is_key = str(value) in path[1:2] or (held == value and path[-1:] in (("id",), (name,)))
        if is_key and subject <= place and not place & {"deleted", "removed", "trash"}:
            return name
    return ""


def _unset_flags(tool: str, no_ops: Sequence[NoOp]) -> Iterator[str]:
    """Yield the fields named for the tool's verb, as `refunded` is for `refund`, if never set."""
    verb = "".join(words(tool)[:1])
    for field in (f"{verb}d", f"{verb}ed", f"{verb}{verb[-1:]}ed"):
        held = [value for each in no_ops for key, value in _fields(each.state) if key == field]
        if held and all(value is False or value == 0 for value in held):
            yield field
