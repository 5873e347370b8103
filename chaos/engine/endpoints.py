"""One trial's HTTP endpoints: caught in process, and opened on loopback on demand."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from chaos.core.calls import Backend
from chaos.core.extras import require_sdk
from chaos.engine.path import CallPath
from chaos.transports.http import HttpRequest, HttpResponse, HttpService, RouteService

if TYPE_CHECKING:
    from chaos.transports.intercept import InterceptRule

T = TypeVar("T")


class _OnFirstUse:
    """Asking for a URL costs nothing and cannot fail, as a debugger may do it in passing."""

    def __init__(self, make: Callable[[], HttpService]) -> None:
        self._service = cache(make)

    def handle(self, http: HttpRequest) -> HttpResponse:
        return self._service().handle(http)

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        return await self._service().ahandle(http)


class TrialEndpoints:
    def __init__(self, path: CallPath, stage: Backend, model: "Sequence[InterceptRule]") -> None:
        self.stage = stage
        self.has_model = bool(model)
        self.intercepts = bool(stage.base_urls or model)
        self._path = path
        self._model = model
        self._lock = threading.Lock()
        self._open: ExitStack | None = None
        self._urls: dict[str, str] = {}

    def close(self) -> None:
        if self._open:
            self._open.close()

    def intercept(self, run: ExitStack) -> None:
        """Start answering the agent's own httpx calls. The patches last until `run` closes."""
        from chaos.transports import intercept

        # The longest base URL is the most exact. A world's routes come before a model on any host.
        urls = sorted(self.stage.base_urls, key=len, reverse=True)
        catches = [intercept.InterceptRule(self._service("http"), url) for url in urls]
        for catch in self._model:
            catches.insert(0 if catch.base_url else len(catches), catch)
        intercept.hold(run)
        self._enter(intercept.answering(self._path, catches))

    def url(self, kind: str) -> str:
        from chaos.transports.server import serve

        with self._lock:
            if kind not in self._urls:
                self._path.check_open()
                service = _OnFirstUse(partial(self._service, kind))
                try:
                    self._urls[kind] = self._enter(serve(self._path, service))
                except OSError as error:
                    self._path.fail(error)
                    raise
            return self._urls[kind]

    def _enter(self, context: AbstractContextManager[T]) -> T:
        self._open = self._open or ExitStack()
        return self._open.enter_context(context)

    def _service(self, kind: str) -> HttpService:
        if kind == "mcp":
            require_sdk()
            from chaos.transports.mcp import McpService

            return McpService(self._path)
        if kind == "model":
            if not self._model:
                raise ValueError(
                    "env.model_url needs a model behind it. Pass chaos.run model=, as the "
                    "provider's base URL or a scripted model."
                )
            return self._model[0].service
        if self.stage.server is not None:
            from chaos.transports.proxy import ProxyService

            return ProxyService(self._path, self.stage.server)
        return RouteService(self._path)
