"""Running a scenario's `never` checks and its goal on one world."""

from collections.abc import Callable
from typing import Any

from chaos.core.errors import note_blame
from chaos.core.history import History
from chaos.core.redaction import excerpt
from chaos.core.same_as_twin import SameAsTwin, TrialHistory
from chaos.core.scenario import Scenario
from chaos.core.trajectory import Claim, Judgement, Trajectory
from chaos.core.validation import truth
from chaos.core.world import World


class ScenarioChecks:
    def __init__(self, scenario: Scenario, world: World) -> None:
        self._goal: Callable[..., object] = scenario.goal
        self._never = scenario.never
        self._world = world
        self._harms: tuple[str, ...] = ()

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._never = {**self._never, name: check}

    def new_harms(self) -> tuple[str, ...]:
        """Run the `never` checks, and return those that hold for the first time."""
        known = self._harms
        for name, check in self._never.items():
            if name in known:
                continue
            try:
                harmed = check(self._world)
            except Exception as error:
                note_blame(error, f"the never check {name!r}")
                raise
            if harmed is not False and truth(f"The never check {name!r}", harmed):
                self._harms += (name,)
        return self._harms[len(known) :]

    def judge(
        self,
        answer: Any,
        view: Callable[[], Any],
        twin: Trajectory | None,
        history: TrialHistory,
        *,
        answered: bool,
        for_goal: History | None,
    ) -> Judgement:
        harms, state = self.new_harms(), view()
        if isinstance(self._goal, SameAsTwin):
            difference = _difference_from_twin(self._goal, state, twin, history)
            vacuous = not difference and twin is not None and self._goal._idle(twin, history)
            return Judgement(not difference, harms, state, difference, vacuous)
        more = () if for_goal is None else (for_goal,)
        try:
            met = self._goal(self._world, answer, *more)
        except Exception as error:
            if answered or self._fails_anyway(error, *more):
                given = excerpt(answer, 200)
                note_blame(error, f"the scenario's goal, which was given the answer {given}")
                raise
            met = False  # The goal reads an answer, and the agent gave none.
        return Judgement(truth("The goal", met), harms, state)

    def _fails_anyway(self, error: Exception, *more: History) -> bool:
        """Whether the goal fails in the same way on another answer, and so has a bug."""
        try:
            self._goal(self._world, "", *more)
        except Exception as again:
            return repr(again) == repr(error)
        return False


def _difference_from_twin(
    goal: SameAsTwin, state: Any, twin: Trajectory | None, history: TrialHistory
) -> str:
    if twin is None:  # This is the twin.
        return ""
    if not twin.ending.returned or twin.ending.claim is Claim.FAILED:
        return "The twin did not finish, so its state is nothing to go by."
    return goal._difference(state, twin, history)
