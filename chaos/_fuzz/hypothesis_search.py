"""One Hypothesis search, for every problem that its calls can show, each at its smallest."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import hypothesis
from hypothesis.database import ExampleDatabase
from hypothesis.errors import Flaky

from chaos._fuzz.contract_checks import play_afresh
from chaos._fuzz.fuzz_state import Cause, FuzzState, Problem
from chaos.core.seeding import derive

_ROUNDS = 4
_COSTLY_REPEATS = 12
_DEATHS = 4
_IMPATIENCE = 10


class ProblemFound(Exception):
    pass


@cache
def _found(cause: Cause) -> type[ProblemFound]:
    """Hypothesis tells failures apart by their type, and shrinks each."""
    return type("Found", (ProblemFound,), {})


class _Shelf(ExampleDatabase):
    """The user's example database, under a key of this search's own."""

    def __init__(self, database: ExampleDatabase, label: str, *, forgets: bool) -> None:
        super().__init__()
        self._database, self._label, self._forgets = database, label.encode(), forgets

    def save(self, key: bytes, value: bytes) -> None:
        self._database.save(self._label + key, value)

    def fetch(self, key: bytes) -> Iterable[bytes]:
        return self._database.fetch(self._label + key)

    def delete(self, key: bytes, value: bytes) -> None:
        # In a later round an example passes only because its problem is already known.
        if self._forgets:
            self._database.delete(self._label + key, value)


class HypothesisSearch:
    def __init__(self, bench: FuzzState, label: str, known: dict[Cause, Problem]) -> None:
        self._bench, self._label, self._known = bench, label, known
        self._smallest: dict[Cause, Problem] = {}
        self._first_hang: Problem | None = None
        self._failed: dict[str, Problem] = {}
        self._spent = 0
        self._stopped: Exception | None = None

    def attempt(self, example: object, play: Callable[[], list[Problem]]) -> None:
        """Raise, for Hypothesis to see, if `play` shows a new problem."""
        problem = self._failed.get(name := repr(example))
        if problem is None and not self._stopped and self._spent < _COSTLY_REPEATS:
            try:
                new = [each for each in play() if each.cause not in self._known]
            except Exception as error:  # The test's own, which is not for shrinking.
                self._stopped, new = error, []
            problem = new[0] if new else None
            if problem and problem.costly:
                hung = problem.cause.check == "hang"
                self._spent += 1 if hung else _COSTLY_REPEATS // _DEATHS
                if hung:
                    self._first_hang = self._first_hang or problem
                    self._bench.seconds = self._bench.options.seconds / _IMPATIENCE
        if problem and problem.cause not in self._known:
            self._failed[name] = self._smallest[problem.cause] = problem
            raise _found(problem.cause)

    def run(self, search: Callable[[Callable[[Any], Any]], object], examples: int) -> None:
        """`search` applies the decorator that it is given to its test, and runs it."""
        for number in range(_ROUNDS):
            self._smallest.clear()
            self._failed.clear()
            try:
                with suppress(ProblemFound, Flaky):
                    search(self._decorator(number, examples))
            except BaseExceptionGroup as group:
                if rest := group.split((ProblemFound, Flaky))[1]:
                    raise rest from None
            finally:
                self._bench.seconds = self._bench.options.seconds
            if self._stopped:
                raise self._stopped
            for cause, problem in self._smallest.items():
                # While shrinking, a call that is merely slow is cut off too.
                first = self._first_hang if self._first_hang and cause.check == "hang" else problem
                again = [problem] if first is problem else play_afresh(self._bench, problem.calls)
                for each in (*again, first):
                    if each.cause == cause:
                        self._known.setdefault(cause, each)
            if self._spent or not self._smallest:
                return

    def _decorator(self, number: int, examples: int) -> Callable[[Any], Any]:
        default = hypothesis.settings().database
        remembers = default is not None and self._bench.options.seed is None
        phase = hypothesis.Phase
        settings = hypothesis.settings(
            max_examples=examples,
            stateful_step_count=12,
            derandomize=False,
            database=_Shelf(default, self._label, forgets=not number)
            if default is not None and remembers
            else None,
            deadline=None,
            phases=[phase.reuse, phase.generate, phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=True,
            verbosity=hypothesis.Verbosity.quiet,
            print_blob=False,
        )
        # The label holds a module's name, which differs between pytest and a script.
        seed = hypothesis.seed(derive(self._bench.seed, self._label.partition(" ")[2], number))
        return lambda test: settings(seed(test))  # In this order, as a seed drops the database.
