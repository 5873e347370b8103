"""Runs one Hypothesis search, which collects and shrinks every distinct problem that it finds."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import hypothesis
from hypothesis.database import ExampleDatabase
from hypothesis.errors import Flaky

from chaos._fuzz.contract_checks import check_calls_in_new_world
from chaos._fuzz.fuzz_state import FuzzState, Problem, ProblemKey
from chaos.core.seeding import derive

_MAX_ROUNDS = 4
_MAX_COSTLY_REPEATS = 12
_MAX_SERVER_DEATHS = 4
_SHRINK_TIMEOUT_DIVISOR = 10


class ProblemFound(Exception):
    pass


@cache
def _exception_type(cause: ProblemKey) -> type[ProblemFound]:
    """Return one exception type per problem, since Hypothesis shrinks each type separately."""
    return type("Found", (ProblemFound,), {})


class _PrefixedDatabase(ExampleDatabase):
    """A view of the user's example database, with this search's label before each key."""

    def __init__(self, database: ExampleDatabase, label: str, *, allow_delete: bool) -> None:
        super().__init__()
        self._database, self._label, self._allow_delete = database, label.encode(), allow_delete

    def save(self, key: bytes, value: bytes) -> None:
        self._database.save(self._label + key, value)

    def fetch(self, key: bytes) -> Iterable[bytes]:
        return self._database.fetch(self._label + key)

    def delete(self, key: bytes, value: bytes) -> None:
        # In a later round an example passes only because its problem is already known.
        if self._allow_delete:
            self._database.delete(self._label + key, value)


class HypothesisSearch:
    def __init__(self, fuzz_state: FuzzState, label: str, known: dict[ProblemKey, Problem]) -> None:
        self._fuzz_state, self._label, self._known = fuzz_state, label, known
        self._smallest: dict[ProblemKey, Problem] = {}
        self._first_hang: Problem | None = None
        self._failed: dict[str, Problem] = {}
        self._costly_repeats = 0
        self._setup_error: Exception | None = None

    def attempt(self, example: object, check: Callable[[], list[Problem]]) -> None:
        """Run the example, and raise for Hypothesis if it shows a new problem."""
        problem = self._failed.get(name := repr(example))
        if problem is None and not self._setup_error and self._costly_repeats < _MAX_COSTLY_REPEATS:
            try:
                new = [each for each in check() if each.cause not in self._known]
            except Exception as error:  # An error in the user's setup, which must not be shrunk.
                self._setup_error, new = error, []
            problem = new[0] if new else None
            if problem and problem.costly:
                hung = problem.cause.check == "hang"
                self._costly_repeats += 1 if hung else _MAX_COSTLY_REPEATS // _MAX_SERVER_DEATHS
                if hung:
                    self._first_hang = self._first_hang or problem
                    self._fuzz_state.seconds = (
                        self._fuzz_state.options.seconds / _SHRINK_TIMEOUT_DIVISOR
                    )
        if problem and problem.cause not in self._known:
            self._failed[name] = self._smallest[problem.cause] = problem
            raise _exception_type(problem.cause)

    def run(self, search: Callable[[Callable[[Any], Any]], object], examples: int) -> None:
        """Repeat the search until it finds nothing new.

        `search` must apply the decorator that it is given to its Hypothesis test, and run it.
        """
        for number in range(_MAX_ROUNDS):
            self._smallest.clear()
            self._failed.clear()
            try:
                with suppress(ProblemFound, Flaky):
                    search(self._decorator(number, examples))
            except BaseExceptionGroup as group:
                if rest := group.split((ProblemFound, Flaky))[1]:
                    raise rest from None
            finally:
                self._fuzz_state.seconds = self._fuzz_state.options.seconds
            if self._setup_error:
                raise self._setup_error
            for cause, problem in self._smallest.items():
                # Shrinking uses a shorter timeout, so confirm a hang with the full one.
                first = self._first_hang if self._first_hang and cause.check == "hang" else problem
                again = (
                    [problem]
                    if first is problem
                    else check_calls_in_new_world(self._fuzz_state, problem.calls)
                )
                for each in (*again, first):
                    if each.cause == cause:
                        self._known.setdefault(cause, each)
            if self._costly_repeats or not self._smallest:
                return

    def _decorator(self, number: int, examples: int) -> Callable[[Any], Any]:
        default = hypothesis.settings().database
        remembers = default is not None and self._fuzz_state.options.seed is None
        phase = hypothesis.Phase
        settings = hypothesis.settings(
            max_examples=examples,
            stateful_step_count=12,
            derandomize=False,
            database=_PrefixedDatabase(default, self._label, allow_delete=not number)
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
        seed = hypothesis.seed(derive(self._fuzz_state.seed, self._label.partition(" ")[2], number))
        return lambda test: settings(seed(test))  # In this order, as a seed drops the database.
