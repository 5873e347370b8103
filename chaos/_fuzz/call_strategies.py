"""Hypothesis strategies for one tool call, and the conversion of a draw into a real call.

A draw does not depend on the world, so it can be shrunk and stored even if the world's ids differ
from run to run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hypothesis import strategies as st

from chaos._fuzz.call_sequence import FuzzSession
from chaos._fuzz.fuzz_state import FuzzCall
from chaos._fuzz.heuristics import map_numbers
from chaos._fuzz.known_values import KnownValue, choose_value, known_values, suggested_values
from chaos._fuzz.target import FuzzTarget
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.core.values import leaves
from chaos.schemas.near_misses import near_miss_cases
from chaos.schemas.value_strategies import arguments

_MAX_PICK = 400
_GIVEN_PER_DRAWN = 7
_JSON_TEXTS = ('{"a": 1}', "[1]")


@dataclass(frozen=True)
class DrawnCall:
    tool: str
    sent: dict[str, Any]
    meant: dict[str, Any] | None
    picks: dict[str, int]
    """For each argument, which known value replaces it. 0 keeps the drawn value."""
    given: dict[str, int | None]
    """For each argument in `values=`, which of those values replaces it, if any."""


class CallStrategies:
    """The strategies for one tool's valid, near-miss and preparatory calls."""

    def __init__(self, target: FuzzTarget, tool: str) -> None:
        schema, given = target.tools[tool].schema, target.values.get(tool, {})
        self.accepts = partial(target.accepts, tool)
        self._use_known_values = use_known_values = not target.is_function
        self._given, self._required = given, schema.get("required") or ()
        properties = schema.get("properties") or {}
        self._suggested = {name: suggested_values(each) for name, each in properties.items()}
        self._names = list(properties)
        names = [name for name in properties if use_known_values or self._suggested[name]]
        picks = st.fixed_dictionaries({name: st.integers(0, _MAX_PICK) for name in names})
        chosen = st.fixed_dictionaries({name: _index(len(given[name])) for name in given})
        self.valid = st.builds(
            DrawnCall, st.just(tool), arguments(schema), st.none(), picks, chosen
        )
        self.near = st.builds(
            lambda miss, *picked: DrawnCall(tool, miss.sent, miss.meant, *picked),
            near_miss_cases(schema),
            picks,
            chosen,
        )
        self.preparatory = self.valid.map(self._make_preparatory)
        """Calls that are more likely to succeed, used to set up state for a later call."""
        self.valid.validate()

    def _make_preparatory(self, step: DrawnCall) -> DrawnCall:
        sent = map_numbers(step.sent, lambda number: type(number)(abs(number) % _MAX_PICK + 1))
        picks = {name: pick or 1 for name, pick in step.picks.items()}
        return replace(step, sent=sent if self.accepts(sent) else step.sent, picks=picks)

    def plainest(self) -> dict[str, Any] | None:
        """Return valid arguments that hold only given values, or None if there are none."""
        sent = {name: self._given[name][0] for name in self._required if name in self._given}
        return sent if self.accepts(sent) else None

    def with_json_text(self, step: DrawnCall) -> Iterator[DrawnCall]:
        """Yield the draw with text that holds JSON, in each argument that allows it."""
        for name in self._names:
            picks, given = step.picks | {name: 0}, {**step.given, name: None}
            for text in _JSON_TEXTS:
                if self.accepts(sent := step.sent | {name: text}):
                    yield replace(step, sent=sent, picks=picks, given=given)

    def call(self, step: DrawnCall, session: FuzzSession) -> FuzzCall:
        """Turn a draw into a call, substituting values that are known in the session's world."""
        sent, meant = dict(step.sent), dict(step.sent if step.meant is None else step.meant)
        wanted = {name: pick for name, pick in step.picks.items() if pick and name in meant}
        for name, index in step.given.items():
            if index is not None and self._put_given(name, self._given[name][index], sent, meant):
                wanted.pop(name, None)
        pool = known_values(session) if wanted and self._use_known_values else []
        for name, pick in wanted.items():
            drawn = meant[name]
            listed = isinstance(drawn, list) and bool(drawn)
            known = choose_value(pool, name, drawn[0] if listed else drawn, pick - 1)
            if (suggestions := self._suggested[name]) and (
                pick % 4 == 0 or (not known and pick % 4 > 1)
            ):
                known = KnownValue(suggestions[pick // 4 % len(suggestions)], name, ())
            if known is None or name not in sent:
                continue
            value, linked = known.value, known.link or known.value
            if not self.accepts(
                session.resolve_links(meant) | {name: [value] if listed else value}
            ):
                continue
            if same(sent[name], drawn):
                sent[name] = meant[name] = [linked] if listed else linked
            elif type(drawn) is int and sent[name] == str(drawn):
                sent[name], meant[name] = str(value), value
        return FuzzCall(step.tool, sent, None if step.meant is None else meant)

    def _put_given(
        self, name: str, value: Any, sent: dict[str, Any], meant: dict[str, Any]
    ) -> bool:
        """Put a given value in both, unless the near miss is in that argument."""
        untouched = (name in sent) == (name in meant) and same(sent.get(name), meant.get(name))
        if not (untouched and self.accepts(meant | {name: value})):
            return False
        sent[name] = meant[name] = clone(value)
        return True

    def clamped(self, step: DrawnCall, limit: int) -> DrawnCall | None:
        """Return the draw with numbers clamped to `limit`, or None if unchanged or invalid."""
        if step.meant is not None or not is_large(step, limit):
            return None
        sent = map_numbers(step.sent, lambda n: type(n)(max(-limit, min(n, limit))))
        return replace(step, sent=sent) if self.accepts(sent) else None


def _index(count: int) -> st.SearchStrategy[int | None]:
    """Draw which given value to send. Now and then it is none, so that others are tried too."""
    return st.sampled_from([*range(count)] * _GIVEN_PER_DRAWN + [None] * count)


def is_large(step: DrawnCall, limit: int) -> bool:
    values = leaves([step.sent, step.meant])
    return any(type(value) in (int, float) and abs(value) > limit for _, value in values)
