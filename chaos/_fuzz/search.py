"""Searches a target: each tool's valid inputs, its near misses, and then sequences of calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hypothesis import given, stateful
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument, Unsatisfiable

from chaos._fuzz import contract_checks, lost_writes
from chaos._fuzz.call_sequence import FuzzSession
from chaos._fuzz.call_strategies import CallStrategies, DrawnCall, is_large
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem, ProblemKey
from chaos._fuzz.hypothesis_search import HypothesisSearch
from chaos._fuzz.result import FuzzGap
from chaos.core.passed_objects import NEEDED_OBJECTS

_MAX_SETUP_CALLS = 2
_MAX_LISTINGS = 4
_MIN_NO_OP_CALLS = 5


class FuzzSearch:
    def __init__(self, fuzz_state: FuzzState, identity: str) -> None:
        self.problems: dict[ProblemKey, Problem] = {}
        self.gaps: list[FuzzGap] = []
        self._fuzz_state, self._target, self._identity = fuzz_state, fuzz_state.target, identity
        self._strategies: dict[str, CallStrategies] = {}
        self._unusable: dict[str, str] = {}
        self._searched: set[str] = set()
        self._exhausted: set[str] = set()
        self._listings: list[FuzzCall] | None = None
        for name, tool in self._target.tools.items():
            if needed := getattr(tool.function, NEEDED_OBJECTS, None):
                self._unusable[name] = f"{needed[0]} takes an object, so bind one to it first."
            elif self._target.may_call(name):
                try:
                    self._strategies[name] = CallStrategies(self._target, name)
                except Exception as error:
                    self._unusable[name] = str(error).partition("\n")[0]

    def single_calls(self, name: str) -> None:
        self._searched.add(name)
        if name in self._strategies:
            try:
                self._search_single_calls(name, "valid", self._strategies[name].valid)
            except (InvalidArgument, Unsatisfiable) as error:
                self._unusable[name] = str(error).partition("\n")[0]
                del self._strategies[name]
        if name in self._unusable:
            why = f"not fuzzed, as no input can be made from its schema: {self._unusable[name]}"
            self.gaps.append(FuzzGap(name, why))
        elif name in self._costly_tools():
            self.gaps.append(FuzzGap(name, "not fuzzed further after it hung or ended the server"))
        elif "near_miss" not in self._fuzz_state.options.skip:
            with suppress(Unsatisfiable):  # The schema allows no near miss.
                self._search_single_calls(name, "near", self._strategies[name].near)

    def sequences(self, names: Sequence[str]) -> None:
        names = [
            name for name in names if name in self._strategies and name not in self._costly_tools()
        ]
        invariants = self._fuzz_state.options.invariants
        if not names or not (invariants or any(map(self._target.writes, names))):
            return
        hypothesis_search = HypothesisSearch(
            self._fuzz_state, f"{self._identity} sequences {names}", self.problems
        )
        search = self

        class Machine(stateful.RuleBasedStateMachine):
            def __init__(self) -> None:
                super().__init__()
                self.steps: list[DrawnCall] = []
                self.session: FuzzSession | None = None

            def take(self, step: DrawnCall) -> None:
                self.steps.append(step)
                hypothesis_search.attempt(self.steps, lambda: self.execute(step))

            def execute(self, step: DrawnCall) -> list[Problem]:
                self.session = self.session or search._new_session()
                return search._run_in_sequence(self.session, step)

        def rule(number: int, name: str) -> Any:
            def call(machine: Machine, step: DrawnCall) -> None:
                machine.take(step)

            call.__name__ = f"call_{number}"
            return stateful.rule(
                step=self._strategies[name].valid | self._strategies[name].preparatory
            )(call)

        def run(decorate: Callable[[Any], Any]) -> None:
            rules = {f"call_{number}": rule(number, name) for number, name in enumerate(names)}
            stateful.run_state_machine_as_test(decorate(type("Calls", (Machine,), rules)))

        examples = self._fuzz_state.options.examples
        hypothesis_search.run(run, examples if invariants else max(1, examples // 4))

    def confirmed_problems(self) -> list[Problem]:
        """Return the problems, except no-op reports for writes that only ever remove data.

        Removing something that is already absent rightly changes nothing.
        """
        removers = self._fuzz_state.effective - self._fuzz_state.additive
        return [
            problem
            for cause, problem in self.problems.items()
            if not (cause.check == "write_changes_nothing" and cause.tool in removers)
        ]

    def no_op_writes(self, names: Sequence[str]) -> list[Problem]:
        """Return a problem for each write that never changed anything, and should have."""
        fuzz_state, found = self._fuzz_state, []
        for name in names:
            cause, no_ops = ProblemKey(name, lost_writes.CHECK), fuzz_state.no_ops[name]
            if name in fuzz_state.effective or cause in self.problems:
                continue
            enough = len(no_ops) >= _MIN_NO_OP_CALLS or name in self._exhausted
            if enough and (why := lost_writes.never_effective(self._target.tools[name], no_ops)):
                accepted, calls = fuzz_state.valid[name].accepted, no_ops[0].calls
                message = (
                    f"reports success, but none of its {accepted} calls changed anything, {why}"
                )
                found.append(Problem(cause, message, calls, calls))
        return [each for each in found if each.cause.check not in fuzz_state.options.skip]

    def _search_single_calls(
        self, name: str, kind: str, last: st.SearchStrategy[DrawnCall]
    ) -> None:
        hypothesis_search = HypothesisSearch(
            self._fuzz_state, f"{self._identity} {kind} {name}", self.problems
        )
        # Writes come first, so that there is something to get, change or refund.
        writes = [
            steps.preparatory
            for other, steps in self._strategies.items()
            if self._target.resets
            and self._target.writes(other)
            and other not in self._costly_tools()
        ]
        before = st.lists(st.one_of(writes), max_size=_MAX_SETUP_CALLS) if writes else st.just([])
        tried: list[DrawnCall] = []

        def example(step: DrawnCall, setup: list[DrawnCall]) -> None:
            tried.append(step)
            hypothesis_search.attempt([*setup, step], lambda: self._run_clamped_first(setup, step))

        examples = self._fuzz_state.options.examples
        hypothesis_search.run(lambda decorate: decorate(given(last, before)(example))(), examples)
        if kind == "valid" and tried:
            if len(tried) < examples:
                self._exhausted.add(name)
            self._send_json_text(tried[0])

    def _send_json_text(self, plain: DrawnCall) -> None:
        """Send JSON as text on purpose, since a short search may never draw any."""
        for step in self._strategies[plain.tool].with_json_text(plain):
            if step.tool not in self._costly_tools():
                for problem in self._run_clamped_first([], step):
                    self.problems.setdefault(problem.cause, problem)

    def _run_clamped_first(self, first: list[DrawnCall], step: DrawnCall) -> list[Problem]:
        """Try the call with small numbers first, as a size of 2**32 could exhaust memory."""
        clamped = self._strategies[step.tool].clamped(step, self._number_limit)
        if clamped and not self._should_skip(clamped):
            problems = self._run_calls(first, clamped)
            if any(each.cause.check in ("huge_reply", "hang") for each in problems):
                return problems
        return [] if self._should_skip(step) else self._run_calls(first, step)

    def _run_in_sequence(self, session: FuzzSession, step: DrawnCall) -> list[Problem]:
        """Make a call, with small numbers first unless single calls have tried the tool's sizes."""
        strategies, problems = self._strategies[step.tool], []
        tried = step.tool in self._searched
        for each in (None if tried else strategies.clamped(step, self._number_limit), step):
            if each and not (session.ended or self._should_skip(each)):
                problems += contract_checks.check_call(session, strategies.call(each, session))
        return problems

    @property
    def _number_limit(self) -> int:
        return 2 * self._fuzz_state.options.max_reply

    def _should_skip(self, step: DrawnCall) -> bool:
        if step.tool in self._fuzz_state.hung:
            return True
        return step.tool in self._fuzz_state.oversized and is_large(step, self._number_limit)

    def _run_calls(self, first: list[DrawnCall], last: DrawnCall) -> list[Problem]:
        session = self._new_session()
        for step in first:
            if self._should_skip(step):
                continue
            problems = contract_checks.check_call(
                session, self._strategies[step.tool].call(step, session)
            )
            if session.ended or problems:
                chosen = self._fuzz_state.options.tools
                new = [each for each in problems if each.cause not in self.problems]
                if new and (chosen is None or step.tool in chosen or new[0].costly):
                    return new
            if session.ended:
                return []
        return contract_checks.check_call(session, self._strategies[last.tool].call(last, session))

    def _new_session(self) -> FuzzSession:
        """Start a session on a fresh world, and call the reads that list its contents."""
        if self._listings is None:
            self._listings = self._find_listings()
        session = FuzzSession(self._fuzz_state)
        for call in self._listings:
            session.send(call)
        if self._listings:
            session.refresh_state()
        return session

    def _find_listings(self) -> list[FuzzCall]:
        found = []
        for name, steps in self._strategies.items() if len(self._strategies) > 1 else ():
            if not self._target.writes(name) and (sent := steps.plainest()) is not None:
                session, call = FuzzSession(self._fuzz_state), FuzzCall(name, sent)
                before, outcome = session.state, session.send(call)
                is_text = not isinstance(outcome.data, dict | list)
                useful = outcome.kind == "reply" and outcome.data and not (sent and is_text)
                small = len(repr(outcome.data)) <= self._fuzz_state.options.max_reply
                if useful and small and before == session.refresh_state():
                    found.append((is_text, name, call))
        return [call for *_, call in sorted(found)[:_MAX_LISTINGS]]

    def _costly_tools(self) -> set[str]:
        return self._fuzz_state.hung | {
            each.cause.tool for each in self.problems.values() if each.costly
        }
