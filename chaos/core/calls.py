"""A tool call on its way: its request, its step in progress and its response."""

from collections.abc import Awaitable, Callable, Generator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from chaos.core.agent_tools import AgentResult
from chaos.core.connections import ClientConnection
from chaos.core.errors import ToolError
from chaos.core.late_calls import LateCallReporter
from chaos.core.tool import Tool
from chaos.core.trajectory import Change, Effect, Failure, Moment, Step, TestRun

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
