"""Decides which of the agent's HTTP requests are model calls, for the model proxy to take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from chaos.core import threads
from chaos.llm.aws_signing import signed_for
from chaos.llm.call_kinds import (
    CallKind,
    has_a_common_path,
    has_a_models_body,
    is_for_a_provider,
    kind_of,
    path_of,
)
from chaos.llm.recorded_calls import is_always_recorded
from chaos.llm.sources import Provider, Script
from chaos.transports.http import HttpRequest, HttpResponse, HttpService, is_grpc, is_websocket
from chaos.transports.upstream import UpstreamError, open_stream

if TYPE_CHECKING:
    from chaos.transports.intercept import InterceptRule


def model_intercept_rules(
    proxy: HttpService,
    model: Provider | Script,
    is_awaited: Callable[[str], bool],
    *,
    limited: bool,
    recorded: bool,
) -> list["InterceptRule"]:
    """Catch calls to the provider. If `limited`, as by a cap or a replay, catch those to any host.

    Free calls are left alone, but for those that a run which is `recorded` or replayed needs,
    and those whose target `is_awaited`, as it retrieves a background response.
    """
    from chaos.transports.intercept import InterceptRule

    base_url = model.base_url if isinstance(model, Provider) else ""
    guarded, service = limited or not base_url, _ModelCallsOnly(proxy)

    def may_matter(method: str, host: str, target: str, headers: Mapping[str, str]) -> bool:
        costs = kind_of(method, host, target, headers) is not CallKind.FREE
        return costs or (recorded and is_always_recorded(target))

    def to_provider(method: str, host: str, target: str, headers: Mapping[str, str]) -> bool:
        if is_websocket(headers):
            return guarded
        return may_matter(method, host, target, headers) or is_awaited(target)

    def to_any_host(method: str, host: str, target: str, headers: Mapping[str, str]) -> bool:
        if not may_matter(method, host, target, headers):
            return is_awaited(target)
        common = method == "POST" and has_a_common_path(target) and not is_grpc(headers)
        return common or is_for_a_provider(host, target, headers)

    def in_a_known_format(method: str, host: str, target: str, headers: Mapping[str, str]) -> bool:
        return kind_of(method, host, target, headers) is CallKind.TURN or (
            has_a_common_path(target) and method == "POST"
        )

    # Only the first comes before the world's own routes, which may share the provider's host.
    tests = (in_a_known_format, to_provider) if base_url else ()
    rules = [InterceptRule(service, base_url, wants, from_tools=True) for wants in tests]
    if guarded:
        rules.append(InterceptRule(_ModelCallsOnly(proxy, any_host=True), None, to_any_host, True))
    return rules


@dataclass(frozen=True)
class _ModelCallsOnly:
    """Passes on untouched what only has a model call's path, such as a chat service's /messages."""

    proxy: HttpService
    any_host: bool = False

    def handle(self, http: HttpRequest) -> HttpResponse:
        if self._is_unrelated(http):
            return threads.in_thread(partial(pass_on, http)).result()
        return self.proxy.handle(http)

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if self._is_unrelated(http):
            import asyncio

            return await asyncio.wrap_future(threads.in_thread(partial(pass_on, http)))
        return await self.proxy.ahandle(http)

    def _is_unrelated(self, http: HttpRequest) -> bool:
        if http.url is None or http.method != "POST":
            return False
        path = path_of(http.target)
        doubtful = has_a_common_path(path) if self.any_host else path.endswith("/messages")
        host = urlsplit(http.url).hostname or ""
        return (
            doubtful
            and not is_for_a_provider(host, http.target, http.headers)
            and not has_a_models_body(http)
        )


def pass_on(http: HttpRequest) -> HttpResponse:
    """Send an intercepted request to where it was going."""
    assert http.url is not None
    try:
        return open_stream(http.url, signed_for(http.url, http))
    except UpstreamError as error:
        return error.response
