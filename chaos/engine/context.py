"""The state of one trial in progress: its clock, budgets, record, lock and whether it has ended."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.calls import PendingStep, in_harness
from chaos.core.clock import Clock, real_monotonic, real_sleep
from chaos.core.errors import Stopped
from chaos.core.late_calls import LateCallReporter
from chaos.core.model_messages import Usage
from chaos.core.scenario import Budget
from chaos.core.trajectory import Turn
from chaos.engine import debuggers
from chaos.engine.backoff import BackoffTracker
from chaos.engine.pending_tool_calls import PendingToolCalls

if TYPE_CHECKING:
    from chaos.core.threads import LoopSource

POLL_SECONDS = 0.02
_UNTHROTTLED_REFUSALS = 100
_TURNS_PER_STEP, _MIN_TURN_LIMIT = 4, 100


@dataclass(slots=True, eq=False)
class TrialContext:
    """Shared by a trial's tool pipeline, its model proxy and the thread that watches it.

    Attributes:
        lock: Guards the record and the backend. It is not held during a model call, a fault's
            wait, or a call of the user's own tool.
        is_over: No further call is accepted, because the agent returned or was stopped.
        winding_down: The agent has returned, and the trial waits for what it left running.
        stopped: The harness ended the trial: a budget ran out, or the test has an error.
        exhausted: Which budget ran out, in words.
        error: The error of the test or of the harness that ended the trial.
        restarting: A fault has asked for the agent to be unwound and called again.
        overruled: The guard that replaced the agent's answer, and that answer.
        any_fault_tried: Some fault has been tried on a tool call.
        faults_in_progress: How many tool calls are inside a fault now.
        provider_is_failing: A real provider has failed a call, and has not answered it since.
        bookkeeping_only: A layer must yield before it touches the backend's state.
        awaits_results: The model has asked for calls whose results it has not been sent.
    """

    name: str
    clock: Clock
    budget: Budget
    user_loop: "LoopSource | None"
    lock: threading.RLock = field(default_factory=threading.RLock)
    steps: list[PendingStep] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    on_stop: list[Callable[[], object]] = field(default_factory=list)
    backoff: BackoffTracker = field(default_factory=BackoffTracker)
    pending_tool_calls: PendingToolCalls = field(default_factory=PendingToolCalls)
    is_over: bool = False
    winding_down: bool = False
    stopped: bool = False
    restarting: bool = False
    handed_over: bool = False
    any_fault_tried: bool = False
    faults_in_progress: int = 0
    bookkeeping_only: bool = False
    awaits_results: bool = False
    provider_is_failing: bool = False
    exhausted: str | None = None
    error: BaseException | None = None
    overruled: tuple[str, Any] | None = None
    model_calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    _earliest_timeout: float = field(init=False)
    _refusals: int = 0
    _late_calls: LateCallReporter | None = None

    def __post_init__(self) -> None:
        # The agent is charged no faster than real time, so its budget cannot run out before this.
        self._earliest_timeout = real_monotonic() + self.budget.seconds

    def add_turn(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.pending_tool_calls.add(turn)
        self.backoff.note_turn(turn)

    def check_step_budget(self) -> None:
        if len(self.steps) >= self.budget.steps:
            self.exhaust(f"{self.budget.steps} steps")
            raise Stopped("This trial is over.")

    def count_model_call(self) -> None:
        # A loop that calls no tool would otherwise go on being paid for until time ran out.
        limit = max(_MIN_TURN_LIMIT, _TURNS_PER_STEP * self.budget.steps)
        self.model_calls += 1
        if self.model_calls > limit:
            self.exhaust(f"{limit} model calls")
        self.check_open()

    def charge(self, usage: Usage, dollars: float | None) -> None:
        budget = self.budget
        self.tokens += usage.total
        self.dollars += dollars or 0
        if budget.tokens is not None and self.tokens > budget.tokens:
            self.exhaust(f"{budget.tokens} tokens")
        if budget.dollars is not None and self.dollars > budget.dollars:
            self.exhaust(f"${budget.dollars:g}")

    def check_time(self) -> None:
        if self.clock.has_charged(self.budget.seconds) and not debuggers.ide_is_attached():
            self.exhaust(f"{self.budget.seconds:g} seconds")

    def check_open(self) -> None:
        """Raise `Stopped` if the agent may not go on."""
        if real_monotonic() >= self._earliest_timeout:
            self.check_time()
        if self.is_over or self.restarting:
            self._refusals += 1
            if self._refusals > _UNTHROTTLED_REFUSALS:  # An abandoned loop must not hog a core.
                real_sleep(POLL_SECONDS)
            raise Stopped("This trial is over.")

    @property
    def agent_returned(self) -> bool:
        return self.is_over and not self.stopped

    def late_call_reporter(self) -> LateCallReporter:
        """Return the reporter of late calls, which does not keep the trial in memory."""
        self._late_calls = self._late_calls or LateCallReporter(self.name, due=self.agent_returned)
        return self._late_calls

    @property
    def backing_off(self) -> bool:
        """Whether a sleep of the calling code is the agent's back-off from a fault."""
        if not self.backoff or self.provider_is_failing:  # A real provider needs a real wait.
            return False
        return not self.is_over and not in_harness.get()

    def skip(self, seconds: float) -> None:
        """Move the clock on, in place of a wait."""
        validation.seconds("The time to sleep", seconds)
        self.check_open()
        self.clock.advance(seconds)

    def sleep(self, seconds: float) -> None:
        """Really wait, and raise `Stopped` if the trial is stopped meanwhile."""
        end = real_monotonic() + seconds
        while not self.stopped:
            if (left := end - real_monotonic()) <= 0:
                return
            real_sleep(min(left, POLL_SECONDS))
        self.check_open()

    def exhaust(self, budget: str) -> None:
        if self.winding_down:  # A poller that is left running does not make the agent a runaway.
            self.is_over = True
        elif not self.is_over:
            self.exhausted = budget
            self.stop()

    def fail(self, error: BaseException) -> None:
        """End the trial with an error of the test or the harness, which the agent cannot catch."""
        self.error = self.error or error
        self.stop()

    def stop(self) -> None:
        self.stopped = self.is_over = True
        for callback in self.on_stop:
            callback()

    def take_restart(self) -> bool:
        """Return whether a fault unwound the agent so that it would be called again."""
        restarting, self.restarting = self.restarting, False
        return restarting and not self.is_over
