"""Assigns the trials of a split test to workers. It runs on the controller.

A test's owner is the worker that xdist gave it to. Workers with no test left become its helpers.
An owner waits only for trials that a live helper is running, and a helper only for a live owner,
so no order of tests and no death can make a deadlock. Methods take the calling worker's id.
"""

import threading
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _SplitRun:
    signature: str
    free: deque[int]
    running: dict[int, str] = field(default_factory=dict)
    done: list[tuple[str, str]] = field(default_factory=list)
    """The worker that ran each trial, and the trial as JSON."""
    lost: dict[int, str] = field(default_factory=dict)
    error: str = ""
    cause: str = ""
    """Whose the error is: "cap" for the spending cap, "provider" for the model's, or else empty."""


@dataclass
class _SplitTest:
    name: str
    max_helpers: int
    """Zero once the test has ended."""
    runs: list[_SplitRun] = field(default_factory=list)
    invited: set[str] = field(default_factory=set)
    helpers: set[str] = field(default_factory=set)
    completed: Counter[str] = field(default_factory=Counter)


class TrialScheduler:
    def __init__(self, alive: Collection[str]) -> None:
        """The caller keeps `alive` up to date, and calls `leave` for a worker that dies."""
        self._alive = alive
        self._changed = threading.Condition()
        self._idle: set[str] = set()
        self._owned: dict[str, _SplitTest] = {}
        self._helped: dict[str, _SplitTest] = {}
        self._notes: list[str] = []

    def offer(
        self, worker: str, test: str, workers: int, signature: str, indexes: list[int]
    ) -> int:
        """Make a run's trials available to helpers, and return its number within the test."""
        with self._changed:
            if worker not in self._alive:
                return 0
            runs = self._owned.setdefault(worker, _SplitTest(test, workers - 1)).runs
            runs.append(_SplitRun(signature, deque(indexes)))
            self._changed.notify_all()
            return len(runs) - 1

    def wait_for_work(self, worker: str) -> str | None:
        """Wait for a test to help with. Return None once every worker is idle."""
        with self._changed:
            self._idle.add(worker)
            self._changed.notify_all()
            while worker in self._alive and set(self._alive) - self._idle:
                if candidates := [
                    test for test in self._owned.values() if _needs_helper(test, worker)
                ]:
                    test = self._helped[worker] = min(
                        candidates, key=lambda each: len(each.helpers)
                    )
                    test.invited.add(worker)
                    test.helpers.add(worker)
                    return test.name
                self._changed.wait()
            return None

    def matches_run(self, worker: str, number: int, signature: str) -> bool:
        """Whether a helper's run has the same signature as the owner's."""
        with self._changed:
            runs = self._test(worker).runs
            return number < len(runs) and runs[number].signature == signature

    def claim(self, worker: str, number: int, most: int) -> list[int]:
        with self._changed:
            run = self._test(worker).runs[number]
            count = min(most, len(run.free)) if worker in self._alive else 0
            claimed = [run.free.popleft() for _ in range(count)]
            run.running |= dict.fromkeys(claimed, worker)
            return claimed

    def deliver(self, worker: str, number: int, index: int, text: str) -> None:
        with self._changed:
            test = self._test(worker)
            if test.runs[number].running.pop(index, None):
                test.runs[number].done.append((worker, text))
                test.completed[worker] += 1
            self._changed.notify_all()

    def fail(self, worker: str, number: int, error: str, cause: str) -> None:
        """End a run because of an error in one of its trials, as a serial run would."""
        with self._changed:
            run = self._test(worker).runs[number]
            if not run.error:
                run.error = error if cause else f"A trial ended in an error on {worker}:\n{error}"
                run.cause = cause
            run.free.clear()
            run.running = {index: who for index, who in run.running.items() if who != worker}
            self._changed.notify_all()

    def poll(self, worker: str, number: int, seen: int, wait: bool) -> dict[str, Any]:
        """Return other workers' trials after the first `seen`. With `wait`, block for one."""
        with self._changed:
            run = self._test(worker).runs[number]
            self._changed.wait_for(lambda: not (wait and run.running) or len(run.done) > seen)
            return {
                "trials": [text for who, text in run.done[seen:] if who != worker],
                "seen": len(run.done),
                "over": not run.running,
                "lost": sorted(run.lost.items()),
                "error": run.error,
                "cause": run.cause,
            }

    def has_next_run(self, worker: str, number: int) -> bool:
        """Wait until the owner's test starts another run or ends. True if it started one."""
        with self._changed:
            test = self._test(worker)
            self._changed.wait_for(lambda: not test.max_helpers or len(test.runs) > number + 1)
            return bool(test.max_helpers)

    def leave(self, worker: str, why: str = "") -> None:
        """Remove a worker from the test that it owns or helps with."""
        with self._changed:
            if test := self._owned.pop(worker, None):
                test.max_helpers = 0
                if test.completed.keys() - {worker}:
                    shares = (f"{who} ran {count}" for who, count in sorted(test.completed.items()))
                    self._notes.append(f"{test.name} was split: {', '.join(shares)}")
                for run in test.runs:
                    run.free.clear()
            if test := self._helped.pop(worker, None):
                test.helpers.discard(worker)
                for run in test.runs:
                    for index in [index for index, who in run.running.items() if who == worker]:
                        run.lost[index] = run.running.pop(index)
                if why:
                    self._notes.append(f"{worker} stopped helping with {test.name}: {why}")
            self._changed.notify_all()

    def lines(self) -> list[str]:
        with self._changed:
            return sorted(self._notes)

    def _test(self, worker: str) -> _SplitTest:
        return self._owned.get(worker) or self._helped[worker]


def _needs_helper(test: _SplitTest, worker: str) -> bool:
    has_room = len(test.helpers) < test.max_helpers
    return has_room and worker not in test.invited and any(run.free for run in test.runs)
