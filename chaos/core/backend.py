"""`Backend`: what the engine asks of the world or the repo that a call finally reaches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from chaos.core.agent_tools import AgentResult, agent_tool
from chaos.core.calls import PendingStep, RunningTool, ToolHost, UserCall, Work
from chaos.core.clock import Clock
from chaos.core.errors import ToolError
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Failure, FaultRecord, Judgement, Trajectory

_unlisted = lru_cache(maxsize=256)(agent_tool)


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
