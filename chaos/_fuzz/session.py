"""A series of calls on a fresh world."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from chaos._fuzz.fuzz_state import CallOutcome, FuzzCall, FuzzState
from chaos.core.errors import blame
from chaos.core.validation import truth


class FuzzSession:
    def __init__(self, bench: FuzzState) -> None:
        self.bench = bench
        self.subject = bench.subject
        self.world = self.subject.fresh(bench.seed)
        self.calls: list[FuzzCall] = []
        self.answers: list[CallOutcome] = []
        self.state = self.subject.state(self.world)
        self.over = False
        self.used_keys: set[tuple[str, str]] = set()
        self.keyed: dict[str, dict[str, Any]] = {}
        """The last write with a key, until another tool writes and may remove what it made."""
        self._broken = set(self._broken_invariants())
        if self._broken and (self.subject.resets or not bench.valid):
            raise ValueError(
                f"The invariant {min(self._broken)!r} does not hold before any call. An "
                "invariant must give True while all is well."
            )

    def send(self, call: FuzzCall) -> CallOutcome:
        """Make the call with no checks. The state is not looked at."""
        sent, meant = self.literal(call.sent), self.literal(call.meant)
        tool = self.subject.tools[call.tool]
        answer = self.subject.call(self.world, tool, sent, meant, self.bench.seconds)
        if meant is not None and answer.deliberate:
            answer = CallOutcome("refusal", answer.data)
        if call.tool not in self.keyed and self.subject.writes(call.tool):
            self.keyed = {}
        self.calls.append(call)
        self.answers.append(answer)
        self.over = answer.kind in ("crash", "hang")
        return answer

    def look(self) -> Any:
        self.state = self.subject.state(self.world)
        return self.state

    def literal(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.literal(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.literal(each) for each in value]
        if not isinstance(value, tuple):
            return value
        try:
            return reduce(getitem, value[1:], self.answers[value[0]].data)
        except (LookupError, TypeError):
            raise BrokenLink(f"{value!r} leads to nothing in an earlier reply.") from None

    def as_sent(self) -> tuple[FuzzCall, ...]:
        return tuple(
            FuzzCall(c.tool, self.literal(c.sent), self.literal(c.meant)) for c in self.calls
        )

    def instead(self, call: FuzzCall) -> tuple[CallOutcome, dict[str, Any]]:
        """What would have come of this in place of the last call."""
        other = FuzzSession(self.bench) if self.subject.resets else self
        try:
            for earlier in self.calls[:-1] if other is not self else ():
                other.send(earlier)
            sent, meant = other.literal(call.sent), other.literal(call.meant)
        except BrokenLink as error:
            return CallOutcome("crash", str(error)), {}
        tool = self.subject.tools[call.tool]
        answer = self.subject.call(other.world, tool, sent, meant, self.bench.seconds)
        return answer, outcome_of(answer, other.look())

    def newly_broken(self) -> Iterator[str]:
        """The invariants that have stopped holding, each once."""
        for name in self._broken_invariants():
            if name not in self._broken:
                self._broken.add(name)
                yield name

    def _broken_invariants(self) -> Iterator[str]:
        for name, invariant in self.bench.options.invariants.items():
            if self.bench.is_on("invariant") and not _holds(name, invariant, self.world):
                yield name


class BrokenLink(ValueError):
    pass


def is_key(name: str) -> bool:
    return "idempoten" in name.lower()


def outcome_of(answer: CallOutcome, state: Any) -> dict[str, Any]:
    return {"kind": answer.kind, "reply": answer.data, "state": state}


def _holds(name: str, invariant: Any, world: Any) -> bool:
    with blame(f"the invariant {name!r}"):
        try:
            verdict = invariant(world)
        except AssertionError:
            return False
    if verdict is None:  # As a function made of asserts gives.
        return getattr(invariant, "__name__", "") != "<lambda>"
    return truth(f"The invariant {name!r}", verdict)
