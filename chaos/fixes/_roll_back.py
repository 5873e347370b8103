"""The `RollBack` guard, which undoes changes to a repo that made its tests worse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core.guard import Guard, GuardContext, GuardedCall, GuardToolInfo, PastCall
from chaos.fixes._call_matching import Steps, try_read
from chaos.scoring.findings.evidence import listed

_TESTS = "run_tests"


@dataclass(frozen=True)
class _GoodState:
    checkpoint: int | PastCall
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
        if call.writes and self._last_good(call) is None:
            yield from self._checkpoint_or_restore(call, (yield from try_read(call, _TESTS, {})))
        elif call.tool == _TESTS:
            reply = yield call.proceed()
            if broken := (yield from self._checkpoint_or_restore(call, reply)):
                note = (
                    f"Your changes since the last good test run broke {listed(broken)}, so they "
                    "have been undone. This output is from before that."
                )
                return {"rolled_back": note, **reply}
        return None

    def review(self, answer: Any, work: GuardContext) -> Steps:
        if (good := self._last_good(work)) and _written_since(good, work):
            yield from self._checkpoint_or_restore(work, (yield from try_read(work, _TESTS, {})))

    def _last_good(self, work: GuardContext) -> _GoodState | None:
        """Return the last good state. Initially, that is the best test run in the history."""
        if "good" not in self.state:
            good = None
            for calls, earlier in enumerate(work.history, 1):
                failed = _failed(earlier.reply) if earlier.tool == _TESTS else None
                if failed is not None and not (good and _broken(good.failed, failed)):
                    good = _GoodState(earlier, failed, calls)
            self.state["good"] = good
        found: _GoodState | None = self.state["good"]
        return found

    def _checkpoint_or_restore(self, work: GuardContext, reply: Any) -> Steps:
        """Checkpoint the repo, or roll it back if tests broke. Return the tests that broke."""
        good, failed = self._last_good(work), _failed(reply)
        if good and failed is not None and _broken(good.failed, failed):
            if not _written_since(good, work):
                return []
            failed = _failed((yield from try_read(work, _TESTS, {})))  # It may only be flaky.
            if failed is not None and (broken := _broken(good.failed, failed)):
                yield work.restore(good.checkpoint)
                self.state["good"] = _GoodState(good.checkpoint, good.failed, len(work.history))
                return broken
        if failed is not None:
            self.state["good"] = _GoodState((yield work.checkpoint()), failed, len(work.history))
        return []


def _written_since(good: _GoodState, work: GuardContext) -> bool:
    return any(each.writes and each.reached for each in work.history[good.calls :])


def _failed(reply: Any) -> frozenset[str] | None:
    """Return the ids of the failed tests, or None if the reply does not say."""
    failed = reply.get("failed") if isinstance(reply, dict) else None
    if not isinstance(failed, list) or (reply.get("exit_code") and not failed):
        return None
    return frozenset(map(str, failed))


def _broken(before: frozenset[str], now: frozenset[str]) -> list[str]:
    """Return the new failures if the run is worse. An import error counts, as it hides tests."""
    new = sorted(test for test in now - before if test.partition("::")[0] not in before)
    hides = any(test.endswith(".py") and "::" not in test for test in new)
    return new if hides or len(new) > len(before - now) else []
