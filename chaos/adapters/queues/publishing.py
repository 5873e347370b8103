"""Turns a world's `queues=` into brokers, and each of their publishes into a step."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from chaos.adapters.context_parameters import is_data
from chaos.adapters.external_world import as_method, function_method
from chaos.core.brokers import PUBLICATION, PUBLISH, Broker, Publication, Queues
from chaos.core.calls import ToolRequest
from chaos.core.errors import Disconnected, ToolError, ToolTimeout
from chaos.core.external_state import ExternalState
from chaos.core.extras import is_instance, require
from chaos.core.patches import SharedPatch
from chaos.core.tool import Tool
from chaos.core.world import World
from chaos.transports.python import send, unwrap
from chaos.transports.thread_attribution import caller, following_threads

_DELIVERY = "_deliver_message_"


def _publish(task: str, queue: str, args: list[Any], kwargs: dict[str, Any]) -> str:
    """Send a task to a queue, and return the job's id."""
    raise NotImplementedError  # Only its signature is used.


_SIGNATURE = inspect.signature(_publish)


def with_queues(external: ExternalState, given: object) -> tuple[ExternalState, dict[str, Any]]:
    """Return `external` with these queues, and the members that its world needs for them."""
    if not (brokers := _brokers(given)):
        return external, {}
    queues = Queues(brokers, _tool(None, 0))

    @contextmanager
    def intercepting() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(following_threads)
            for broker in brokers:
                stack.enter_context(broker.attached(_Interceptor(queues)))
            stack.callback(queues.clear)
            yield

    intercepted = SharedPatch(intercepting)

    @contextmanager
    def attach() -> Iterator[None]:
        with external.attach(), intercepted:
            yield

    def delivery_method(world: World, name: str) -> Any:
        """Each publish has its own, so that a fault which replaces it spares those beside it."""
        if not name.startswith(_DELIVERY):
            raise AttributeError(f"{type(world).__name__!r} object has no attribute {name!r}")
        deliver = queues.publications[int(name.removeprefix(_DELIVERY))].deliver
        return partial(function_method(name, deliver, inspect.Signature(), None), world)

    return replace(external, attach=attach, queues=queues), {"__getattr__": delivery_method}


class _Interceptor:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    @property
    def is_withholding(self) -> bool:
        return self._queues.withheld is not None

    def looked_at(self, job_id: str) -> None:
        if on_look := self._queues.on_look:
            on_look(job_id)

    def publish(self, publication: Publication) -> None:
        queues = self._queues
        if queues.withheld is not None:
            queues.withheld.append(publication)
            publication.withhold()
        elif (trial := caller().target(PUBLISH)) is None:  # A job or a hook is calling.
            publication.deliver()
        else:
            queues.publications.append(publication)
            tool = _tool(publication, queues.publications.index(publication))
            vars(tool)["parameters"] = queues.tool.parameters  # Reuse it, as it is slow to build.
            call = publication.call
            args = call | {
                "args": [_recordable(value) for value in call["args"]],
                "kwargs": {name: _recordable(value) for name, value in call["kwargs"].items()},
            }
            try:
                unwrap(send(trial, lambda: ToolRequest(PUBLISH, args, ad_hoc=tool)))
            except ToolError as error:
                if type(error) not in (ToolError, ToolTimeout, Disconnected):  # The user's own.
                    raise
                from chaos.adapters.queues.redis_errors import as_redis_error

                raise as_redis_error(error) from None
            # If a fault kept the message back, the caller still gets the library's own job.
            publication.withhold()


def _recordable(value: Any) -> Any:
    """Record an object that is pickled for a job by its type's name, as it may hold secrets."""
    return value if is_data(value) else f"<{type(value).__name__}>"


def _tool(publication: Publication | None, number: int) -> Tool:
    delivery = f"{_DELIVERY}{number}"

    def publish(world: Any, /, **_: Any) -> str:
        assert publication is not None
        getattr(world, delivery)()
        return publication.id

    method = as_method(publish, PUBLISH, _SIGNATURE, _publish.__doc__)
    setattr(method, PUBLICATION, publication)
    return Tool(PUBLISH, method, writes=True, delivery=delivery, validates=False)


def _brokers(given: object) -> list[Broker]:
    brokers: list[Broker] = []
    rq_queues: list[Any] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, str) and each.startswith(("redis://", "rediss://", "unix://")):
            require("rq", "A Redis URL in queues= stands for RQ's queues, so it needs RQ")
            import redis
            import rq

            rq_queues.append(rq.Queue(connection=redis.Redis.from_url(each)))
        elif is_instance(each, "rq", "Queue"):
            rq_queues.append(each)
        elif is_instance(each, "celery", "Celery"):
            if find_spec("redis") is None:
                raise ImportError(
                    "Celery needs redis here. Run: pip install 'pytest-chaos[celery]'"
                )
            from chaos.adapters.queues.celery_broker import CeleryBroker

            brokers.append(CeleryBroker(each))
        else:
            raise TypeError(
                f"queues= takes rq.Queue objects, Celery apps and RQ's Redis URLs, not a "
                f"{type(each).__name__}."
            )
    return brokers + _rq_brokers(rq_queues)


def _rq_brokers(queues: Sequence[Any]) -> list[Broker]:
    if not queues:
        return []
    from chaos.adapters.queues.rq_broker import RqBroker, address

    servers = {address(queue): None for queue in queues}
    return [RqBroker([queue for queue in queues if address(queue) == each]) for each in servers]
