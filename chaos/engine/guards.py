"""The call path of a trial that has guards. A trial with none never comes here."""

import inspect
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from chaos.core.actions import Proceed, Wait
from chaos.core.answers import final_answer
from chaos.core.calls import PendingStep, ToolRequest, ToolResponse, failure
from chaos.core.errors import GiveUp, ToolError, blame
from chaos.core.guard import (
    Guard,
    GuardContext,
    GuardedCall,
    GuardToolInfo,
    MakeCheckpoint,
    PastCall,
    RestoreCheckpoint,
    Send,
)
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.core.values import clone, clone_each, quoted, same
from chaos.engine.builtin_tools import ASK
from chaos.engine.injection import Waits
from chaos.engine.path import CallPath
from chaos.transports.python import unwrap

Outcome = Generator[float, None, ToolResponse]


@dataclass
class _Passage:
    """One call of the agent's, or its answer, and the steps that it has led to."""

    request: ToolRequest
    asked: PendingStep | None = None
    """The call as the agent made it, which is what a model's turn must be matched with."""
    steps: list[PendingStep] = field(default_factory=list)
    own: PendingStep | None = None
    """The last step that was this call itself."""
    reached: bool = False
    changed_by: str | None = None


class GuardedPath(CallPath):
    """Guards nest in the order given: the first one's `proceed` reaches the second."""

    def fit(self, guards: Sequence[Guard], start: int) -> None:
        """They act once `start` steps have been made."""
        self._guards = [guard._for_a_trial() for guard in guards]
        self._start = start
        self._history: list[PastCall] = []
        self._workspace = getattr(self._stage, "workspace", None)
        self._answer = ToolRequest("return", {})
        self._added = {tool.name: guard for guard in self._guards for tool in guard._own_tools()}
        self.tools.update({tool.name: tool for each in guards for tool in each._own_tools()})

    def too_early(self) -> Sequence[str]:
        """The guards' own tools, for as long as the model must not hear of them."""
        return list(self._added) if len(self.steps) < self._start else ()

    def review(self, answer: Any) -> Any:
        reviews = any(type(guard).review is not Guard.review for guard in self._guards)
        if not reviews or len(self.steps) < self._start:
            return answer
        self._answer = ToolRequest("return", {"answer": final_answer(answer)})
        instead = unwrap(self.send(self._answer))
        return answer if instead is None else instead

    def _step(self, request: ToolRequest) -> Waits:
        if request is self._answer:
            return (yield from self._review_answer(request))
        tool = self._tool_for(request)
        asked = self._draft(request, self._clock.moment)
        self._issued.claim(asked, self.tools)
        passage = _Passage(request, asked)
        guards = [guard for guard in self._guards if guard._covers(request.tool)]
        # In a repo, such a step only records what a program has already done in the sandbox.
        after_the_fact = self._workspace is not None and request.improvised is not None
        if request.refusal or not tool or tool.name in RESERVED_TOOLS or after_the_fact:
            guards = []
        response: ToolResponse | None = None
        try:
            if tool and tool.name in self._added and not request.refusal:
                response = self._serve(passage, tool)
            else:
                due = len(self.steps) >= self._start
                response = yield from self._through(guards if due else (), passage, request, None)
            self._settle(passage, response)
        finally:
            self._remember(passage, response)
        return response

    def _through(
        self, guards: Sequence[Guard], passage: _Passage, request: ToolRequest, by: str | None
    ) -> Outcome:
        if not guards:
            passage.reached = True
            return (yield from self._make(passage, request, by, own=True))
        guard, tool = guards[0], self._tool_for(request)
        assert tool is not None
        args = clone_each(request.args)
        call = GuardedCall(tool=request.tool, args=args, writes=tool.writes, **self._known())
        below: list[ToolResponse] = []

        def proceed(sent: Mapping[str, Any]) -> Outcome:
            meddled = below or not same(sent, request.args)
            onward = replace(request, args=dict(sent))
            whose = repr(guard) if meddled else by
            below.append((yield from self._through(guards[1:], passage, onward, whose)))
            return below[-1]

        response = yield from self._drive(guard, partial(guard.handle, call), passage, proceed)
        if response is None:
            return below[-1] if below else (yield from proceed(request.args))
        if not below or not same(_told(response), _told(below[-1])):
            passage.changed_by = repr(guard)
        return response

    def _review_answer(self, request: ToolRequest) -> Outcome:
        original = request.args["answer"]
        last = ToolResponse()
        for guard in self._guards:
            answer = original if last.value is None else last.value
            review = partial(guard.review, answer, GuardContext(**self._known()))
            response = yield from self._drive(guard, review, _Passage(request), None)
            if response is not None and (response.exception or response.value is not answer):
                self.overruled, last = (repr(guard), original), response
                if response.exception:
                    break
        return last

    def _drive(
        self,
        guard: Guard,
        method: Callable[[], Any],
        passage: _Passage,
        proceed: Callable[[Mapping[str, Any]], Outcome] | None,
    ) -> Generator[float, None, ToolResponse | None]:
        """None if the guard has no reply of its own."""
        script = _script(method)
        last, thrown = ToolResponse(), None
        while True:
            with blame(f"the guard {guard!r}"):
                try:
                    action = script.throw(thrown) if thrown else script.send(clone(last.value))
                except StopIteration as stop:
                    return None if stop.value is None else ToolResponse(clone(stop.value))
                except ToolError as error:
                    return last if error is thrown else _refusal(error)
                except GiveUp as error:
                    if proceed:
                        raise
                    return ToolResponse(exception=error)
            if isinstance(action, Proceed) and proceed:
                last = yield from proceed(action.args)
            else:
                last = yield from self._act(guard, action, passage)
            self.check_open()  # A guard gets no further than an agent would after a restart.
            thrown = _as_tool_error(last)

    def _act(self, guard: Guard, action: object, passage: _Passage) -> Outcome:
        match action:
            case Wait(seconds):
                self._clock.advance(seconds)
                return ToolResponse()
            case Send(name, args):
                request = ToolRequest(
                    name, dict(args), improvised=ASK if name == ASK.name else None
                )
            case MakeCheckpoint() | RestoreCheckpoint() if self._workspace is None:
                raise TypeError(f"{guard!r} uses checkpoints, which only a repo has.")
            case MakeCheckpoint():
                return ToolResponse(self._position())
            case RestoreCheckpoint(position):
                request = ToolRequest("roll_back", {}, improvised=self._rolling_back(position))
            case _:
                raise TypeError(
                    f"{guard!r} yielded {quoted(action, 80)}. A guard yields only its call's "
                    "actions, such as call.proceed()."
                )
        return (yield from self._make(passage, request, repr(guard), own=False))

    def _make(
        self, passage: _Passage, request: ToolRequest, by: str | None, *, own: bool
    ) -> Outcome:
        response: ToolResponse = yield from self._carry(
            request, partial(self._enter, passage, by, own)
        )
        return response

    def _enter(
        self, passage: _Passage, by: str | None, own: bool, request: ToolRequest
    ) -> PendingStep:
        step = self._count(request)
        step.guard = by
        if own and passage.own is None and passage.asked:
            step.turn, step.issued = passage.asked.turn, passage.asked.issued
        passage.own = step if own else passage.own
        passage.steps.append(step)
        return step

    def _serve(self, passage: _Passage, tool: Tool) -> ToolResponse:
        guard = self._added[tool.name]
        passage.changed_by = repr(guard)
        with blame(f"the guard {guard!r}"):
            try:
                return ToolResponse(
                    clone(tool.function(guard, **tool.arguments(passage.request.args)))
                )
            except ToolError as error:
                return _refusal(error)

    def _settle(self, passage: _Passage, response: ToolResponse) -> None:
        """Record what the agent was told, where a guard decided that."""
        if passage.own is None:  # The stage never hears of such a step.
            step = self._enter(passage, passage.changed_by, True, passage.request)
            step.told, step.error = clone(_told(response)), response.failure
        if passage.changed_by:
            last = passage.steps[-1]
            last.relayed, last.relayed_by = clone(_told(response)), passage.changed_by

    def _remember(self, passage: _Passage, response: ToolResponse | None) -> None:
        if (step := passage.own) is None:
            return
        error = step.error if response is None or self._restarting else response.failure
        reply = None if step.error else clone(step.told)
        writes = step.tool is not None and step.tool.writes
        self._history.append(
            PastCall(
                step.name, clone(step.args), writes, reply, error, passage.reached, self._position()
            )
        )

    def _known(self) -> dict[str, Any]:
        hidden = (*RESERVED_TOOLS, *self._added)
        tools = {name: GuardToolInfo(t) for name, t in self.tools.items() if name not in hidden}
        return {"task": self._stage.task, "tools": tools, "history": tuple(self._history)}

    def _position(self) -> int | None:
        return self._workspace.mirror.position if self._workspace else None

    def _rolling_back(self, position: int | None) -> Tool:
        workspace: Any = self._workspace

        def roll_back(tools: object) -> str:
            workspace.restore(position)
            return "Rolled back."

        return Tool("roll_back", roll_back, writes=True)


def _script(method: Callable[[], Any]) -> Generator[Any, Any, Any]:
    """A guard that only refuses or answers need not be a generator."""
    given = method()
    return (yield from given) if inspect.isgenerator(given) else given


def _told(response: ToolResponse) -> Any:
    return response.failure or response.value


def _refusal(error: ToolError) -> ToolResponse:
    return ToolResponse(failure=failure(error), exception=error.with_traceback(None))


def _as_tool_error(response: ToolResponse) -> ToolError | None:
    """A fault may fail with any exception, and a guard should have only one kind to catch."""
    failed, exception = response.failure, response.exception
    if failed is None or isinstance(exception, ToolError):
        return exception if isinstance(exception, ToolError) else None
    return ToolError(failed.message, failed.status, failed.retry_after)
