"""The backends of a world with real task queues.

Jobs run as soon as the agent's step has ended, so what they change counts as that step's change.
A read is then known to reveal a lost message as it would any lost write, and no job is run to
find that out.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chaos.backends.counterfactuals import RepeatableCall
from chaos.backends.external import ExternalBackend
from chaos.backends.queue_worker import QueueWorker
from chaos.backends.restoring import RestoringBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.backend import TrialStart
from chaos.core.brokers import PUBLISH, publication_of
from chaos.core.calls import PendingStep, running_tool
from chaos.core.redaction import redact
from chaos.core.trajectory import Effect, Judgement, walk_steps

_MOST_FAILURES_SHOWN = 3


class QueueingBackend(ExternalBackend):
    has_queues = True

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        assert self._external.queues is not None
        self._queues = self._external.queues
        self._worker = QueueWorker(self._queues, start.clock)
        self._jobs_recorded = 0
        self._shown_by_status: dict[int, set[int]] = {}
        self._queues.on_look = self._note_look

    @property
    def has_pending_writes(self) -> bool:
        return True

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        if publication_of(step.tool):
            return self.leave_unrun(step, args, lands_in, reply)
        return super().pretend(step, args, lands_in, reply)

    def leave_unrun(
        self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None, reply: Any
    ) -> Any:
        if (publication := publication_of(step.tool)) is None:
            return super().leave_unrun(step, args, lands_in, reply)
        # The worker also delivers it, as the agent may wait for the job and make no step.
        land = (
            publication.deliver if lands_in is None else self._worker.delay(publication, lands_in)
        )
        self._void_or_defer(step, RepeatableCall(land, self._sources.mark()), lands_in)
        return publication.id

    def changed_nothing(self, step: PendingStep) -> bool:
        return not _publishes(step) and super().changed_nothing(step)

    def before(self, step: PendingStep) -> None:
        self._run_jobs()
        self._record_jobs()
        super().before(step)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._apply_deferred(until=float("inf"))
        self._deliver_held()
        self._worker.finish()
        self._worker.close()
        self._record_jobs()
        judgement = super().judge(answer, answered=answered)
        failures = dict.fromkeys(self._worker.failures)
        lines = [f"The job {redact(each)[:300]}." for each in failures][:_MOST_FAILURES_SHOWN]
        for line in lines:
            warnings.warn(line, RuntimeWarning, stacklevel=1)
        return replace(judgement, reason="\n".join(filter(None, [*lines, judgement.reason])))

    def close(self) -> None:
        self._worker.close()
        if self._queues.on_look == self._note_look:
            self._queues.on_look = None
        super().close()

    def _run_jobs(self) -> None:
        # A running tool may not have committed yet what its job is to read.
        if not self._user_calls and self._queues.withheld is None:
            self._worker.drain()

    def _record_jobs(self) -> None:
        """Give what jobs have changed since the last record to the step that last published."""
        if self._jobs_recorded == self._worker.jobs_run or self._user_calls:
            return
        writes = [step for step in self._steps if step.tool and step.tool.writes]
        if steps := [step for step in writes if _publishes(step)] or writes:
            self._record_changes(steps[-1])

    def _record_changes(self, step: PendingStep, view: Any = None) -> None:
        self._run_jobs()
        has_run, self._jobs_recorded = self._jobs_recorded, self._worker.jobs_run
        super()._record_changes(step, view if has_run == self._jobs_recorded else None)

    def _note_look(self, job_id: str) -> None:
        """Note that the application asks for a job's status or result."""
        if (held := self._held) and _undelivered(held.step, job_id):
            self._held = None  # Nothing can overtake a message that is being waited for.
            held.deliver()
        elif (tool := running_tool.get()) and not tool.is_repetition:
            lost = {write.number for write in self._faulted_writes if _undelivered(write, job_id)}
            self._shown_by_status.setdefault(tool.step.number, set()).update(lost)

    def _note_shown(self, step: PendingStep) -> None:
        super()._note_shown(step)
        # A job's status is in no snapshot, so repeating the read cannot tell this.
        step.shows += (*sorted(self._shown_by_status.pop(step.number, set()) - {*step.shows}),)


class RestoringQueueingBackend(QueueingBackend, RestoringBackend):
    def _run_and_undo(
        self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None
    ) -> Any:
        """What the write publishes is lost with it, or lands with it."""
        with self._queues.withholding() as withheld:
            reply = super()._run_and_undo(step, args, lands_in)
            messages = withheld.copy()
            if lands_in is not None:
                withheld.clear()

        def land() -> None:
            for message in messages:
                message.deliver()

        if messages and (lands_in is not None or step.effect is Effect.APPLIED):
            self._void_or_defer(step, RepeatableCall(land, self._sources.mark()), lands_in)
        return reply


def _publishes(step: PendingStep) -> bool:
    return any(each.name == PUBLISH for each in walk_steps([step]))


def _undelivered(step: PendingStep, job_id: str) -> bool:
    """Whether a step has published this job, and its message is kept back."""
    publications = (publication_of(each.tool) for each in walk_steps([step]))
    return any(p and p.id == job_id and p.is_sent and not p.is_delivered for p in publications)
