"""Intercepts the agent's own httpx and httpx2 requests in process, through respx."""

import importlib.util
import inspect
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from respx.mocks import Mocker

from chaos.core.calls import CallTarget
from chaos.core.clock import real_monotonic
from chaos.core.errors import Stopped
from chaos.core.patches import SharedPatch
from chaos.transports import server
from chaos.transports.harness_errors import abort_trial
from chaos.transports.http import TIMED_OUT, HttpRequest, HttpResponse, HttpService
from chaos.transports.http_bodies import BodyReader, refusal
from chaos.transports.thread_attribution import caller, following_threads

_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class _BaseUrl:
    host: str
    port: int | None
    prefix: str

    @classmethod
    def parse(cls, base_url: str) -> Self:
        url = urlsplit(base_url if "://" in base_url else f"//{base_url}")
        if not url.hostname or url.scheme not in ("", *_PORTS):
            raise ValueError(f'base_url must be like "https://billing.test", not {base_url!r}.')
        port = None if url.port == _PORTS.get(url.scheme) else url.port
        return cls(url.hostname, port, url.path.rstrip("/"))

    def target(self, url: Any) -> str | None:
        """Return the part of `url` after this base URL, or None if `url` is not under it."""
        raw: str = url.raw_path.decode("ascii")
        rest = raw[len(self.prefix) :]
        below = raw.startswith(self.prefix) and rest[:1] in ("", "/", "?")
        return rest if below and (url.host, url.port) == (self.host, self.port) else None


@dataclass(frozen=True)
class InterceptRule:
    """Selects the requests that go to one service."""

    service: HttpService
    base_url: str | None
    """None matches any host."""
    wants: Callable[[str, str], object] = lambda method, target: True
    from_tools: bool = False
    """Whether a tool's own requests are intercepted too, as a sub-agent's model calls must be."""


_Rule = tuple[_BaseUrl | None, InterceptRule]

# A trial that has ended keeps its rules, so requests from its leftover threads are still refused.
_RULES = "_chaos_intercept_rules"
_active_trials: set[CallTarget] = set()


class _TransportMocker(Mocker):
    """Patches httpx's transports, and passes on the requests that no rule matches.

    It sits one layer above respx's own mocker, so the user's respx routes work beside ours
    whichever started first.
    """

    name = "pytest-chaos"
    targets: ClassVar[list[str]] = [
        f"{httpx_module}.{transport}"
        for httpx_module in ("httpx", "httpx2")
        if importlib.util.find_spec(httpx_module)
        for transport in ("HTTPTransport", "AsyncHTTPTransport")
    ]
    target_methods: ClassVar[list[str]] = ["handle_request", "handle_async_request"]

    @classmethod
    def mock(cls, spec: Any) -> Any:
        httpx_module = sys.modules[spec.__module__.partition(".")[0]]

        def handle(transport: Any, request: Any) -> Any:
            if (call := _find(request)) is None:
                return spec(transport, request)
            for chunk in request.stream:  # This may run the agent's own generator.
                if not call.receive(chunk):
                    break
            return _deliver(call.handle(httpx_module))

        async def handle_async(transport: Any, request: Any) -> Any:
            if (call := _find(request)) is None:
                return await spec(transport, request)
            async for chunk in request.stream:
                if not call.receive(chunk):
                    break
            return _deliver(await call.ahandle(httpx_module))

        return handle_async if inspect.iscoroutinefunction(spec) else handle


def _patches() -> ExitStack:
    patches = ExitStack()
    _TransportMocker.start()
    patches.callback(_TransportMocker.stop)
    patches.enter_context(following_threads)
    return patches


_patched = SharedPatch(_patches)
_holders: weakref.WeakSet[ExitStack] = weakref.WeakSet()


def hold(run: ExitStack) -> None:
    """Keep the patches in place until `run` closes."""
    _patched.__enter__()
    if run in _holders:
        _patched.__exit__()
    else:
        _holders.add(run)
        run.callback(_patched.__exit__)


@contextmanager
def answering(trial: CallTarget, rules: Sequence[InterceptRule]) -> Iterator[None]:
    """Intercept a trial's requests during the block. The first rule that matches wins."""
    parsed = [(None if c.base_url is None else _BaseUrl.parse(c.base_url), c) for c in rules]
    setattr(trial, _RULES, parsed)
    _active_trials.add(trial)
    try:
        yield
    finally:
        _active_trials.discard(trial)


def _find(request: Any) -> "_InterceptedCall | None":
    """Return the call that `request` makes of a trial, or None if it is not for us."""
    if server.serves(request.url.host, request.url.port):
        return None
    sender = caller()
    trials = [sender.trial] if sender.trial else [] if sender.in_harness else list(_active_trials)
    matches = {
        trial: found for trial in trials if (found := _match(trial, request, sender.in_harness))
    }
    outlived = bool(
        sender.inherited and sender.trial and sender.trial.agent_returned and _active_trials
    )
    if len(matches) > 1 or (matches and outlived):
        origin = "an earlier trial" if outlived else "no trial"
        error = RuntimeError(
            f"A request to {request.url.host} came from a thread that {origin} started, so it is "
            "not known whose it is. Use env.http_url and env.model_url, or a thread for each trial."
        )
        for trial in list(_active_trials):
            trial.fail(error)
        raise Stopped("This trial is over.")
    return next(iter(matches.values()), None)


def _match(trial: CallTarget, request: Any, in_harness: bool) -> "_InterceptedCall | None":
    rules: Sequence[_Rule] = getattr(trial, _RULES, ())
    try:
        for base, rule in rules:
            target = base.target(request.url) if base else request.url.raw_path.decode("ascii")
            if (
                target is not None
                and rule.wants(request.method, target)
                and (rule.from_tools or not in_harness)
            ):
                return _InterceptedCall(trial, rule.service, target, request)
    except Exception as error:
        abort_trial(trial, error)
    return None


class _InterceptedCall:
    """One httpx request on its way to a service. An unexpected error here aborts the trial."""

    def __init__(self, trial: CallTarget, service: HttpService, target: str, request: Any) -> None:
        self._trial, self._service, self._target, self._request = trial, service, target, request
        self._chunks: list[bytes] = []
        self._refusal: HttpResponse | None = None
        with self._reading():
            self._reader = BodyReader.of_request(request.headers)

    def receive(self, chunk: bytes) -> bool:
        """Read a part of the body. Return False once the body is refused."""
        if not self._refusal:
            with self._reading():
                self._chunks.append(self._reader.take(chunk))
        return not self._refusal

    def handle(self, httpx_module: Any) -> Any:
        """Return an httpx response, or the exception that the client must get in its place."""
        try:
            http = self._finish()
            response = http if isinstance(http, HttpResponse) else self._service.handle(http)
            return _for_client(httpx_module, response)
        except Exception as error:
            abort_trial(self._trial, error)

    async def ahandle(self, httpx_module: Any) -> Any:
        try:
            http = self._finish()
            response = http if isinstance(http, HttpResponse) else await self._service.ahandle(http)
            return _for_client(httpx_module, response)
        except Exception as error:
            abort_trial(self._trial, error)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self._refusal = refusal(error)
        except Exception as error:
            abort_trial(self._trial, error)

    def _finish(self) -> HttpRequest | HttpResponse:
        """Return the whole request, or the response that refuses its body."""
        if not self._refusal:
            with self._reading():
                self._reader.end()
        if self._refusal:
            return self._refusal
        request, body = self._request, b"".join(self._chunks)
        # No socket is read, so the client's timeout has to be enforced here.
        timeout = request.extensions.get("timeout", {}).get("read")
        began = real_monotonic()
        gave_up = None if timeout is None else lambda: real_monotonic() - began >= timeout
        headers = self._reader.headers_after(request.headers)
        return HttpRequest(request.method, self._target, headers, body, str(request.url), gave_up)


def _for_client(httpx_module: Any, http: HttpResponse) -> Any:
    """Convert a response for the caller's httpx package, as an SDK retries only its exceptions."""
    if http.exception is not None:
        return http.exception
    if http is TIMED_OUT:
        return httpx_module.ReadTimeout("timed out")
    if http.broken == "dropped":
        return httpx_module.RemoteProtocolError("Server disconnected without sending a response.")
    stream = (
        _severed(httpx_module, http.body) if http.broken else httpx_module.ByteStream(http.body)
    )
    headers = [(name, value.encode("latin-1")) for name, value in http.header_lines()]
    return httpx_module.Response(http.status, headers=headers, stream=stream)


def _deliver(outcome: Any) -> Any:
    if isinstance(outcome, BaseException):
        try:
            raise outcome
        finally:
            del outcome  # Otherwise the traceback makes a cycle that keeps the trial in memory.
    return outcome


def _severed(httpx_module: Any, body: bytes) -> Any:
    def chunks(_: object) -> Iterator[bytes]:
        yield body
        raise httpx_module.RemoteProtocolError(
            "peer closed connection without sending complete message body"
        )

    async def async_chunks(_: object) -> AsyncIterator[bytes]:
        for chunk in chunks(None):
            yield chunk

    bases = (httpx_module.SyncByteStream, httpx_module.AsyncByteStream)
    return type("Severed", bases, {"__iter__": chunks, "__aiter__": async_chunks})()
