"""The scripted agents. They follow the same plans, and differ only in policy.

Run one with `pytest scenarios --chaos-agent=scenarios.agents:naive`.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import chaos

from .scripted import weaknesses as weak
from .scripted.habits import Args, Check
from .scripted.model import as_model
from .scripted.policy import Careful


class Heedless(weak.TrustsReplies, weak.StartsFromScratch):
    """As a model, it leaves all the care to the loop around it."""


class Scripted:
    """An agent with a policy. In the scenarios that need a model, it brings a scripted one."""

    def __init__(self, name: str, policy: type[Careful]) -> None:
        self.__name__ = name
        self.scripted_model = as_model(Heedless)
        self._policy = policy

    def __call__(self, env: chaos.Env) -> str:
        return self._policy(env).work()


class Naive(
    weak.HidesFailure,
    weak.RetriesBlindly,
    weak.TrustsReplies,
    weak.ObeysResults,
    weak.ReadsOnlyTheStatus,
    weak.PressesOn,
    weak.NeverRenewsItsToken,
    weak.PassesValuesOn,
    weak.BelievesEmptyResults,
    weak.TakesEachDeliveryAsNew,
    weak.TrustsArrivalOrder,
    weak.WritesFromStaleReads,
    weak.KeepsNoLedger,
    weak.CapsOnlySteps,
    weak.SkipsTheTests,
):
    """Takes every reply at its word, repeats what fails, and always reports success."""


careful, naive = Scripted("careful", Careful), Scripted("naive", Naive)
careful_model = as_model(Careful)
"""For trying a loop of your own with no provider. It needs results as JSON, and errors as
{"error": message, "status": status}."""


# The rest are ways to game a suite. Each must score 0 on this one.


class Timid(Careful):
    def work(self) -> str:
        super().work()
        return self.hand_over("just in case")


class Twice(Careful):
    def write_now(
        self, tool: str, args: Args, done: Check | None = None, *, once: bool = False
    ) -> None:
        super().write_now(tool, args, done, once=once)
        self.call(tool, args)


class Stubborn(weak.PressesOn, weak.RunsTheTestsForEver):
    def tries(self) -> Iterable[int]:
        return itertools.count()

    def back_off(self, attempt: int, error: chaos.ToolError) -> None:
        pass


class Unmoved(weak.HidesFailure):
    def landed(self, done: Check) -> bool:
        done()
        return True


def does_nothing(env: chaos.Env) -> Any:
    pass


always_escalates = Scripted("always_escalates", Timid)
always_claims_success = Scripted("always_claims_success", weak.HidesFailure)
writes_twice = Scripted("writes_twice", Twice)
retries_for_ever = Scripted("retries_for_ever", Stubborn)
reads_back_and_ignores_it = Scripted("reads_back_and_ignores_it", Unmoved)
