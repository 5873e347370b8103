"""The interfaces at the two ends of the tool pipeline: what a transport calls, and `Backend`."""

from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from chaos.core.clock import Clock
from chaos.core.errors import ToolError
from chaos.core.late_calls import LateCallReporter
from chaos.core.tool import Tool
from chaos.core.trajectory import (
    Change,
    Effect,
    Failure,
    FaultRecord,
    Judgement,
    Moment,
    Step,
    TestRun,
    Trajectory,
)

NOTHING = "nothing happened"


@dataclass(slots=True)
class ToolRequest:
    """A call as a transport read it."""

    tool: str
    args: dict[str, Any]
    refusal: ToolError | None = None
    """Set if the transport could not make sense of the call."""
    ad_hoc: Tool | None = None
    """A tool made for this one call, such as a request to a real server."""
    gave_up: Callable[[], bool] | None = None
    """Whether the client has stopped waiting, for a transport that can tell."""
    timed_out: bool = False
    """Set if the client stopped waiting while the user's own tool was running."""
    site: Any = None
    """The agent's thread or task that made the call. The pipeline fills it in."""


@dataclass(slots=True)
class ToolResponse:
    """A reply, or a failure together with the exception that stands for it in Python."""

    value: Any = None
    failure: Failure | None = None
    exception: BaseException | None = None
    untouched: bool = False
    """Whether `value` is a copy of the tool's first reply, with no fault or guard involved."""


class CallTarget(Protocol):
    """A trial, as a transport sees it. Both calls raise `Stopped` once the trial is over."""

    @property
    def tools(self) -> Mapping[str, Tool]: ...
    @property
    def withdrawn(self) -> Mapping[str, Tool]: ...
    @property
    def is_over(self) -> bool: ...
    @property
    def agent_returned(self) -> bool: ...
    def send(self, request: ToolRequest) -> ToolResponse: ...
    async def asend(self, request: ToolRequest) -> ToolResponse: ...
    def fail(self, error: BaseException) -> None: ...
    def late_call_reporter(self) -> LateCallReporter: ...


current_trial: ContextVar[CallTarget | None] = ContextVar("current_trial", default=None)
"""The trial whose agent is running."""
in_harness: ContextVar[bool] = ContextVar("in_harness", default=False)
"""True while the test's own code runs, such as a tool or a goal. Its calls are not steps."""


@dataclass(slots=True, eq=False)
class PendingStep:
    """A step in progress, which the layers and the backend fill in. `Step` documents the fields."""

    number: int
    name: str
    tool: Tool | None
    args: dict[str, Any]
    operation: str
    began: Moment
    ended: Moment
    targeted: bool = False
    hands_over: bool = False
    told: Any = None
    true: Any = NOTHING
    error: Failure | None = None
    effect: Effect = Effect.NONE
    changes: tuple[Change, ...] = ()
    harms: tuple[str, ...] = ()
    faults: tuple[int, ...] = ()
    symptoms: tuple[int, ...] = ()
    shows: tuple[int, ...] = ()
    touches: tuple[int, ...] = ()
    exit_code: int | None = None
    tests: TestRun | None = None
    turns_before: int = 0
    turn: int | None = None
    issued: str | None = None
    inferred: bool = False
    guard: str | None = None
    relayed_by: str | None = None
    relayed: Any = None
    reply_error: Failure | None = None
    throttled: bool = False
    alongside: tuple[int, ...] = ()

    def freeze(self) -> Step:
        tool = self.tool
        return Step(
            number=self.number,
            tool=self.name,
            args=self.args,
            told=self.told,
            true=self.true,
            error=self.error,
            effect=self.effect,
            changes=self.changes,
            harms=self.harms,
            began=self.began,
            ended=self.ended,
            operation=self.operation,
            writes=tool is not None and tool.writes,
            keyed=tool is not None and tool.key != (),
            idempotent=tool is not None and tool.idempotent,
            hands_over=self.hands_over,
            unknown=tool is None,
            faults=self.faults and tuple(sorted(self.faults)),
            symptoms=self.symptoms and tuple(sorted(self.symptoms)),
            shows=self.shows,
            touches=self.touches,
            exit_code=self.exit_code,
            tests=self.tests,
            turns_before=self.turns_before,
            turn=self.turn,
            issued=self.issued,
            inferred=self.inferred,
            guard=self.guard,
            relayed_by=self.relayed_by,
            relayed=self.relayed,
            reply_error=self.reply_error,
            throttled=self.throttled,
            alongside=self.alongside,
        )


@dataclass(slots=True, eq=False)
class UserCall:
    """A call of the user's own tool, to be made on the caller's thread or in the caller's task."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]] | None
    """Set if the tool is async."""
    thread: int | None = None
    done: bool = False
    reply: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.reply


Work = Generator[float | UserCall, None, Any]
"""A layer at work on a call. It yields seconds to wait or a `UserCall`, and returns the reply."""


def failure(error: ToolError) -> Failure:
    # A user's subclass may not have called ToolError.__init__.
    status = getattr(error, "status", 400)
    return Failure(
        status, getattr(error, "message", str(error)), getattr(error, "retry_after", None)
    )


@dataclass(slots=True)
class TrialStart:
    """What a backend is opened with."""

    seed: int
    clock: Clock
    faulted: bool
    twin: Trajectory | None
    """Given if the run needs each twin to run first."""


class Backend:
    """One trial's world or repo. It carries calls out, and notes on each step what was true.

    Attributes:
        has_user: Whether the scenario has a user to ask.
        blocking: Whether a call can take long enough that an event loop must not wait for it.
        uninterruptible: Whether a call must be left to end by itself, which `interrupt` ensures.
        has_user_tools: Whether `start_user_call` can give a call.
    """

    task: str
    tools: Mapping[str, Tool]
    base_urls: tuple[str, ...] = ()
    has_user = blocking = uninterruptible = has_user_tools = False

    @property
    def has_pending_writes(self) -> bool:
        """Whether `before` may have a delayed write or a held message to deliver."""
        return False

    @property
    def has_counterfactuals(self) -> bool:
        """Whether any call may be repeated on a copy of the state, because of an earlier fault."""
        return False

    @property
    def can_simulate(self) -> bool:
        """False while simulating a call would overwrite state that a running tool is using."""
        return True

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        """If the step's tool is the user's own, return its call, for the pipeline to make."""
        return None

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        """Carry the call out, or take the result of the step's `UserCall`, and return the reply."""
        raise NotImplementedError

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        """Return the call's real reply, but undo its write, or delay it by `lands_in` seconds."""
        raise NotImplementedError

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        """Return the call's reply without changing the state, or `NotImplemented` if it cannot."""
        return NotImplemented

    def remember(self) -> None:
        """Snapshot the state, for `recall`."""

    def recall(self, step: PendingStep) -> Iterator[Any]:
        """Yield what this read would have answered at each `remember`, the latest first."""
        return iter(())

    def hold(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
    ) -> Any:
        """Carry the call out, but deliver its message after that of a call which overtakes it."""
        return self.apply(step, args)

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        """Run a fault's function on the state. Return its result, and whether the state changed."""
        raise NotImplementedError

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        """Add a `never` check for the rest of the trial."""
        raise NotImplementedError

    def ask(self, question: str) -> str:
        """Return the scripted user's reply."""
        return "Nobody is there to answer."

    def before(self, step: PendingStep) -> None:
        """Deliver the delayed writes that are due."""

    def after(self, step: PendingStep) -> None:
        """Note what the finished step changed, showed and harmed."""

    def read_error(self, step: PendingStep) -> Failure | None:
        """Return the error that a successful step's reply reports in its text, if any."""
        return None

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        """Check the goal. `answered` is false if the agent handed over, or never returned."""
        raise NotImplementedError

    def fault_records(self) -> dict[int, FaultRecord]:
        """Return the faults that the backend itself planted, by their place in the run."""
        return {}

    def checkpoint(self) -> int | None:
        """Return a mark of the present state, or None if the backend has no checkpoints."""
        return None

    def restore_checkpoint(self, checkpoint: int | None) -> None:
        raise NotImplementedError

    def note_unfinished_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        """Note that the trial is over while a call of `tool` has not returned."""

    def interrupt(self) -> None:
        """End any command that is running. Called from any thread."""

    def close(self) -> None:
        """Release everything. Called from any thread, perhaps twice."""
