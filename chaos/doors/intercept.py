"""The HTTP door in process: the agent's own httpx and httpx2 calls, answered through respx."""

import importlib.util
import inspect
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from respx.mocks import Mocker

from chaos.core.errors import Stopped, ToolError
from chaos.core.patching import Shared
from chaos.core.stage import Path, Request, Response
from chaos.doors.attribution import calling_trial, following_threads
from chaos.doors.http import HttpRequest, to_call, to_http

_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class _Base:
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
        """What follows this base in `url`, or None if it is another service's."""
        path: str = url.raw_path.decode("ascii")
        rest = path[len(self.prefix) :]
        below = path.startswith(self.prefix) and rest[:1] in ("", "/", "?")
        return rest if below and (url.host, url.port) == (self.host, self.port) else None


# A trial that has ended stays here, so that a thread it left is refused and not let through.
_bases: weakref.WeakKeyDictionary[Path, Sequence[_Base]] = weakref.WeakKeyDictionary()
_open: set[Path] = set()


class _TransportMocker(Mocker):
    """Sits one layer above respx's own mocker, so that the user's routes work beside ours,
    whichever started first, and what is not ours passes through untouched."""

    name = "pytest-chaos"
    targets: ClassVar[list[str]] = [
        f"{stack}.{transport}"
        for stack in ("httpx", "httpx2")
        if importlib.util.find_spec(stack)
        for transport in ("HTTPTransport", "AsyncHTTPTransport")
    ]
    target_methods: ClassVar[list[str]] = ["handle_request", "handle_async_request"]

    @classmethod
    def mock(cls, spec: Any) -> Any:
        stack = sys.modules[spec.__module__.partition(".")[0]]

        def handle(transport: Any, request: Any) -> Any:
            if (found := _find(request.url)) is None:
                return spec(transport, request)
            path, target = found
            return _respond(stack, path.send(_call(path, target, request, request.read())))

        async def handle_async(transport: Any, request: Any) -> Any:
            if (found := _find(request.url)) is None:
                return await spec(transport, request)
            path, target = found
            call = _call(path, target, request, await request.aread())
            return _respond(stack, await path.asend(call))

        return handle_async if inspect.iscoroutinefunction(spec) else handle


def _patches() -> ExitStack:
    patches = ExitStack()
    _TransportMocker.start()
    patches.callback(_TransportMocker.stop)
    patches.enter_context(following_threads())
    return patches


_patched = Shared(_patches)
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
def answering(path: Path, base_urls: Sequence[str]) -> Iterator[None]:
    _bases[path] = sorted(map(_Base.parse, base_urls), key=lambda base: -len(base.prefix))
    _open.add(path)
    try:
        yield
    finally:
        _open.discard(path)


def _find(url: Any) -> tuple[Path, str] | None:
    caller = calling_trial()
    matches = [
        (path, targets[0])
        for path in ([caller] if caller else list(_open))
        if (targets := [t for base in _bases.get(path, ()) if (t := base.target(url)) is not None])
    ]
    if len(matches) > 1:
        error = RuntimeError(
            f"A request to {url.host} came from a thread that no trial started, so it could be "
            "any of the trials that are running. Use env.http_url, or concurrency=1."
        )
        for path, _ in matches:
            path.fail(error)
        raise Stopped("This trial is over.")
    return matches[0] if matches else None


def _call(path: Path, target: str, request: Any, body: bytes) -> Request:
    return to_call(path.tools, HttpRequest(request.method, target, request.headers, body))


def _respond(stack: Any, response: Response) -> Any:
    if response.exception is not None and not isinstance(response.exception, ToolError):
        raise response.exception
    http = to_http(response)
    headers = {**http.headers, "Content-Length": str(len(http.body))}
    return stack.Response(http.status, headers=headers, stream=stack.ByteStream(http.body))
