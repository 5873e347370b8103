"""A series of calls on one fresh world."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState
from chaos._fuzz.result import as_call
from chaos.core.errors import blame
from chaos.core.validation import truth


class FuzzSession:
    def __init__(self, fuzz_state: FuzzState) -> None:
        self.fuzz_state = fuzz_state
        self.target = fuzz_state.target
        self.world = self.target.fresh(fuzz_state.seed)
        self.calls: list[FuzzCall] = []
        self.outcomes: list[CallOutcome] = []
        self.state = self.target.state(self.world)
        self.ended = False
        self.used_keys = set() if self.target.resets else fuzz_state.used_keys
        self.last_keyed_write: dict[str, dict[str, Any]] = {}
        """The last write with an idempotency key. Another tool's write clears it."""
        self._broken = set(self._broken_invariants())
        if self._broken and (self.target.resets or not fuzz_state.valid):
            raise ValueError(
                f"The invariant {min(self._broken)!r} does not hold before any call. An "
                "invariant must give True while all is well."
            )

    def send(self, call: FuzzCall) -> CallOutcome:
        """Make the call without running checks or refreshing the state."""
        sent, meant = self.resolve_links(call.sent), self.resolve_links(call.meant)
        tool = self.target.tools[call.tool]
        outcome = self.target.call(self.world, tool, sent, meant, self.fuzz_state.seconds)
        if meant is not None and outcome.deliberate:
            outcome = CallOutcome("refusal", outcome.data)
        if call.tool not in self.last_keyed_write and self.target.writes(call.tool):
            self.last_keyed_write = {}
        self.calls.append(call)
        self.outcomes.append(outcome)
        self.ended = outcome.kind in ("crash", "hang")
        return outcome

    def doubt(self, check: str, what: str) -> None:
        """Note that `check` can only guess about the last call. The shortest note is kept."""
        last, doubts = self.calls[-1], self.fuzz_state.doubts
        note = f"{as_call(last.tool, self.resolve_links(last.sent))} {what}"
        if self.fuzz_state.is_enabled(check):
            doubts[last.tool, check] = min(doubts.get((last.tool, check), note), note, key=len)

    def refresh_state(self) -> Any:
        self.state = self.target.state(self.world)
        return self.state

    def resolve_links(self, value: Any) -> Any:
        """Replace each link in `value` with the part of an earlier reply that it points to."""
        if isinstance(value, dict):
            return {name: self.resolve_links(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.resolve_links(each) for each in value]
        if not isinstance(value, tuple):
            return value
        try:
            return reduce(getitem, value[1:], self.outcomes[value[0]].data)
        except (LookupError, TypeError):
            raise BrokenLink(f"{value!r} leads to nothing in an earlier reply.") from None

    def as_sent(self) -> tuple[FuzzCall, ...]:
        return tuple(
            FuzzCall(c.tool, self.resolve_links(c.sent), self.resolve_links(c.meant))
            for c in self.calls
        )

    def counterfactual(self, call: FuzzCall) -> tuple[CallOutcome, dict[str, Any]]:
        """Return the outcome and observation that `call` would give in place of the last call."""
        other = FuzzSession(self.fuzz_state) if self.target.resets else self
        try:
            for earlier in self.calls[:-1] if other is not self else ():
                other.send(earlier)
            sent, meant = other.resolve_links(call.sent), other.resolve_links(call.meant)
        except BrokenLink as error:
            return CallOutcome("crash", str(error)), {}
        tool = self.target.tools[call.tool]
        outcome = self.target.call(other.world, tool, sent, meant, self.fuzz_state.seconds)
        return outcome, observation(outcome, other.refresh_state())

    def newly_broken(self) -> Iterator[str]:
        """Yield the name of each invariant that has stopped holding, once per session."""
        for name in self._broken_invariants():
            if name not in self._broken:
                self._broken.add(name)
                yield name

    def _broken_invariants(self) -> Iterator[str]:
        for name, invariant in self.fuzz_state.options.invariants.items():
            if self.fuzz_state.is_enabled("invariant") and not _holds(name, invariant, self.world):
                yield name


class BrokenLink(ValueError):
    pass


def is_idempotency_key(name: str) -> bool:
    return "idempoten" in name.lower()


def observation(outcome: CallOutcome, state: Any) -> dict[str, Any]:
    return {"kind": outcome.kind, "reply": outcome.data, "state": state}


def _holds(name: str, invariant: Any, world: Any) -> bool:
    with blame(f"the invariant {name!r}"):
        try:
            verdict = invariant(world)
        except AssertionError:
            return False
    if verdict is None:  # A function that only asserts returns None.
        return getattr(invariant, "__name__", "") != "<lambda>"
    return truth(f"The invariant {name!r}", verdict)
