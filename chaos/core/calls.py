"""The interfaces at the two ends of the tool pipeline: what a transport calls, and `Backend`."""

from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from chaos.core.agent_tools import AgentResult, agent_tool
from chaos.core.clock import Clock
from chaos.core.connections import ClientConnection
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
    turn: int | None = None
    """For a tool that the agent runs itself, the model call that asked for it."""
    connection: ClientConnection | None = None


@dataclass(slots=True)
class ToolResponse:
    """A reply, or a failure together with the exception that stands for it in Python."""

    value: Any = None
    failure: Failure | None = None
    exception: BaseException | None = None
    untouched: bool = False
    """Whether `value` is a copy of the tool's first reply, with no fault or guard involved."""
    stands_for: ToolError | None = None
    """The error behind `exception`, if that is of another class."""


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
"""True while the test's own code runs, such as a tool or a goal. It is not the agent."""


class PendingStep:
    """A step in progress, which the layers and the backend fill in. `Step` documents the fields.

    The defaults stay on the class, so that a step pays only for the few fields that it sets.
    """

    targeted: bool = False
    hands_over: bool = False
    error: Failure | None = None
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
    paused: bool = False
    undone: bool = False
    inner: "tuple[PendingStep, ...]" = ()
    inner_faults: tuple[int, ...] = ()
    absorbed: bool = False

    # These, like `targeted`, are not recorded.
    connection: ClientConnection | None = None
    is_inner: bool = False
    has_ended: bool = False
    raised: BaseException | None = None
    """The exception that an inner step gave to the outer tool."""
    unfinished_faults: "tuple[Work, ...]" = ()
    """The faults on inner steps that wait for this step's tool to end."""

    def __init__(
        self,
        number: int,
        name: str,
        tool: Tool | None,
        args: dict[str, Any],
        operation: str,
        now: Moment,
    ) -> None:
        self.number = number
        self.name = name
        self.tool = tool
        self.args = args
        self.operation = operation
        self.began = self.ended = now
        self.told: Any = None
        self.true: Any = NOTHING
        self.effect = Effect.NONE

    def take_result(self, result: AgentResult) -> Any:
        """Note how a tool that the agent ran has ended. Return its reply, or raise its error."""
        if result.error:
            self.true = failure(result.error)
            raise result.error
        self.exit_code = result.exit_code
        if result.complaint is not None:
            self.reply_error = Failure(400, result.complaint)
        return result.value

    def mark_dropped(self) -> None:
        self.effect, self.true = Effect.DROPPED, "never delivered"

    def take_truth(self) -> None:
        """Note that the agent was told what was true."""
        self.told, self.error = self.true, self.true if isinstance(self.true, Failure) else None

    def freeze(self) -> Step:
        fields = self.__dict__ | (self.tool.step_fields if self.tool else {"unknown": True})
        fields["tool"] = fields.pop("name")
        fields.pop("targeted", None)
        fields.pop("connection", None)
        if self.faults or self.symptoms:
            fields.update(faults=tuple(sorted(self.faults)), symptoms=tuple(sorted(self.symptoms)))
        if self.has_ended or self.is_inner or self.inner:
            fields = {name: value for name, value in fields.items() if name not in _UNRECORDED}
            fields["inner"] = tuple(each.freeze() for each in self.inner)
        return Step(**fields)


_unlisted = lru_cache(maxsize=256)(agent_tool)
_UNRECORDED = ("is_inner", "has_ended", "raised", "unfinished_faults")


class ToolHost(CallTarget, Protocol):
    """A trial, as one of its running tools sees it."""

    def takes_inner_call(self, outer: "RunningTool", name: str) -> bool: ...
    def set_tool(self, name: str, tool: Tool | None) -> None: ...


@dataclass(slots=True, eq=False)
class RunningTool:
    """A call of a user's tool. A request that is sent from inside it is a step beneath its own.

    Attributes:
        is_repetition: The harness is running a read again. Nothing is recorded, and no write runs.
        is_spoiled: A repetition has made a write that the first run did not.
        backing_off: A fault has failed or lost an inner call, so a sleep now is a back-off.
        skipped: The seconds of such sleeps, which the tool's clocks include.
    """

    trial: ToolHost
    step: PendingStep
    is_repetition: bool = False
    is_spoiled: bool = False
    backing_off: bool = False
    skipped: float = 0.0


running_tool: ContextVar[RunningTool | None] = ContextVar("running_tool", default=None)
"""`thread_attribution.caller` also follows it into the threads that the tool starts."""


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
    is_probe: bool = False
    """No agent makes the calls, so none of the user's own writes may run."""


class Backend:
    """One trial's world or repo. It carries calls out, and notes on each step what was true.

    Attributes:
        has_user: Whether the scenario has a user to ask.
        blocking: Whether a call can take long enough that an event loop must not wait for it.
        uninterruptible: Whether a call must be left to end by itself, which `interrupt` ensures.
        has_user_tools: Whether `start_user_call` can give a call.
        has_queues: Whether a tool's publish to a real queue is a step beneath it.
        simulated_user: Answers a question if the scenario has no `user`.
        has_agents_tools: Whether `agents_tool` can give a tool.
    """

    task: str
    tools: Mapping[str, Tool]
    base_urls: tuple[str, ...] = ()
    has_user = blocking = uninterruptible = has_user_tools = has_queues = False
    has_agents_tools = False
    simulated_user: Callable[[str], str] | None = None

    @property
    def has_unrecorded_work(self) -> bool:
        """Whether the agent's own tools have done something that belongs to no step yet."""
        return False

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

    def agents_tool(
        self, name: str, args: Mapping[str, Any], offered: Mapping[str, Any]
    ) -> Tool | None:
        """Return the tool of a model's call, if the agent is known to run it on this state.

        `offered` has the schema of each tool that the model was offered.
        """
        return None

    def tools_beside(self, step: PendingStep, served: Mapping[str, Tool]) -> Mapping[str, Tool]:
        """Return the tools that the maker of a step has. `served` are those of the transports."""
        return served

    def unlisted_tool(self, name: str, args: Mapping[str, Any], offered: Mapping[str, Any]) -> Tool:
        """Return the tool of a model's call that the agent has run, and no transport has seen."""
        return _unlisted(name, writes=False)

    def record_finished(self, calls: Sequence[tuple[PendingStep, AgentResult]]) -> None:
        """Fill in the steps of parallel calls that the agent has already run."""
        for step, result in calls:
            with suppress(ToolError):
                step.true, step.effect = step.take_result(result), Effect.APPLIED
            step.take_truth()

    def start_rehearsal(
        self, step: PendingStep, lands_in: float | None, reply: Any
    ) -> UserCall | None:
        """If the agent must run its own tool before `pretend` can undo that, return the call."""
        return None

    def inner_backend(self, trial: ToolHost) -> "InnerBackend | None":
        """Return the backend for the calls that tools make, and have those sent to `trial`."""
        return None

    def will_change_nothing(self, step: PendingStep) -> bool:
        """Whether a write that has not run yet is known to leave the state as it is."""
        return False

    def changed_nothing(self, step: PendingStep) -> bool:
        """Whether a write that has just run is known to have left the state as it was."""
        return False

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

    def drop(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        """As `pretend`, for a tool with no delivery step, whose whole call is the lost message."""
        reply = self.pretend(step, args)
        if step.effect is Effect.VOIDED:
            step.mark_dropped()
        return reply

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
        user = self.simulated_user
        return user(question) if user else "Nobody is there to answer."

    def show_user(self, look: Callable[[Any], Any]) -> tuple[Any, tuple[str, ...]]:
        """Return `look(world)`, and the harms that it did. What it changes belongs to no step."""
        raise NotImplementedError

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


class InnerBackend(Backend):
    """Carries out the calls that a user's tool makes of other listed tools."""

    has_user_tools = True

    def start_call(
        self, step: PendingStep, args: Mapping[str, Any], deliveries: int
    ) -> UserCall | None:
        """Return the call whose result `apply` will take, or None if the tool is not to run."""
        raise NotImplementedError

    def repeat(self, outer: RunningTool, step: PendingStep) -> Work:
        """Answer a call from a read that is being repeated, without running any write."""
        raise NotImplementedError
