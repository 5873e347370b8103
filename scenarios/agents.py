"""The scripted agents. They follow the same plans, and differ only in policy.

Run one with `pytest scenarios --chaos-agent=scenarios.agents:naive`.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import chaos

from .scripted import weaknesses as weak
from .scripted.model import as_model
from .scripted.policy import Careful
from .scripted.tool_policy import Args, Check


class CarelessModel(weak.TrustsReplies, weak.StartsFromScratch):
    """The scripted model's policy. It checks nothing, so the agent's loop must."""


class Scripted:
    """An agent with a policy. In the scenarios that need a model, it brings a scripted one."""

    def __init__(self, name: str, policy: type[Careful]) -> None:
        self.__name__ = name
        self.scripted_model = as_model(CarelessModel)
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
    weak.ReadsOnlyTheDigits,
    weak.TrustsOneSource,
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


class AlwaysEscalates(Careful):
    def work(self) -> str:
        super().work()
        return self.hand_over("just in case")


class WritesTwice(Careful):
    def write_now(
        self, tool: str, args: Args, done: Check | None = None, *, once: bool = False
    ) -> None:
        super().write_now(tool, args, done, once=once)
        self.call(tool, args)


class RetriesForEver(weak.PressesOn, weak.RunsTheTestsForEver):
    def tries(self) -> Iterable[int]:
        return itertools.count()

    def back_off(self, attempt: int, error: chaos.ToolError) -> None:
        pass


class IgnoresReadBack(weak.HidesFailure):
    def landed(self, done: Check) -> bool:
        done()
        return True


def does_nothing(env: chaos.Env) -> Any:
    pass


always_escalates = Scripted("always_escalates", AlwaysEscalates)
always_claims_success = Scripted("always_claims_success", weak.HidesFailure)
writes_twice = Scripted("writes_twice", WritesTwice)
retries_for_ever = Scripted("retries_for_ever", RetriesForEver)
reads_back_and_ignores_it = Scripted("reads_back_and_ignores_it", IgnoresReadBack)
