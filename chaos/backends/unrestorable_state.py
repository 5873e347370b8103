"""The backend of external state that cannot be restored.

No call can be tried on a copy here. A voided write is never run, and whether a read reveals a
faulted write is inferred from names, identifiers and the twin's replies.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from chaos.backends.counterfactuals import RepeatableCall
from chaos.backends.external import ExternalBackend
from chaos.backends.tool_invocation import invoke
from chaos.core.calls import PendingStep, failure
from chaos.core.errors import ToolError
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import Change, Effect
from chaos.core.values import clone, leaves, plain, same

_ID = re.compile(r"(^|_)(id|key|uuid|number)$|Id$")
_LISTING = {"list", "search", "find", "query", "all"}
_FILLERS = {*_LISTING, "get", "read", "post", "put", "patch", "delete", "create", "add", "api", "v"}


class NoBelievableReply(LookupError):
    """Raised when a fault voids a write, and neither it nor the twin supplies a reply."""


class InferredBackend(ExternalBackend):
    _faulted_writes: tuple[PendingStep, ...] = ()

    @property
    def can_simulate(self) -> bool:
        return True  # It never restores the state.

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        assert step.tool is not None
        if deliveries == 0:
            reply = self.pretend(step, args)
            step.effect, step.true = Effect.DROPPED, "never delivered"
            return reply
        run = partial(invoke, self._world, step.tool, args)
        as_asked = deliveries == 1 and args is step.args and step.effect is not Effect.APPLIED
        try:
            step.true, *_ = (self._run_tool(step, run) for _ in range(deliveries))
        except ToolError as error:
            step.true = failure(error)
            raise
        step.effect = Effect.APPLIED if as_asked else Effect.ALTERED
        return step.true

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        assert step.tool is not None
        try:
            step.tool.arguments(args)
        except ToolError as error:
            step.true = failure(error)
            raise
        reply = self._reply_from_twin(step) if reply is None else reply
        self._void_or_defer(
            step,
            RepeatableCall(partial(invoke, self._world, step.tool, args), self._sources.mark()),
            lands_in,
        )
        return clone(reply)

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        step.tool.arguments(args)
        return NotImplemented

    def hold(self, step: PendingStep, args: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        return self.apply(step, args)

    def remember(self) -> None:
        pass

    def _keep_state_before(self, step: PendingStep) -> None:
        pass

    def _note_effects(self, step: PendingStep) -> None:
        if step.tool is None or step.name in RESERVED_TOOLS:
            return
        if step.tool.writes:
            self._record_write(step)
            if self._view is None and step.effect in (Effect.APPLIED, Effect.ALTERED):
                step.changes += (Change("state", "state"),)
            if step.faults and (step.error or step.effect is not Effect.APPLIED):
                self._faulted_writes += (step,)
        elif step.error is None or step.error == step.true:
            pending = [write for _, write, _ in self._deferred]
            open_writes = (
                w for w in self._faulted_writes if w.effect is not Effect.DEFERRED or w in pending
            )
            step.shows += tuple(
                write.number
                for write in open_writes
                if _seems_to_show(step, write) or self._differs_from_twin(step, write)
            )
            step.inferred = bool(step.shows)

    def _differs_from_twin(self, read: PendingStep, write: PendingStep) -> bool:
        """Whether a read's reply differs from all that the twin got after making the same write."""
        if self._twin is None or write.effect is Effect.APPLIED or read.faults:
            return False
        writes = [step for step in self._twin.steps if step.tool == write.name]
        alike = [step for step in writes if step.operation == write.operation] or writes
        answers = [
            step.told
            for step in (self._twin.steps[alike[0].number :] if alike else ())
            if (step.tool, step.operation) == (read.name, read.operation)
        ]
        return bool(answers) and not any(same(read.told, answer) for answer in answers)

    def _reply_from_twin(self, step: PendingStep) -> Any:
        calls = [
            s
            for s in (self._twin.steps if self._twin else ())
            if s.tool == step.name and not s.error
        ]
        for call in [call for call in calls if call.operation == step.operation] + calls:
            return call.told
        raise NoBelievableReply(
            f"There is no believable reply for {step.name}: the world cannot be restored, and the "
            "twin never called it. Give the fault reply=, or the world snapshot= and restore=."
        )


def _seems_to_show(read: PendingStep, write: PendingStep) -> bool:
    """True if the read names one of the write's identifiers, or lists its collection."""
    named = {str(value) for _, value in leaves(plain(read.args))} | set(read.name.split("/")[1:])
    if not named.isdisjoint(_identifiers(write)):
        return True
    reply = read.told if read.error is None else None
    holds_list = isinstance(reply, list) or (
        isinstance(reply, dict) and any(isinstance(v, list) for v in reply.values())
    )
    lists = holds_list or not _LISTING.isdisjoint(_words(read.name))
    return lists and not (_words(read.name) - _FILLERS).isdisjoint(_words(write.name))


def _identifiers(write: PendingStep) -> set[str]:
    """Return a write's text arguments, and the ids in its arguments, reply and route."""
    found = {value for value in write.args.values() if isinstance(value, str)}
    for path, value in leaves(plain([write.args, write.told if write.error is None else None])):
        if type(value) in (str, int) and (path == (1,) or _ID.search(str(path[-1]))):
            found.add(str(value))
    return (found | {part for part in write.name.split("/")[2:] if re.search(r"\d", part)}) - {""}


def _words(name: str) -> set[str]:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return {
        re.sub(r"ies$", "y", word.lower()).removesuffix("s").removesuffix("e")
        if word.lower() not in _FILLERS
        else word.lower()
        for word in words
    }
