"""Brings a child process's model calls to the rules that this process's own calls meet.

The child's SDKs get base URLs on loopback, which name its trial and the URL that they replace. So
each call still goes to the provider that it was meant for.
"""

import asyncio
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from chaos.core.late_calls import LateCallReporter
from chaos.core.patches import SharedPatch
from chaos.core.redaction import redact
from chaos.engine.model_interception import pass_on
from chaos.llm.aws_signing import note_variables
from chaos.llm.default_urls import REGIONAL, base_urls_in, in_its_region
from chaos.transports import server
from chaos.transports.child_processes import setting_in_children
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpRequest, HttpResponse, json_response
from chaos.transports.intercept import rules
from chaos.transports.intercept.loopback import LoopbackService
from chaos.transports.proxy_bypass import PROXY_VARIABLES
from chaos.transports.sending import request_target

_TARGET = re.compile(rf"/(\d{{1,18}})/(https?|{REGIONAL})/([^/?]+)(.*)")


class _ChildRelay:
    """It is served until this process ends, as a child may outlive the run that started it."""

    def __init__(self) -> None:
        self.is_active = False
        self._lock = threading.Lock()
        self._serving = ExitStack()
        self._url = ""
        self._forking = threading.local()

    def callers_url(self) -> str:
        with self._lock:
            no_trial: Any = self
            self._url = self._url or self._serving.enter_context(server.serve(no_trial, self))
        return f"{self._url}/{rules.callers_number()}"

    def fail(self, error: BaseException) -> None:
        """The server has no trial to fail. `handle` fails the one that a call is for."""

    def late_call_reporter(self) -> LateCallReporter:
        return LateCallReporter("", due=False)

    def handle(self, http: HttpRequest) -> HttpResponse:
        if (parts := _TARGET.fullmatch(http.target)) is None:
            return json_response(404, {"error": "Not found."})
        number, scheme, host, target = map(str, parts.groups())
        host = unquote(host)
        if scheme == REGIONAL:
            scheme, host = "https", in_its_region(host, target, http.headers)
        url, name = f"{scheme}://{host}{target}", host.rpartition("@")[2]
        headers, moved = {**http.headers, "host": name}, http.headers.get("host") != name
        http, trial = replace(http, url=url, headers=headers, changed=moved), None
        try:
            if found := rules.find_for_child(int(number), http.method, url, headers):
                trial, service, target = found
                return service.handle(replace(http, target=target))
            return pass_on(http)
        except Exception as error:
            if trial:
                fail_trial(trial, error)
            return json_response(400, {"error": {"message": redact(str(error))}})

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        return await asyncio.to_thread(self.handle, http)

    def before_fork(self) -> None:
        self._forking.url = self.callers_url() if self.is_active else ""

    def after_fork(self) -> None:
        """A forked child keeps its clients, and what it counted itself would be lost."""
        self._lock, self._url = threading.Lock(), ""
        if url := self._forking.url:
            rules.send_model_calls_to(_ToParent(url))


@dataclass(frozen=True)
class _ToParent:
    relay_url: str

    def handle(self, http: HttpRequest) -> HttpResponse:
        return LoopbackService().handle(self._relayed(http))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        return await LoopbackService().ahandle(self._relayed(http))

    def _relayed(self, http: HttpRequest) -> HttpRequest:
        url = _through(self.relay_url, http.url or "")
        return replace(http, url=url, target=request_target(url))


def _through(relay_url: str, url: str) -> str:
    parts = urlsplit(url)
    rest = parts.path + f"?{parts.query}" * bool(parts.query)
    return f"{relay_url}/{parts.scheme}/{quote(parts.netloc, safe='')}{rest}"


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    note_variables(env)
    relay_url = _relay.callers_url()
    urls = base_urls_in(env).items()
    variables = {name: _through(relay_url, url) for name, url in urls if not _is_ours(url)}
    if any(map(env.get, PROXY_VARIABLES)):
        direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
        variables |= {"no_proxy": direct, "NO_PROXY": direct}
    return variables


def _is_ours(url: str) -> bool:
    return server.is_own_token(urlsplit(url).path.removeprefix("/").partition("/")[0])


@contextmanager
def _relaying() -> Iterator[None]:
    _relay.is_active = True
    try:
        with setting_in_children(_variables):
            yield
    finally:
        _relay.is_active = False


_relay = _ChildRelay()
relaying_children = SharedPatch(_relaying)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_relay.before_fork, after_in_child=_relay.after_fork)
