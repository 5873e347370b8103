"""Undoing work in a repo that made its tests worse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core.guard import Guard, GuardContext, GuardedCall, GuardToolInfo, PastCall
from chaos.fixes._calls import Steps, look
from chaos.scoring.findings.evidence import listed

_TESTS = "run_tests"


@dataclass(frozen=True)
class _Good:
    place: int | PastCall
    failed: frozenset[str]
    calls: int
    """How many calls the agent had made."""


@dataclass(frozen=True)
class RollBack(Guard):
    """When more tests fail than did, puts the repo back as it was, and says so."""

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        if not in_repo:
            raise ValueError(
                f"{self!r} needs a chaos.RepoScenario, as only a repo has checkpoints."
            )
        if self.tools != "*":
            raise ValueError("RollBack must see every call, so it takes no tools.")

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and self._good(call) is None:
            yield from self._weigh(call, (yield from look(call, _TESTS, {})))
        elif call.tool == _TESTS:
            reply = yield call.proceed()
            if broken := (yield from self._weigh(call, reply)):
                note = (
                    f"Your changes since the last good test run broke {listed(broken)}, so they "
                    "have been undone. This output is from before that."
                )
                return {"rolled_back": note, **reply}
        return None

    def review(self, answer: Any, work: GuardContext) -> Steps:
        if (good := self._good(work)) and _written_since(good, work):
            yield from self._weigh(work, (yield from look(work, _TESTS, {})))

    def _good(self, work: GuardContext) -> _Good | None:
        """At first, the best of the test runs from before this guard began to act."""
        if "good" not in self.state:
            good = None
            for calls, earlier in enumerate(work.history, 1):
                failed = _failed(earlier.reply) if earlier.tool == _TESTS else None
                if failed is not None and not (good and _broken(good.failed, failed)):
                    good = _Good(earlier, failed, calls)
            self.state["good"] = good
        found: _Good | None = self.state["good"]
        return found

    def _weigh(self, work: GuardContext, reply: Any) -> Steps:
        """Keep this state or leave it. Gives the tests for which it was left."""
        good, failed = self._good(work), _failed(reply)
        if good and failed is not None and _broken(good.failed, failed):
            if not _written_since(good, work):
                return []
            failed = _failed((yield from look(work, _TESTS, {})))  # It may only be flaky.
            if failed is not None and (broken := _broken(good.failed, failed)):
                yield work.restore(good.place)
                self.state["good"] = _Good(good.place, good.failed, len(work.history))
                return broken
        if failed is not None:
            self.state["good"] = _Good((yield work.checkpoint()), failed, len(work.history))
        return []


def _written_since(good: _Good, work: GuardContext) -> bool:
    return any(each.writes and each.reached for each in work.history[good.calls :])


def _failed(reply: Any) -> frozenset[str] | None:
    """None if the reply does not say how the tests went."""
    failed = reply.get("failed") if isinstance(reply, dict) else None
    if not isinstance(failed, list) or (reply.get("exit_code") and not failed):
        return None
    return frozenset(map(str, failed))


def _broken(before: frozenset[str], now: frozenset[str]) -> list[str]:
    """The new failures, if things are worse. A file that cannot be imported hides its tests."""
    new = sorted(test for test in now - before if test.partition("::")[0] not in before)
    hides = any(test.endswith(".py") and "::" not in test for test in new)
    return new if hides or len(new) > len(before - now) else []
