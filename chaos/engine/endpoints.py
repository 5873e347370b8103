"""One trial's HTTP endpoints: intercepted in process, and served on loopback on demand."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from chaos.core.external_state import ExternalState
from chaos.core.trajectory import Ending
from chaos.engine.pipeline import ToolPipeline
from chaos.transports.http import HttpRequest, HttpResponse, HttpService

if TYPE_CHECKING:
    from chaos.transports.intercept import InterceptRule

T = TypeVar("T")


class _LazyService:
    """Makes a service on its first request, because a debugger may read a URL in passing."""

    def __init__(self, make: Callable[[], HttpService]) -> None:
        self._make = cache(make)
        self._lock = threading.Lock()

    def _service(self) -> HttpService:
        with self._lock:
            return self._make()

    def handle(self, http: HttpRequest) -> HttpResponse:
        return self._service().handle(http)

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        return await self._service().ahandle(http)


class TrialEndpoints:
    def __init__(
        self,
        pipeline: ToolPipeline,
        external: ExternalState | None,
        model_rules: "Sequence[InterceptRule]",
        *,
        needs_sessions: bool = False,
    ) -> None:
        self._needs_sessions = needs_sessions
        self.has_model = bool(model_rules)
        self.intercepts = bool(pipeline.backend.base_urls or model_rules)
        self._pipeline = pipeline
        self._external = external
        self._model_rules = model_rules
        self._lock = threading.Lock()
        self._open: ExitStack | None = None
        self._urls: dict[str, str] = {}
        self._services: dict[str, HttpService] = {}
        self.after_judging: Callable[[Ending], None] | None = None

    def close(self) -> None:
        if self._open:
            self._open.close()

    def intercept(self, run: ExitStack) -> None:
        """Start answering the agent's own HTTP calls. The patches last until `run` closes."""
        from chaos.transports import intercept

        # The longest base URL is the most exact. A world's routes come before a model on any host.
        urls = sorted(self._pipeline.backend.base_urls, key=len, reverse=True)
        rules = [intercept.InterceptRule(self._service("http"), url) for url in urls]
        for place, rule in enumerate(self._model_rules):
            rules.insert(0 if rule.base_url and not place else len(rules), rule)
        intercept.hold(run)
        self.keep(intercept.answering(self._pipeline, rules))

    def url(self, kind: str) -> str:
        context = self._pipeline.context
        with self._lock, context.clock.paused:
            from chaos.transports.intercept import patched_clients
            from chaos.transports.intercept.loopback import timing_out_at_once
            from chaos.transports.proxy_bypass import bypassing_proxies
            from chaos.transports.server import serve

            if kind not in self._urls:
                context.check_open()
                service = self.service(kind)
                try:
                    self.keep(patched_clients)
                    self.keep(bypassing_proxies)
                    self._urls[kind] = self.keep(serve(self._pipeline, service))
                    if kind == "http" and self._pipeline.faults.records():
                        self.keep(timing_out_at_once(self._urls[kind]))
                except Exception as error:
                    context.fail(error)
                    raise
            return self._urls[kind]

    def service(self, kind: str) -> HttpService:
        return self._services.setdefault(kind, _LazyService(partial(self._service, kind)))

    def keep(self, context: AbstractContextManager[T]) -> T:
        """Enter a context until the trial is closed."""
        self._open = self._open or ExitStack()
        return self._open.enter_context(context)

    def _service(self, kind: str) -> HttpService:
        if kind == "mcp":
            from chaos.transports.mcp.service import McpService

            servers = self._external.mcp_servers if self._external else ()
            service = McpService(self._pipeline, servers, needs_sessions=self._needs_sessions)
            return self.keep(closing(service))
        if kind == "model":
            if not self._model_rules:
                raise ValueError(
                    "env.model_url needs a model behind it. Pass chaos.run model=, as the "
                    "provider's base URL or a scripted model."
                )
            return self._model_rules[0].service
        if self._external and self._external.upstream:
            from chaos.transports.proxy import ProxyService

            return ProxyService(self._pipeline, self._external)
        from chaos.transports.routes import RouteService

        return RouteService(self._pipeline)
