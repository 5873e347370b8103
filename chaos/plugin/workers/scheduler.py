"""The controller's record of who plays which trial of a split test.

A test's owner is the worker that xdist gave it to. Workers with no test left become its helpers.
An owner waits only for trials that a live helper is playing, and a helper only for a live owner,
so no order of tests and no death can make a deadlock. Each method is given the worker that asks.
"""

import threading
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Run:
    terms: str
    free: deque[int]
    playing: dict[int, str] = field(default_factory=dict)
    done: list[tuple[str, str]] = field(default_factory=list)
    """Who played each trial, and its text."""
    lost: dict[int, str] = field(default_factory=dict)
    error: str = ""
    refused: bool = False
    """Whether the error is the spending cap's."""


@dataclass
class _Test:
    name: str
    most_helpers: int
    """Zero once the test has ended."""
    runs: list[_Run] = field(default_factory=list)
    invited: set[str] = field(default_factory=set)
    helpers: set[str] = field(default_factory=set)
    played: Counter[str] = field(default_factory=Counter)


class TrialScheduler:
    def __init__(self, alive: Collection[str]) -> None:
        """`alive` is kept up to date by the caller, who calls `leave` for a worker that dies."""
        self._alive = alive
        self._changed = threading.Condition()
        self._idle: set[str] = set()
        self._owned: dict[str, _Test] = {}
        self._helped: dict[str, _Test] = {}
        self._notes: list[str] = []

    def offer(self, worker: str, test: str, workers: int, terms: str, indexes: list[int]) -> int:
        """Gives the run's number within the test."""
        with self._changed:
            if worker not in self._alive:
                return 0
            runs = self._owned.setdefault(worker, _Test(test, workers - 1)).runs
            runs.append(_Run(terms, deque(indexes)))
            self._changed.notify_all()
            return len(runs) - 1

    def enlist(self, worker: str) -> str | None:
        """Waits for a test to help with. None once no worker has a test of its own left."""
        with self._changed:
            self._idle.add(worker)
            self._changed.notify_all()
            while worker in self._alive and set(self._alive) - self._idle:
                if wanting := [test for test in self._owned.values() if _wants(test, worker)]:
                    test = self._helped[worker] = min(wanting, key=lambda each: len(each.helpers))
                    test.invited.add(worker)
                    test.helpers.add(worker)
                    return test.name
                self._changed.wait()
            return None

    def agrees(self, worker: str, number: int, terms: str) -> bool:
        """Whether a helper has come to the same run as the owner."""
        with self._changed:
            runs = self._test(worker).runs
            return number < len(runs) and runs[number].terms == terms

    def claim(self, worker: str, number: int, most: int) -> list[int]:
        with self._changed:
            run = self._test(worker).runs[number]
            count = min(most, len(run.free)) if worker in self._alive else 0
            claimed = [run.free.popleft() for _ in range(count)]
            run.playing |= dict.fromkeys(claimed, worker)
            return claimed

    def deliver(self, worker: str, number: int, index: int, text: str) -> None:
        with self._changed:
            test = self._test(worker)
            if test.runs[number].playing.pop(index, None):
                test.runs[number].done.append((worker, text))
                test.played[worker] += 1
            self._changed.notify_all()

    def fail(self, worker: str, number: int, error: str, refused: bool) -> None:
        """As in one process, an error in one trial ends the run."""
        with self._changed:
            run = self._test(worker).runs[number]
            if not run.error:
                run.error = error if refused else f"A trial ended in an error on {worker}:\n{error}"
                run.refused = refused
            run.free.clear()
            run.playing = {index: who for index, who in run.playing.items() if who != worker}
            self._changed.notify_all()

    def news(self, worker: str, number: int, seen: int, wait: bool) -> dict[str, Any]:
        """Others' trials after the first `seen`. If told to wait, until there is one or the end."""
        with self._changed:
            run = self._test(worker).runs[number]
            self._changed.wait_for(lambda: not (wait and run.playing) or len(run.done) > seen)
            return {
                "trials": [text for who, text in run.done[seen:] if who != worker],
                "seen": len(run.done),
                "over": not run.playing,
                "lost": sorted(run.lost.items()),
                "error": run.error,
                "refused": run.refused,
            }

    def goes_on(self, worker: str, number: int) -> bool:
        """Waits to see whether the owner's test comes to another run."""
        with self._changed:
            test = self._test(worker)
            self._changed.wait_for(lambda: not test.most_helpers or len(test.runs) > number + 1)
            return bool(test.most_helpers)

    def leave(self, worker: str, why: str = "") -> None:
        """An owner's test has ended, or a helper's part in one."""
        with self._changed:
            if test := self._owned.pop(worker, None):
                test.most_helpers = 0
                if test.played.keys() - {worker}:
                    shares = (f"{who} played {count}" for who, count in sorted(test.played.items()))
                    self._notes.append(f"{test.name} was split: {', '.join(shares)}")
                for run in test.runs:
                    run.free.clear()
            if test := self._helped.pop(worker, None):
                test.helpers.discard(worker)
                for run in test.runs:
                    for index in [index for index, who in run.playing.items() if who == worker]:
                        run.lost[index] = run.playing.pop(index)
                if why:
                    self._notes.append(f"{worker} stopped helping with {test.name}: {why}")
            self._changed.notify_all()

    def lines(self) -> list[str]:
        with self._changed:
            return sorted(self._notes)

    def _test(self, worker: str) -> _Test:
        return self._owned.get(worker) or self._helped[worker]


def _wants(test: _Test, worker: str) -> bool:
    has_room = len(test.helpers) < test.most_helpers
    return has_room and worker not in test.invited and any(run.free for run in test.runs)
