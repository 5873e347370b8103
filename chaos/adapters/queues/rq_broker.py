"""RQ's queues on one Redis."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from rq import Queue, SimpleWorker
from rq.exceptions import NoSuchJobError
from rq.job import Job
from rq.registry import ScheduledJobRegistry
from rq.results import Result
from rq.timeouts import TimerDeathPenalty

from chaos.core.brokers import Publication, PublishListener, QueuedMessage
from chaos.core.patches import wrapped

_Wrapped = Callable[..., Any]


class _ThreadWorker(SimpleWorker):
    death_penalty_class = TimerDeathPenalty  # No signal reaches a thread.

    def procline(self, message: str) -> None:
        """Leave the title of pytest's process alone."""


class RqBroker:
    """Besides the given queues, it takes on any on their Redis that the application uses."""

    def __init__(self, queues: list[Queue]) -> None:
        for queue in queues:
            if not queue.is_async:
                raise ValueError(
                    f"The queue {queue.name!r} has is_async=False, so it sends nothing."
                )
        self._given = queues
        self._address = address(queues[0])
        self._queues: dict[str, Queue] = {}
        self._foreign: set[str] = set()
        self._jobs: dict[str, Queue] = {}

    @contextmanager
    def attached(self, listener: PublishListener) -> Iterator[None]:
        self._listener = listener
        with ExitStack() as stack:
            stack.callback(self._queues.clear)
            stack.callback(self._foreign.clear)
            for queue in self._given:
                self._adopt(queue)
            # Every way to enqueue ends in one of the last two.
            stack.enter_context(wrapped(Queue, "create_job", self._creating))
            stack.enter_context(wrapped(Queue, "_enqueue_job", self._enqueueing))
            stack.enter_context(wrapped(Queue, "schedule_job", self._scheduling))
            for name in ("get_status", "refresh", "latest_result"):
                stack.enter_context(wrapped(Job, name, self._looking))
            yield

    def waiting(self) -> list[QueuedMessage]:
        messages = []
        for queue in list(self._queues.values()):
            for job_id, eta in _contents(queue):
                if job_id not in self._foreign:
                    self._jobs[job_id] = queue
                    messages.append(QueuedMessage(job_id, eta, partial(_run, queue, job_id, eta)))
        return messages

    def clear(self) -> None:
        self.waiting()
        while self._jobs:
            job_id, queue = self._jobs.popitem()
            _delete(queue, job_id)

    def _adopt(self, queue: Queue) -> bool:
        if not queue.is_async or address(queue) != self._address:
            return False
        if queue.key not in self._queues:
            self._foreign.update(job_id for job_id, _ in _contents(queue))
            self._queues[queue.key] = queue
        return True

    def _creating(self, create_job: _Wrapped) -> _Wrapped:
        def create(queue: Queue, *args: Any, **options: Any) -> Any:
            if not self._adopt(queue):
                return create_job(queue, *args, **options)
            if self._listener.is_withholding:  # With these, RQ would queue the job later by itself.
                options |= {name: None for name in ("depends_on", "rate_limit") if name in options}
            job = create_job(queue, *args, **options)
            if job.id in self._foreign:
                raise ValueError(f"The job {job.id!r} was in the queue before the run. Remove it.")
            self._jobs[job.id] = queue
            return job

        return create

    def _enqueueing(self, enqueue_job: _Wrapped) -> _Wrapped:
        def enqueue(queue: Queue, job: Job, pipeline: Any = None, *args: Any, **more: Any) -> Any:
            real = partial(enqueue_job, queue, job, pipeline, *args, **more)
            return self._publish(queue, job, None, pipeline, real)

        return enqueue

    def _scheduling(self, schedule_job: _Wrapped) -> _Wrapped:
        def schedule(
            queue: Queue,
            job: Job,
            datetime: datetime,
            pipeline: Any = None,
            *args: Any,
            **more: Any,
        ) -> Any:
            real = partial(schedule_job, queue, job, datetime, pipeline, *args, **more)
            return self._publish(queue, job, datetime, pipeline, real)

        return schedule

    def _looking(self, look: _Wrapped) -> _Wrapped:
        def looking(job: Job, *args: Any, **options: Any) -> Any:
            if options.get("refresh", True):
                self._listener.looked_at(job.id)
            return look(job, *args, **options)

        return looking

    def _publish(
        self, queue: Queue, job: Job, at: datetime | None, pipeline: Any, real: Callable[[], Any]
    ) -> Any:
        if not self._adopt(queue):
            return real()
        if self._listener.is_withholding and Job.exists(job.id, queue.connection):
            return job  # Saving it would overwrite the real job of this id.
        self._jobs[job.id] = queue
        scheduled = ScheduledJobRegistry(queue=queue)

        def send(with_message: bool) -> None:
            real()
            if with_message:
                return
            redis = queue.connection if pipeline is None else pipeline
            redis.zrem(scheduled.key, job.id) if at else redis.lrem(queue.key, -1, job.id)

        def push() -> None:
            scheduled.schedule(job, at) if at else queue.push_job_id(job.id)

        call = {"task": job.func_name, "queue": queue.name, "args": job.args, "kwargs": job.kwargs}
        self._listener.publish(
            Publication(job.id, call, send, push, partial(_delete, queue, job.id))
        )
        return job


def address(queue: Queue) -> tuple[str, ...]:
    options = queue.connection.connection_pool.connection_kwargs
    where = options.get("path") or f"{options.get('host')}:{options.get('port') or 6379}"
    return where.replace("localhost:", "127.0.0.1:"), str(options.get("db") or 0)


def _contents(queue: Queue) -> list[tuple[str, float | None]]:
    """Return the id of each queued or scheduled job, with its time."""
    with queue.connection.pipeline() as pipeline:
        pipeline.lrange(queue.key, 0, -1)
        pipeline.zrange(ScheduledJobRegistry(queue=queue).key, 0, -1, withscores=True)
        queued, scheduled = pipeline.execute()
    return [
        (job_id.decode(), eta) for job_id, eta in [*((each, None) for each in queued), *scheduled]
    ]


def _fetch(queue: Queue, job_id: str) -> Job:
    return queue.job_class.fetch(job_id, queue.connection, queue.serializer)


def _run(queue: Queue, job_id: str, eta: float | None) -> str | None:
    redis = queue.connection
    if eta is None:
        redis.lrem(queue.key, 1, job_id)
    else:
        redis.zrem(ScheduledJobRegistry(queue=queue).key, job_id)
    try:
        job = _fetch(queue, job_id)
    except NoSuchJobError:
        return None  # It was deleted or has expired, and any worker would pass over it.
    errors: list[BaseException] = []
    worker = _ThreadWorker(
        [queue],
        connection=redis,
        job_class=queue.job_class,
        queue_class=type(queue),
        serializer=queue.serializer,
        exception_handlers=[lambda job, kind, error, traceback: errors.append(error)],
        prepare_for_work=False,
    )
    will_retry = job.should_retry
    try:
        worker.execute_job(job, queue)
    finally:
        redis.delete(worker.key)
    return f"{job.description} failed with {errors[0]!r}" if errors and not will_retry else None


def _delete(queue: Queue, job_id: str) -> None:
    with suppress(NoSuchJobError):
        _fetch(queue, job_id).delete()
    with queue.connection.pipeline() as pipeline:
        pipeline.lrem(queue.key, 0, job_id)
        pipeline.zrem(ScheduledJobRegistry(queue=queue).key, job_id)
        pipeline.delete(Result.get_key(job_id))
        pipeline.execute()
