"""Decides whether a request is for a trial, and for which of its services."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from chaos.core.calls import CallTarget
from chaos.core.errors import Stopped
from chaos.transports import server
from chaos.transports.harness_errors import abort_trial
from chaos.transports.http import HttpService
from chaos.transports.intercept.call import InterceptedCall
from chaos.transports.intercept.loopback import LoopbackService, can_time_out
from chaos.transports.sending import request_target
from chaos.transports.thread_attribution import Caller, caller
from chaos.transports.upstream import forwarding

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class _Url:
    host: str
    port: int | None
    """None is the scheme's own."""
    path: str
    """With the query."""

    @classmethod
    def parse(cls, text: str) -> Self:
        url = urlsplit(text)
        host = url.hostname or ""
        return cls(
            host if host.isascii() else host.encode("idna").decode(),
            None if url.port == _PORTS.get(url.scheme) else url.port,
            request_target(text),
        )


class _BaseUrl:
    def __init__(self, base_url: str) -> None:
        text = base_url if "://" in base_url else f"//{base_url}"
        self._url = _Url.parse(text)
        self.host = self._url.host
        self._prefix = urlsplit(text).path.rstrip("/")
        if not self._url.host or urlsplit(text).scheme not in ("", "http", "https"):
            raise ValueError(f'base_url must be like "https://billing.test", not {base_url!r}.')

    def target(self, url: _Url) -> str | None:
        """Return the part of `url` after this base URL, or None if `url` is not under it."""
        rest = url.path[len(self._prefix) :]
        below = url.path.startswith(self._prefix) and rest[:1] in ("", "/", "?")
        return rest if below and (url.host, url.port) == (self._url.host, self._url.port) else None


@dataclass(frozen=True)
class InterceptRule:
    """Selects the requests that go to one service."""

    service: HttpService
    base_url: str | None
    """None matches any host."""
    wants: Callable[[str, str, str, Mapping[str, str]], object] = lambda *request: True
    """Takes the method, the host's name, the target below `base_url`, and the headers."""
    from_tools: bool = False
    """Whether a tool's own requests are intercepted too, as a sub-agent's model calls must be."""


_Rule = tuple[_BaseUrl | None, InterceptRule]

# A trial that has ended keeps its rules, so requests from its leftover threads are still refused.
_RULES = "_chaos_intercept_rules"
_active_trials: set[CallTarget] = set()
_unwatched_clients: list[str] = []


@contextmanager
def answering(trial: CallTarget, rules: Sequence[InterceptRule]) -> Iterator[None]:
    """Intercept a trial's requests during the block. The first rule that matches wins."""
    if _unwatched_clients:
        raise RuntimeError(_unwatched_clients[0])
    parsed = [(None if c.base_url is None else _BaseUrl(c.base_url), c) for c in rules]
    setattr(trial, _RULES, parsed)
    _active_trials.add(trial)
    try:
        yield
    finally:
        _active_trials.discard(trial)


@contextmanager
def refuse_every_trial(problem: str) -> Iterator[None]:
    """During the block, fail each trial that needs its requests intercepted."""
    _unwatched_clients.append(problem)
    for trial in list(_active_trials):
        trial.fail(RuntimeError(problem))
    try:
        yield
    finally:
        _unwatched_clients.remove(problem)


def refuse_uncaught(host: str, problem: str) -> None:
    """Abort the trial if a request to this host, which cannot be intercepted, may be for it."""
    if forwarding.get():
        return
    sender = caller()
    for trial in _trials_of(sender):
        rules: Sequence[_Rule] = getattr(trial, _RULES, ())
        if any(
            (base.host == host if base else host != "127.0.0.1")
            and (rule.from_tools or not sender.in_harness)
            for base, rule in rules
        ):
            abort_trial(trial, RuntimeError(problem))


def _trials_of(sender: Caller) -> list[CallTarget]:
    return [sender.trial] if sender.trial else [] if sender.in_harness else list(_active_trials)


def find(
    method: str, url: str, headers: Mapping[str, str], diverted: Callable[[], object] = bool
) -> InterceptedCall | None:
    """Return the call that a request makes of a trial, or None if it is not for us.

    `diverted` says whether the client would send it to a proxy or a mock. Only then, or if a fault
    may time it out, is a request for the loopback server taken from the client.
    """
    if forwarding.get():
        return None
    try:
        parsed = _Url.parse(url)
    except ValueError:  # The client has its own error for that.
        return None
    if server.serves(parsed.host, parsed.port):
        if not (diverted() or can_time_out(parsed.path)):
            return None
        return InterceptedCall(None, LoopbackService(), method, url, parsed.path, headers)
    sender = caller()
    from_harness = sender.in_harness and sender.target(f"{method} {parsed.path}") is None
    matches = [
        InterceptedCall(trial, found[0], method, url, found[1], headers)
        for trial in _trials_of(sender)
        if (found := _match(trial, method, parsed, headers, from_harness))
    ]
    outlived = bool(
        sender.inherited and sender.trial and sender.trial.agent_returned and _active_trials
    )
    if len(matches) > 1 or (matches and outlived):
        origin = "an earlier trial" if outlived else "no trial"
        error = RuntimeError(
            f"A request to {parsed.host} came from a thread that {origin} started, so it is "
            "not known whose it is. Use env.http_url and env.model_url, or a thread for each trial."
        )
        for trial in list(_active_trials):
            trial.fail(error)
        raise Stopped("This trial is over.")
    return matches[0] if matches else None


def _match(
    trial: CallTarget, method: str, url: _Url, headers: Mapping[str, str], in_harness: bool
) -> tuple[HttpService, str] | None:
    """Return the service that wants a request, and the request's target there."""
    rules: Sequence[_Rule] = getattr(trial, _RULES, ())
    try:
        for base, rule in rules:
            target = base.target(url) if base else url.path
            if (
                target is not None
                and (rule.from_tools or not in_harness)
                and rule.wants(method, url.host, target, headers)
            ):
                return rule.service, target
    except Exception as error:
        abort_trial(trial, error)
    return None
