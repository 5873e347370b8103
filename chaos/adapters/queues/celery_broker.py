"""A Celery application's queues on Redis."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from celery import Celery, signals
from celery.result import AsyncResult
from celery.utils.imports import symbol_by_name
from celery.worker.strategy import hybrid_to_proto2, proto1_to_proto2
from kombu.transport.redis import Channel

from chaos.core.brokers import Publication, PublishListener, QueuedMessage
from chaos.core.patches import wrapped

_Wrapped = Callable[..., Any]


class _Sending(threading.local):
    """The publish that this thread is in: whether its message goes out, and what that is."""

    with_message = True
    messages: list[tuple[str, Any]] | None = None


class CeleryBroker:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._sending = _Sending()
        self._foreign: dict[str, set[bytes]] = {}
        self._task_ids: set[str] = set()

    @contextmanager
    def attached(self, listener: PublishListener) -> Iterator[None]:
        app, self._listener = self._app, listener
        with ExitStack() as stack:
            connection = stack.enter_context(app.connection_for_write())
            if connection.transport.driver_type != "redis":
                kind = connection.transport.driver_type
                raise ValueError(f"queues= needs a Celery app whose broker is Redis, not {kind}.")
            if app.conf.task_always_eager:
                raise ValueError("With task_always_eager, Celery sends nothing. Switch it off.")
            app.loader.import_default_modules()
            app.finalize()
            self._channel = connection.default_channel
            stack.callback(self._foreign.clear)
            for name in _queue_names(app):
                self._adopt(name)
            stack.enter_context(wrapped(app.amqp, "send_task_message", self._publishing))
            stack.enter_context(wrapped(Channel, "_put", self._putting))
            for name in ("get", "wait", "_get_task_meta"):
                stack.enter_context(wrapped(AsyncResult, name, self._looking))
            yield

    def waiting(self) -> list[QueuedMessage]:
        messages = []
        for key, raw in self._contents():
            message = self._channel.message_to_python(json.loads(raw))
            headers = message.headers if "id" in message.headers else message.payload
            eta = headers.get("eta") and datetime.fromisoformat(headers["eta"]).timestamp()
            self._task_ids.add(headers["id"])
            messages.append(
                QueuedMessage(headers["id"], eta, partial(self._run, key, raw, message))
            )
        return messages

    def clear(self) -> None:
        for key, raw in self._contents():
            self._channel.client.lrem(key, 0, raw)
        while self._task_ids:
            with suppress(NotImplementedError):  # Not every backend keeps results.
                self._app.backend.forget(self._task_ids.pop())

    def _adopt(self, queue: str) -> None:
        for priority in self._channel.priority_steps:
            if (key := self._channel._q_for_pri(queue, priority)) not in self._foreign:
                self._foreign[key] = set(self._read([key])[0])

    def _read(self, keys: list[str]) -> Any:
        with self._channel.client.pipeline() as pipeline:
            for key in keys:  # With global_keyprefix, kombu adds it only to the commands it knows.
                pipeline.lrange(self._channel.global_keyprefix + key, 0, -1)
            return pipeline.execute()

    def _contents(self) -> list[tuple[str, bytes]]:
        """Return each message with its key, in the order in which a worker takes them."""
        if not self._foreign:  # The run is over.
            return []
        keys = sorted(self._foreign, key=lambda key: key.partition(self._channel.sep)[2])
        return [
            (self._channel.global_keyprefix + key, raw)
            for key, messages in zip(keys, self._read(keys), strict=True)
            for raw in reversed(messages)
            if raw not in self._foreign[key]
        ]

    def _publishing(self, send_task_message: _Wrapped) -> _Wrapped:
        def publish(producer: Any, name: str, message: Any, **options: Any) -> None:
            sending = self._sending
            put: list[tuple[str, Any]] = []

            def send(with_message: bool) -> None:
                outer = sending.with_message, sending.messages
                sending.with_message, sending.messages = with_message, put
                try:
                    send_task_message(producer, name, message, **options)
                finally:
                    sending.with_message, sending.messages = outer

            def push() -> None:
                for each in put:
                    self._channel._put(*each)

            if isinstance(body := message.body, dict):  # Version 1 of the protocol.
                task_id, args, kwargs = body["id"], body["args"], body["kwargs"]
            else:
                task_id, args, kwargs = message.headers["id"], body[0], body[1]
            queue = (
                options.get("queue") or options.get("routing_key") or self._app.amqp.default_queue
            )
            call = {"task": name, "queue": getattr(queue, "name", queue), "args": [*args]}
            self._listener.publish(Publication(task_id, {**call, "kwargs": kwargs}, send, push))

        return publish

    def _putting(self, put: _Wrapped) -> _Wrapped:
        def putting(channel: Any, queue: str, message: Any, **options: Any) -> None:
            if (messages := self._sending.messages) is not None:
                self._adopt(queue)
                messages.append((queue, message))
            if self._sending.with_message:
                put(channel, queue, message, **options)

        return putting

    def _looking(self, look: _Wrapped) -> _Wrapped:
        def looking(result: Any, *args: Any, **options: Any) -> Any:
            self._listener.looked_at(result.id)
            return look(result, *args, **options)

        return looking

    def _run(self, key: str, raw: bytes, message: Any) -> str | None:
        """Hand a message to the worker's own `Request`, as Celery's consumer does."""
        self._channel.client.lrem(key, -1, raw)
        app, parts = self._app, {}
        if "args" in message.payload:
            convert = hybrid_to_proto2 if "task" in message.headers else proto1_to_proto2
            names = ("body", "headers", "decoded", "utc")
            parts = dict(zip(names, convert(message, message.payload), strict=True))
        name = parts.get("headers", message.headers)["task"]
        if name not in app.tasks:
            return f"{name} was not run, as the Celery app has no such task"
        errors = []

        def failed(exception: BaseException, args: Any, kwargs: Any, **_: Any) -> None:
            given = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
            errors.append(f"{name}({', '.join(given)}) failed with {exception!r}")

        task = app.tasks[name]
        app.set_current()  # For this thread, which runs nothing but jobs.
        signals.task_failure.connect(failed)
        try:
            symbol_by_name(task.Request)(message, app=app, task=task, **parts).execute()
        finally:
            signals.task_failure.disconnect(failed)
        return errors[-1] if errors else None


def _queue_names(app: Celery) -> set[str]:
    """Return the queues that are known before any publish, such as by another process."""
    routes = app.conf.task_routes
    routed = routes.values() if isinstance(routes, dict) else ()
    names = {route.get("queue") if isinstance(route, dict) else route for route in routed}
    names |= {getattr(task, "queue", None) for task in app.tasks.values()}
    return {*app.amqp.queues, *(name for name in names if isinstance(name, str))}
