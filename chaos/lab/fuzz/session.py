"""Playing calls on a fresh world, and holding each to the checks."""

import inspect
import typing
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import getitem
from typing import Any, NamedTuple

from chaos.core.errors import blame
from chaos.lab.fuzz import judging
from chaos.lab.fuzz.answer import DIED, Answer
from chaos.lab.fuzz.options import Options
from chaos.lab.fuzz.report import Tally, as_call
from chaos.lab.fuzz.subject import Subject


@dataclass(frozen=True)
class Call:
    tool: str
    sent: dict[str, Any]
    """A tuple in it stands for part of an earlier reply: that call's index, then the path."""
    meant: dict[str, Any] | None = None
    """For a near miss, the valid arguments that it stands for."""


class Cause(NamedTuple):
    """Equal for two problems that are one finding."""

    tool: str
    check: str
    detail: str = ""


@dataclass(frozen=True)
class Problem:
    cause: Cause
    message: str
    calls: tuple[Call, ...]
    literal: tuple[Call, ...]
    """The calls with the values that were really sent."""
    costly: bool = False
    """Each repeat waits out a timeout, or starts a server again."""


@dataclass
class Bench:
    """What all the sessions of a run share."""

    subject: Subject
    options: Options
    seed: int
    seconds: float
    valid: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    near: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    refusals: dict[str, str] = field(default_factory=dict)
    effective: set[str] = field(default_factory=set)
    """The writes that have been seen to change something."""
    adds: set[str] = field(default_factory=set)
    """Those of them that have done more than take something out."""
    heavy: set[str] = field(default_factory=set)
    hung: set[str] = field(default_factory=set)
    """The tools that gave a huge reply, and those that hung, even with that check off."""
    idle: Counter[str] = field(default_factory=Counter)
    """How often a write said that it had done something, and nothing changed."""
    idle_example: dict[str, tuple[Call, ...]] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)
    """The writes whose effect may lie outside the state that can be seen."""

    def play(self, calls: Sequence[Call]) -> list[Problem]:
        session = Session(self)
        return [problem for call in calls if not session.over for problem in session.play(call)]


class Session:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.subject = bench.subject
        self.world = self.subject.fresh(bench.seed)
        self.calls: list[Call] = []
        self.answers: list[Answer] = []
        self.state = self.subject.state(self.world)
        self.over = False
        self._used_keys: set[tuple[str, str]] = set()
        self._keyed: dict[str, dict[str, Any]] = {}
        """The last write with a key, until another tool writes and may remove what it made."""
        self._broken = set(self._broken_invariants())
        if self._broken and (self.subject.resets or not bench.valid):
            raise ValueError(
                f"The invariant {min(self._broken)!r} does not hold before any call. An "
                "invariant must give True while all is well."
            )

    def send(self, call: Call) -> Answer:
        """Make the call with no checks. The state is not looked at."""
        sent, meant = self.literal(call.sent), self.literal(call.meant)
        tool = self.subject.tools[call.tool]
        answer = self.subject.call(self.world, tool, sent, meant, self.bench.seconds)
        if meant is not None and answer.deliberate:
            answer = Answer("refusal", answer.data)
        if call.tool not in self._keyed and self.subject.writes(call.tool):
            self._keyed = {}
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

    def play(self, call: Call) -> list[Problem]:
        before = self.state
        answer = self.send(call)
        calls = tuple(self.calls)
        self._count(call, answer)
        if answer.kind != "hang":  # What hangs may hold a lock that a snapshot needs.
            self.look()
        elif not self._is_on("hang"):
            self.bench.hung.add(call.tool)
        costly = answer.kind == "hang" or answer.origin == DIED
        return [
            Problem(Cause(call.tool, check, detail), message, calls, self._as_sent(), costly)
            for check, detail, message in self._faults(call, answer, before)
            if self._is_on(check)
        ]

    def _as_sent(self) -> tuple[Call, ...]:
        return tuple(Call(c.tool, self.literal(c.sent), self.literal(c.meant)) for c in self.calls)

    def _is_on(self, check: str) -> bool:
        return check not in self.bench.options.skip

    def _count(self, call: Call, answer: Answer) -> None:
        tally = (self.bench.valid if call.meant is None else self.bench.near)[call.tool]
        tally.accepted += answer.kind == "reply"
        tally.refused += answer.kind == "refusal"
        tally.broken += self.over
        if answer.kind == "refusal" and call.meant is None:
            self.bench.refusals[call.tool] = answer.data

    def _faults(self, call: Call, answer: Answer, before: Any) -> Iterator[tuple[str, str, str]]:
        valid, writes = call.meant is None, self.subject.writes(call.tool)
        if answer.kind == "hang" or (valid and answer.kind == "crash"):
            yield answer.kind, answer.origin, str(answer)
            return
        if not self.over:
            if (size := judging.size(answer.data)) > (most := self.bench.options.max_reply):
                self.bench.heavy.add(call.tool)
                yield "huge_reply", "", f"gave {size:,} characters, and max_reply is {most:,}"
                return
            if before != self.state and (answer.kind == "refusal" or not writes):
                check = "refusal_changes_state" if writes else "read_changes_state"
                yield check, "", f"{answer}, and {judging.change(before, self.state)}"
            for name in self._broken_invariants():
                if name not in self._broken:
                    self._broken.add(name)
                    yield "invariant", name, f"broke the invariant {name!r}"
        if answer.kind == "reply":
            sent = [self.literal(each.sent) for each in self.calls]
            if judging.holds_error(answer.data, [sent, self.state]):
                yield "hidden_error", "", f"{answer} as a success. Report it as an error."
                return
            if valid and answer.mismatch:
                yield "wrong_reply", "", answer.mismatch
            if valid and writes:
                yield from self._write_faults(call, answer, before)
        if not valid and self._is_on("near_miss") and (message := self._near_miss(call, answer)):
            yield "near_miss", "", message
        elif answer.kind == "reply" and self._is_on("near_miss"):
            yield from self._rounding(call, answer)

    def _rounding(self, call: Call, answer: Answer) -> Iterator[tuple[str, str, str]]:
        """An integer above 2**53 that went through a float, and so was taken for its neighbour."""
        meant = self.literal(call.sent if call.meant is None else call.meant)
        if self.subject.writes(call.tool) and not self.subject.resets:
            return
        for name, value in meant.items():
            for exact, rounded in judging.rounded_integers(value).items():
                outcome = _outcome(answer, self.state)
                shown = {str(each) for each in judging.atoms(outcome)}
                if str(rounded) in shown and str(exact) not in shown:
                    self.over = True
                    neighbour = judging.mapped(value, partial(_swap, exact, rounded))
                    if self._instead(Call(call.tool, meant | {name: neighbour}))[1] == outcome:
                        yield "near_miss", "rounding", f"took {exact} for {rounded}"
                    return

    def _write_faults(
        self, call: Call, answer: Answer, before: Any
    ) -> Iterator[tuple[str, str, str]]:
        sent = self.literal(call.sent)
        if before != self.state:
            self.bench.effective.add(call.tool)
            if call.tool not in self.bench.adds and not judging.only_loses(before, self.state):
                self.bench.adds.add(call.tool)
        elif not judging.is_visible(self.state):
            self.bench.unseen.add(call.tool)
        elif message := self._idle(call, sent, answer):
            yield "write_changes_nothing", "", message
        self._used_keys.update((call.tool, str(v)) for n, v in sent.items() if v and is_key(n))
        if not (key := _key(sent)):
            return
        earlier = self._keyed.get(call.tool)
        self._keyed = {call.tool: sent}
        if self.state is None or not self._is_on("idempotency"):
            return
        if effect := self._repeat(call.tool, sent):
            yield "idempotency", "", f"was sent twice, and the second time {effect}"
        elif earlier and _key(earlier) != key and (effect := self._repeat(call.tool, earlier)):
            again = as_call(call.tool, earlier)
            yield "idempotency", "", f"came before a repeat of {again}, and that time {effect}"

    def _repeat(self, tool: str, sent: Mapping[str, Any]) -> str:
        """What came of sending a write again, if anything did."""
        once, seconds = self.state, self.bench.seconds
        again = self.subject.call(self.world, self.subject.tools[tool], sent, None, seconds)
        if again.kind in ("crash", "hang"):
            self.over = True
            return str(again)
        return judging.change(once, self.state) if once != self.look() else ""

    def _idle(self, call: Call, sent: Mapping[str, Any], answer: Answer) -> str:
        """Why a write that changed nothing cannot have found things already so."""
        declared = self.subject.tools[call.tool].signature.return_annotation
        if judging.says_nothing_was_done(answer.data, type(None) in typing.get_args(declared)):
            return ""
        if any(each.tool == call.tool and each.sent == call.sent for each in self.calls[:-1]):
            return ""
        if any((call.tool, str(v)) in self._used_keys for n, v in sent.items() if is_key(n)):
            return ""
        if judging.names_one_thing_twice(sent, self.state):
            return ""
        new = [name for name, v in judging.substance(sent) if not judging.is_in(self.state, v)]
        removes = judging.takes_away(call.tool)
        optional = self.subject.tools[call.tool].parameters.defaults
        settled = not sent and judging.settles(call.tool)
        if not new and (settled or judging.asks_nothing(sent, optional)):
            return ""
        if not (removes and new):  # What is not there is already removed.
            self.bench.idle[call.tool] += 1
            self.bench.idle_example.setdefault(call.tool, self._as_sent())
        if new and not removes:
            return f"{answer}, but nothing changed, and its {new[0]} is nowhere in the state"
        return ""

    def _near_miss(self, call: Call, answer: Answer) -> str:
        """Other worlds are made, which for shared state ends this one."""
        assert call.meant is not None
        if answer.kind == "refusal":
            return "" if answer.data.strip() else "was refused with no reason given"
        self.over, meant = True, Call(call.tool, call.meant)
        first = _outcome(answer, self.state)
        proper, expected = self._instead(meant)
        if proper.kind in ("crash", "hang") or not (found := judging.differences(first, expected)):
            return ""
        # What differs between two equal calls, such as a time or a random id, is no evidence.
        unsteady = {
            *judging.differences(expected, self._instead(meant)[1]),
            *judging.differences(first, self._instead(call)[1]),
        }
        steady = [path for path in found if not _touches(path, unsteady)]
        if not steady:
            return ""
        intended = as_call(call.tool, self.literal(call.meant))
        if answer.kind == proper.kind and all(path[0] == "state" for path in steady):
            changed = judging.change(expected["state"], first["state"])
            return f"leaves another state than {intended}, from which {changed}"
        return f"{answer}, but {intended} {proper}. Refuse it, or treat the two alike."

    def _instead(self, call: Call) -> tuple[Answer, dict[str, Any]]:
        """What would have come of this in place of the last call."""
        other = Session(self.bench) if self.subject.resets else self
        try:
            for earlier in self.calls[:-1] if other is not self else ():
                other.send(earlier)
            sent, meant = other.literal(call.sent), other.literal(call.meant)
        except BrokenLink as error:
            return Answer("crash", str(error)), {}
        tool = self.subject.tools[call.tool]
        answer = self.subject.call(other.world, tool, sent, meant, self.bench.seconds)
        return answer, _outcome(answer, other.look())

    def _broken_invariants(self) -> Iterator[str]:
        for name, invariant in self.bench.options.invariants.items():
            if self._is_on("invariant") and not _holds(name, invariant, self.world):
                yield name


class BrokenLink(ValueError):
    pass


def is_key(name: str) -> bool:
    return "idempoten" in name.lower()


def _key(sent: Mapping[str, Any]) -> str:
    """The idempotency key, unless it is blank."""
    keys = (str(value) for name, value in sent.items() if value and is_key(name))
    return next((key for key in keys if key.strip()), "")


def _outcome(answer: Answer, state: Any) -> dict[str, Any]:
    return {"kind": answer.kind, "reply": answer.data, "state": state}


def _swap(old: int, new: int, number: Any) -> Any:
    return new if number == old else number


def _touches(path: tuple[Any, ...], others: set[tuple[Any, ...]]) -> bool:
    return any(path[: len(other)] == other[: len(path)] for other in others)


def _holds(name: str, invariant: Any, world: Any) -> bool:
    with blame(f"the invariant {name!r}"):
        try:
            verdict = invariant(world)
        except AssertionError:
            return False
    if inspect.isawaitable(verdict) or inspect.isgenerator(verdict) or callable(verdict):
        raise TypeError(f"The invariant {name!r} gave {verdict!r}, which is always true.")
    # A function made of asserts gives None.
    return bool(verdict) or (verdict is None and getattr(invariant, "__name__", "") != "<lambda>")
