"""Searching a subject: each tool's valid inputs, its near misses, and then sequences of calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hypothesis import given, stateful
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument, Unsatisfiable

from chaos._fuzz import contract_checks
from chaos._fuzz.call_strategies import CallStrategies, DrawnCall, is_large
from chaos._fuzz.fuzz_state import Cause, FuzzCall, FuzzState, Problem
from chaos._fuzz.hypothesis_search import HypothesisSearch
from chaos._fuzz.result import FuzzGap
from chaos._fuzz.session import FuzzSession

_BEFORE = 2
_LISTINGS = 4
_IDLE_CALLS = 5


class FuzzSearch:
    def __init__(self, bench: FuzzState, identity: str) -> None:
        self.problems: dict[Cause, Problem] = {}
        self.gaps: list[FuzzGap] = []
        self._bench, self._subject, self._identity = bench, bench.subject, identity
        self._steps: dict[str, CallStrategies] = {}
        self._unusable: dict[str, str] = {}
        self._exhausted: set[str] = set()
        self._listings: list[str] | None = None
        for name, tool in self._subject.tools.items():
            if self._subject.may_call(name):
                try:
                    self._steps[name] = CallStrategies(
                        name, tool.schema, real=not self._subject.is_function
                    )
                except Exception as error:
                    self._unusable[name] = str(error).partition("\n")[0]

    def tool(self, name: str) -> None:
        if name in self._steps:
            try:
                self._single(name, "valid", self._steps[name].valid)
            except (InvalidArgument, Unsatisfiable) as error:
                self._unusable[name] = str(error).partition("\n")[0]
                del self._steps[name]
        if name in self._unusable:
            why = f"not fuzzed, as no input can be made from its schema: {self._unusable[name]}"
            self.gaps.append(FuzzGap(name, why))
        elif name in self._costly():
            self.gaps.append(FuzzGap(name, "not fuzzed further after it hung or ended the server"))
        elif "near_miss" not in self._bench.options.skip:
            with suppress(Unsatisfiable):  # Its schema leaves no room for one.
                self._single(name, "near", self._steps[name].near)

    def sequences(self, names: Sequence[str]) -> None:
        names = [name for name in names if name in self._steps and name not in self._costly()]
        invariants = self._bench.options.invariants
        if not names or not (invariants or any(map(self._subject.writes, names))):
            return
        hunt = HypothesisSearch(self._bench, f"{self._identity} sequences {names}", self.problems)
        search = self

        class Machine(stateful.RuleBasedStateMachine):
            def __init__(self) -> None:
                super().__init__()
                self.steps: list[DrawnCall] = []
                self.session: FuzzSession | None = None

            def take(self, step: DrawnCall) -> None:
                self.steps.append(step)
                hunt.attempt(self.steps, lambda: self.play(step))

            def play(self, step: DrawnCall) -> list[Problem]:
                self.session = self.session or search._open()
                if self.session.over or search._is_too_much(step):
                    return []
                return contract_checks.play(
                    self.session, search._steps[step.tool].call(step, self.session)
                )

        def rule(number: int, name: str) -> Any:
            def call(machine: Machine, step: DrawnCall) -> None:
                machine.take(step)

            call.__name__ = f"call_{number}"
            return stateful.rule(step=self._steps[name].valid | self._steps[name].helpful)(call)

        def run(decorate: Callable[[Any], Any]) -> None:
            rules = {f"call_{number}": rule(number, name) for number, name in enumerate(names)}
            stateful.run_state_machine_as_test(decorate(type("Calls", (Machine,), rules)))

        examples = self._bench.options.examples
        hunt.run(run, examples if invariants else max(1, examples // 4))

    def settled(self) -> list[Problem]:
        """Not those of a write that turned out only to remove: what is absent is already so."""
        removers = self._bench.effective - self._bench.adds
        return [
            problem
            for cause, problem in self.problems.items()
            if not (cause.check == "write_changes_nothing" and cause.tool in removers)
        ]

    def idle_writes(self, names: Sequence[str]) -> list[Problem]:
        """No one call proves it of a write such as `close(id)`, but all of them together do."""
        bench, found = self._bench, []
        for name in names:
            cause, idle = Cause(name, "write_changes_nothing"), bench.idle[name]
            if name in bench.effective or cause in self.problems or not idle:
                continue
            if idle >= _IDLE_CALLS or name in self._exhausted:
                message = f"reports success, but none of its {bench.valid[name].accepted} "
                calls = bench.idle_example[name]
                found.append(Problem(cause, f"{message}calls changed anything", calls, calls))
        return [each for each in found if each.cause.check not in bench.options.skip]

    def _single(self, name: str, kind: str, last: st.SearchStrategy[DrawnCall]) -> None:
        hunt = HypothesisSearch(self._bench, f"{self._identity} {kind} {name}", self.problems)
        # Writes come first, so that there is something to get, change or refund.
        writes = [
            steps.helpful
            for other, steps in self._steps.items()
            if self._subject.resets and self._subject.writes(other) and other not in self._costly()
        ]
        before = st.lists(st.one_of(writes), max_size=_BEFORE) if writes else st.just([])
        tried = 0

        def example(step: DrawnCall, first: list[DrawnCall]) -> None:
            nonlocal tried
            tried += 1
            hunt.attempt([*first, step], lambda: self._climb(first, step))

        examples = self._bench.options.examples
        hunt.run(lambda decorate: decorate(given(last, before)(example))(), examples)
        if kind == "valid" and tried < examples:
            self._exhausted.add(name)

    def _climb(self, first: list[DrawnCall], step: DrawnCall) -> list[Problem]:
        """A number may be a size, so a modest one goes first: 2**32 could fill the memory."""
        modest = self._steps[step.tool].modest(step, self._modest)
        if modest and not self._is_too_much(modest):
            problems = self._play(first, modest)
            if any(each.cause.check in ("huge_reply", "hang") for each in problems):
                return problems
        return [] if self._is_too_much(step) else self._play(first, step)

    @property
    def _modest(self) -> int:
        return 2 * self._bench.options.max_reply

    def _is_too_much(self, step: DrawnCall) -> bool:
        if step.tool in self._bench.hung:
            return True
        return step.tool in self._bench.heavy and is_large(step, self._modest)

    def _play(self, first: list[DrawnCall], last: DrawnCall) -> list[Problem]:
        session = self._open()
        for step in first:
            if self._is_too_much(step):
                continue
            problems = contract_checks.play(session, self._steps[step.tool].call(step, session))
            if session.over or problems:
                chosen = self._bench.options.tools
                new = [each for each in problems if each.cause not in self.problems]
                if new and (chosen is None or step.tool in chosen or new[0].costly):
                    return new
            if session.over:
                return []
        return contract_checks.play(session, self._steps[last.tool].call(last, session))

    def _open(self) -> FuzzSession:
        """A fresh world, after the reads that list what is in it."""
        if self._listings is None:
            self._listings = self._find_listings()
        session = FuzzSession(self._bench)
        for name in self._listings:
            session.send(FuzzCall(name, {}))
        if self._listings:
            session.look()
        return session

    def _find_listings(self) -> list[str]:
        found = []
        for name, steps in self._steps.items():
            if len(self._steps) > 1 and not self._subject.writes(name) and steps.accepts({}):
                session = FuzzSession(self._bench)
                before, answer = session.state, session.send(FuzzCall(name, {}))
                useful = answer.kind == "reply" and answer.data and before == session.look()
                if useful and len(repr(answer.data)) <= self._bench.options.max_reply:
                    found.append((not isinstance(answer.data, dict | list), name))
        return [name for _, name in sorted(found)[:_LISTINGS]]

    def _costly(self) -> set[str]:
        return self._bench.hung | {
            each.cause.tool for each in self.problems.values() if each.costly
        }
