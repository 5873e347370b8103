"""The seams of the call path: what transports call into, and what stands at its end."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from chaos.core.clock import Clock
from chaos.core.errors import ToolError
from chaos.core.freezing import quick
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

if TYPE_CHECKING:
    from chaos.core.external_state import ExternalState

NOTHING = "nothing happened"
_make_step = quick(Step)


@dataclass(slots=True)
class ToolRequest:
    """A call as a transport read it."""

    tool: str
    args: dict[str, Any]
    refusal: ToolError | None = None
    """Set if the transport could not make sense of the call."""
    improvised: Tool | None = None
    """A tool made for this one call, such as a request to a real server."""
    gave_up: Callable[[], bool] | None = None
    """Whether the client has stopped waiting, for a transport that can tell."""
    site: Any = None
    """The agent's thread or task that made the call. The path fills it in."""


@dataclass(slots=True)
class ToolResponse:
    """A reply, or a failure together with the exception that stands for it in Python."""

    value: Any = None
    failure: Failure | None = None
    exception: BaseException | None = None


class CallTarget(Protocol):
    """A trial, as a transport sees it. Both calls raise `Stopped` once the trial is over."""

    @property
    def tools(self) -> Mapping[str, Tool]: ...
    @property
    def withdrawn(self) -> Mapping[str, Tool]: ...
    @property
    def is_over(self) -> bool: ...
    @property
    def ended_by_itself(self) -> bool: ...
    def send(self, request: ToolRequest) -> ToolResponse: ...
    async def asend(self, request: ToolRequest) -> ToolResponse: ...
    def fail(self, error: BaseException) -> None: ...


current_trial: ContextVar[CallTarget | None] = ContextVar("current_path", default=None)
"""The trial whose agent is running."""
in_harness: ContextVar[bool] = ContextVar("in_harness", default=False)
"""True while the test's own code runs, such as a tool or a goal. Its calls are not steps."""


@dataclass(slots=True, eq=False)
class PendingStep:
    """A step while it is being made. `Step` documents the facts."""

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
        return _make_step(
            self.number,
            self.name,
            self.args,
            self.told,
            self.true,
            self.error,
            self.effect,
            self.changes,
            self.harms,
            self.began,
            self.ended,
            self.operation,
            tool is not None and tool.writes,
            tool is not None and tool.key != (),
            tool is not None and tool.idempotent,
            self.hands_over,
            tool is None,
            self.faults and tuple(sorted(self.faults)),
            self.symptoms and tuple(sorted(self.symptoms)),
            self.shows,
            self.touches,
            self.exit_code,
            self.tests,
            self.turns_before,
            self.turn,
            self.issued,
            self.inferred,
            self.guard,
            self.relayed_by,
            self.relayed,
            self.reply_error,
            self.throttled,
            self.alongside,
        )


def failure(error: ToolError) -> Failure:
    # A user's subclass may not have called ToolError.__init__.
    status = getattr(error, "status", 400)
    return Failure(
        status, getattr(error, "message", str(error)), getattr(error, "retry_after", None)
    )


@dataclass(slots=True)
class TrialStart:
    """What a stage is opened with."""

    seed: int
    clock: Clock
    faulted: bool
    twin: Trajectory | None
    """Given if the run needs each twin to be played first."""


class Backend:
    """One trial's world or repo. It carries calls out, and notes the truth on their drafts."""

    task: str
    tools: Mapping[str, Tool]
    base_urls: tuple[str, ...] = ()
    server: "ExternalState | None" = None
    """Set if the tools are the routes of a real server."""
    has_user = False
    blocking = False
    """Whether a call can take long enough that an event loop must not wait for it."""
    delicate = False
    """Whether a call must be left to end by itself. `interrupt` sees to it that it does."""

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        """Carry the call out, and give its reply."""
        raise NotImplementedError

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        """Give the call's real reply but leave things as they are, for good or for a while."""
        raise NotImplementedError

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        """Give the call's reply and leave no trace, or `NotImplemented` if that cannot be done."""
        return NotImplemented

    def remember(self) -> None:
        """Keep things as they are now, for `recall`."""

    def recall(self, step: PendingStep) -> Iterator[Any]:
        """What this read would have answered at each `remember`, the latest first."""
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
        """Run a fault's function behind the agent's back: its result, and if things changed."""
        raise NotImplementedError

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        """Add a `never` check for the rest of the trial."""
        raise NotImplementedError

    def ask(self, question: str) -> str:
        """The scripted user's reply."""
        return "Nobody is there to answer."

    def before(self, step: PendingStep) -> None:
        """Catch up with the clock."""

    def after(self, step: PendingStep) -> None:
        """Note what the finished step changed, showed and harmed."""

    def read_error(self, step: PendingStep) -> Failure | None:
        """The error that a successful step's reply reports in its text, if any."""
        return None

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        """`answered` is false if the agent handed over, or never returned."""
        raise NotImplementedError

    def fault_records(self) -> dict[int, FaultRecord]:
        """The faults that the stage itself put in, by their place in the run."""
        return {}

    def left_in_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        """The trial is over, and a call has not returned."""

    def interrupt(self) -> None:
        """End any command that is running. Called from any thread."""

    def close(self) -> None:
        """Release everything. Called from any thread, perhaps twice."""
