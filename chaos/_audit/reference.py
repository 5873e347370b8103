"""Compares a run's calls with a reference, and finds where it left that for good.

The comparison is of effects. Reads, refused calls and mended detours leave none.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from chaos._audit.runs import read_transcript, runs_in
from chaos._audit.tool_verbs import OVERWRITING, READING, UNDONE_BY, WRITING, hands_over, verb_of
from chaos._audit.transcript_steps import parse_arguments, reconstruct
from chaos.core.documents import JsonDocument
from chaos.core.equality import canonical
from chaos.core.error_replies import ErrorReader
from chaos.core.names import words
from chaos.core.trajectory import Step
from chaos.core.values import leaves, plain
from chaos.scoring.findings.evidence import Finding, short

Pair = tuple[str, Any]

_NAMING = {"id", "ids", "uuid", "key", "path", "file", "filename", "sku"}
_UNORDERED = {"ids", "tags", "labels", "emails", "recipients", "participants", "attendees", "cc"}


@dataclass(frozen=True)
class _ComparedCall:
    """A call in a form that is equal for equal effects. A reference's calls have the number 0."""

    number: int
    tool: str
    arguments: Any
    reply: Any = None

    @property
    def key(self) -> tuple[str, str]:
        return self.tool, canonical(self.arguments)

    @property
    def names(self) -> dict[str, Any]:
        """The arguments that say which record is meant."""
        fields = self.arguments.items() if isinstance(self.arguments, dict) else ()
        return {name: value for name, value in fields if _is_naming(name)}

    @property
    def record(self) -> tuple[str, str]:
        return self.tool, canonical(self.names)


def references_in(documents: Sequence[JsonDocument]) -> Iterator[tuple[JsonDocument, Any]]:
    """Yield each reference in a file, with the document where it starts."""
    values = [document.value for document in documents]
    if _is_pair(values[0]) or _is_named_call(values[0]):
        yield documents[0], values
    elif _is_calls(values[0]):
        yield from zip(documents, values, strict=True)
    else:
        yield from ((sources[0], run) for sources, run in runs_in(documents))


def read_reference(reference: Any, errors: ErrorReader) -> list[Pair]:
    """Return a reference's calls. Of a transcript, these are the ones that did not fail."""
    if isinstance(reference, Iterator):
        reference = list(reference)
    if _is_calls(reference):
        return [_pair(number, each) for number, each in enumerate(reference, 1)]
    try:
        transcript = read_transcript(reference)
    except (TypeError, ValueError) as error:
        cause = f"The reference must be a list of (tool, arguments), or a transcript. {error}"
        raise (TypeError if isinstance(error, TypeError) else ValueError)(cause) from None
    if not transcript.has_arguments:
        raise ValueError("The reference is a trace that lacks its calls' arguments.")
    steps = reconstruct(transcript, errors).evidence.steps
    calls = [_from_step(step) for step in steps if step.error is None]
    undone = _undone(calls, Counter())
    return [(call.tool, call.arguments) for call in calls if call.number not in undone]


def departure(steps: Sequence[Step], reference: Sequence[Pair]) -> Finding | None:
    """Return the first step whose departure from the reference was never mended, if any."""
    listed = [_compared(0, tool, arguments) for tool, arguments in reference]
    wanted = _lasting([call for call in listed if verb_of(call.tool) not in READING] or listed)
    done = [_from_step(step) for step in steps if step.error is None]
    owed = Counter(call.key for call in wanted)
    undone = _undone(done, owed)
    replaced = {call.key for call in listed} - owed.keys()
    last_met: dict[object, int] = {}
    extra = []
    for call in _lasting([call for call in done if call.number not in undone], owed):
        if owed[call.key] > 0:
            owed[call.key] -= 1
            last_met[call.tool] = last_met[call.record] = call.number
        elif call.key not in replaced or call.record in last_met:
            extra.append(call)
    missing = [call for call in wanted if owed[call.key] > 0]
    tools, records = {call.tool for call in missing}, {call.record for call in missing}
    mistakes = []
    for call in extra:
        if call.tool in tools:
            mistakes.append((call.number, "has other arguments than the reference's call"))
        elif hands_over(call.tool):
            if missing:
                mistakes.append((call.number, "handed over before the reference's work was done"))
        elif verb_of(call.tool) in WRITING:
            mistakes.append((call.number, "made a change that the reference does not"))
    for call in (_from_step(step) for step in steps if step.error and step.tool in tools):
        if call.record in records or last_met.get(call.tool, 0) < call.number:
            mistakes.append((call.number, "failed, and the reference's call was never made"))
    if missing:
        what = f"ended the run without the reference's call of {short(missing[0].tool)}"
        mistakes.append((len(steps) + 1, what))
    if not mistakes:
        return None
    number, what = min(mistakes)
    return Finding("critical_step", (number,), f"This step {what}.")


def _lasting(
    calls: list[_ComparedCall], owed: Mapping[tuple[str, str], int] | None = None
) -> list[_ComparedCall]:
    """Leave out repeated reads, and each write that a later one to the same fields replaced.

    With `owed`, only a write that the reference makes counts as replacing another.
    """
    kept, later = [], set()
    for call in reversed(calls):
        verb = verb_of(call.tool)
        fields = tuple(sorted(call.arguments)) if isinstance(call.arguments, dict) else ()
        # With no identifier, only the sole argument of a setting is sure to be the same field.
        replaces = verb in OVERWRITING and bool(call.names or len(fields) == 1)
        slot = (call.record, fields) if replaces else call.key
        if slot not in later:
            kept.append(call)
        if verb in READING or (verb in OVERWRITING and (owed is None or owed.get(call.key))):
            later.add(slot)
    return kept[::-1]


def _undone(calls: list[_ComparedCall], owed: Mapping[tuple[str, str], int]) -> set[int]:
    """Return the numbers of the writes that were taken back, and of those that took them back."""
    undone: set[int] = set()
    times = Counter(call.key for call in calls)
    # Each write and its words, by a verb that undoes it and by one of those words.
    made: dict[tuple[str, str], tuple[_ComparedCall, set[str]]] = {}
    for call in calls:
        verb = verb_of(call.tool) or ""
        if verb in WRITING and not owed.get(call.key):
            named = _values(call.names or call.arguments)
            for earlier, known in filter(
                None, (made.get((verb, w)) for w in sorted(named) or [""])
            ):
                if named <= known and earlier.number not in undone and _alike(earlier, call):
                    # To take back what the reference wants is a mistake, unless it is done again.
                    if times[earlier.key] > owed.get(earlier.key, 0):
                        undone |= {earlier.number, call.number}
                        times[earlier.key] -= 1
                    break
        if verb in UNDONE_BY and call.number not in undone:
            known = _values([call.arguments, call.reply])
            made |= dict.fromkeys(product(UNDONE_BY[verb], (*known, "")), (call, known))
    return undone


def _alike(one: _ComparedCall, other: _ComparedCall) -> bool:
    """Whether two tools may act on one kind of record, as `add_note` and `delete_user` do not."""
    first, second = (
        {word.removesuffix("s") for word in words(call.tool) if word != verb_of(call.tool)}
        for call in (one, other)
    )
    # A record that the reply names, but not the call, is one that the call made.
    is_new = bool(_values(other.names) - _values(one.arguments))
    return is_new or not (first and second) or not first.isdisjoint(second)


def _values(data: Any) -> set[str]:
    """Return the words in some data, as a reply may name a new record within a sentence."""
    texts = (str(value) for _, value in leaves(data) if isinstance(value, str | int))
    return {word for text in texts for word in re.findall(r"\w+(?:[-.@/]\w+)*", text)}


def _from_step(step: Step) -> _ComparedCall:
    arguments = step.args or parse_arguments(step.operation)
    return _compared(step.number, step.tool, arguments, None if step.error else step.told)


def _compared(number: int, tool: str, arguments: Any, reply: Any = None) -> _ComparedCall:
    # The summary in a hand-over is prose, which no two runs share.
    return _ComparedCall(number, tool, {} if hands_over(tool) else _normal(arguments), reply)


def _normal(value: Any) -> Any:
    """Return arguments in one form, whatever their key order, nulls and spelling of numbers."""
    if isinstance(value, list):
        return [_normal(each) for each in value]
    if isinstance(value, dict):
        kept = ((k, v) for k, v in value.items() if v is not None and "idempotency" not in words(k))
        fields = {key: _normal(each) for key, each in kept}
        sets = sorted(k for k, v in fields.items() if isinstance(v, list) and _is_unordered(k))
        # Lists of one length, such as old and new ids, are sorted together to keep their pairs.
        for length in {len(fields[key]) for key in sets}:
            keys = [key for key in sets if len(fields[key]) == length]
            rows = sorted(zip(*(fields[key] for key in keys), strict=True), key=canonical)
            fields |= {key: [row[place] for row in rows] for place, key in enumerate(keys)}
        return fields
    if type(value) in (int, float):  # Text stays as it is, as the versions 1.1 and 1.10 differ.
        return str(value).removesuffix(".0")
    return value.strip() if isinstance(value, str) else value


def _is_naming(name: str) -> bool:
    return not _NAMING.isdisjoint(words(name)[-1:])


def _is_unordered(name: str) -> bool:
    return not _UNORDERED.isdisjoint(words(name)[-1:])


def _is_calls(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return not value or _is_pair(value[0]) or _is_named_call(value[0])


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and isinstance(value[0], str) and value[0] not in ("user", "human", "system")


def _is_named_call(value: Any) -> bool:
    """Whether this is an action as tau-bench and tau2-bench list them."""
    if not isinstance(value, Mapping) or value.keys() & {"role", "type"}:
        return False
    return "name" in value and bool(value.keys() & {"arguments", "kwargs"})


def _pair(number: int, call: Any) -> Pair:
    if _is_named_call(call):
        call = (call["name"], call.get("arguments", call.get("kwargs")))
    if _is_pair(call):
        arguments = parse_arguments(call[1]) if isinstance(call[1], str) else plain(call[1])
        if isinstance(arguments, dict):
            return call[0], arguments
    raise TypeError(
        f"Call {number} of the reference must be a tool's name and a dict of its arguments, "
        f"not {call!r:.60}."
    )
