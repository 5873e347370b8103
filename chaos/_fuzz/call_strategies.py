"""What Hypothesis draws for one call, and how that becomes the call.

A step is drawn with no look at the world, so it can be shrunk and remembered even if the world's
ids differ from run to run.
"""

from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from chaos._fuzz.fuzz_state import FuzzCall
from chaos._fuzz.heuristics import mapped
from chaos._fuzz.known_values import KnownValues, choose, known, suggested
from chaos._fuzz.session import FuzzSession
from chaos.core.values import leaves, same
from chaos.schemas.near_misses import slips
from chaos.schemas.normalization import standard
from chaos.schemas.shapes import Shapes
from chaos.schemas.value_strategies import arguments

_PICKS = 400


@dataclass(frozen=True)
class DrawnCall:
    tool: str
    sent: dict[str, Any]
    meant: dict[str, Any] | None
    picks: dict[str, int]
    """By argument: which real value to use in its place. 0 keeps what was drawn."""


class CallStrategies:
    """For one tool."""

    def __init__(self, tool: str, schema: dict[str, Any], *, real: bool) -> None:
        self._shapes = Shapes(standard(schema))
        self._real = real
        properties = schema.get("properties") or {}
        self._suggested = {name: suggested(each) for name, each in properties.items()}
        names = [name for name in properties if real or self._suggested[name]]
        picks = st.fixed_dictionaries({name: st.integers(0, _PICKS) for name in names})
        self.valid = st.builds(DrawnCall, st.just(tool), arguments(schema), st.none(), picks)
        self.near = st.builds(
            lambda slip, picked: DrawnCall(tool, slip.sent, slip.meant, picked),
            slips(schema),
            picks,
        )
        self.helpful = self.valid.map(self._helpful)
        """Likelier to be accepted, for a call that prepares the ground for another."""
        self.valid.validate()

    def _helpful(self, step: DrawnCall) -> DrawnCall:
        sent = mapped(step.sent, lambda number: type(number)(abs(number) % _PICKS + 1))
        picks = {name: pick or 1 for name, pick in step.picks.items()}
        return DrawnCall(step.tool, sent if self.accepts(sent) else step.sent, None, picks)

    def accepts(self, values: dict[str, Any]) -> bool:
        return self._shapes.accepts([self._shapes.root], values)

    def call(self, step: DrawnCall, session: FuzzSession) -> FuzzCall:
        sent, meant = dict(step.sent), dict(step.sent if step.meant is None else step.meant)
        wanted = {name: pick for name, pick in step.picks.items() if pick and name in meant}
        pool = known(session) if wanted and self._real else []
        for name, pick in wanted.items():
            drawn = meant[name]
            listed = isinstance(drawn, list) and bool(drawn)
            real = choose(pool, name, drawn[0] if listed else drawn, pick - 1)
            if (offered := self._suggested[name]) and (
                pick % 4 == 0 or (not real and pick % 4 > 1)
            ):
                real = KnownValues(offered[pick // 4 % len(offered)], name, ())
            if real is None or name not in sent:
                continue
            value, linked = real.value, real.link or real.value
            if not self.accepts(session.literal(meant) | {name: [value] if listed else value}):
                continue
            if same(sent[name], drawn):
                sent[name] = meant[name] = [linked] if listed else linked
            elif type(drawn) is int and sent[name] == str(drawn):
                sent[name], meant[name] = str(value), value
        return FuzzCall(step.tool, sent, None if step.meant is None else meant)

    def modest(self, step: DrawnCall, most: int) -> DrawnCall | None:
        """The step with no number above `most`, if it has one and is valid without."""
        if step.meant is not None or not is_large(step, most):
            return None
        sent = mapped(step.sent, lambda n: type(n)(max(-most, min(n, most))))
        return DrawnCall(step.tool, sent, None, step.picks) if self.accepts(sent) else None


def is_large(step: DrawnCall, most: int) -> bool:
    values = leaves([step.sent, step.meant])
    return any(type(value) in (int, float) and abs(value) > most for _, value in values)
