"""Decides whether a request is for a trial, and for which of its services."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlsplit

from chaos.backends.tool_invocation import NotRepeatable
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
_active_trials: dict[CallTarget, int] = {}
"""Each has a number, by which its child processes name it. 0 stands for no trial."""
_numbers = itertools.count(1)
_cut_short: set[int] = set()
_outside_trials: list[list[_Rule]] = []
_unwatched_clients: list[str] = []


@contextmanager
def answering(trial: CallTarget, rules: Sequence[InterceptRule]) -> Iterator[None]:
    """Intercept a trial's requests during the block. The first rule that matches wins."""
    if _unwatched_clients:
        raise RuntimeError(_unwatched_clients[0])
    setattr(trial, _RULES, _parsed(rules))
    _active_trials[trial] = number = next(_numbers)
    try:
        yield
    finally:
        if not trial.agent_returned:
            _cut_short.add(number)
        del _active_trials[trial]


@contextmanager
def answering_outside_trials(rules: Sequence[InterceptRule]) -> Iterator[None]:
    """During the block, intercept the requests that no trial takes. The latest block wins."""
    _outside_trials.append(parsed := _parsed(rules))
    try:
        yield
    finally:
        _outside_trials[:] = (each for each in _outside_trials if each is not parsed)


def _parsed(rules: Sequence[InterceptRule]) -> list[_Rule]:
    return [(None if each.base_url is None else _BaseUrl(each.base_url), each) for each in rules]


def callers_number() -> int:
    """Return the number of the trial that a process started now belongs to."""
    trials = _trials_of(caller())
    return _active_trials.get(trials[0], 0) if len(trials) == 1 else 0


def find_for_child(
    number: int, method: str, url: str, headers: Mapping[str, str]
) -> tuple[CallTarget | None, HttpService, str] | None:
    """Return the trial, the service and the target for a child process's model call."""
    parsed, active = _Url.parse(url), _active_trials.copy()
    trial = next((each for each in active if active[each] == number), None)
    if number and trial is None:
        if method == "POST" and number not in _cut_short:
            _fail_every_trial(parsed.host, "a process that an earlier trial started", "process")
        raise Stopped("This trial is over.")
    if trial and (found := _match(trial, method, parsed, headers, True)):
        return trial, *found
    found = _match_outside(method, parsed, headers)
    return (None, *found) if found else None


def send_model_calls_to(service: HttpService) -> None:
    """In a forked child, whose trials are only copies, give their model calls to `service`."""
    for rules in (*(getattr(trial, _RULES) for trial in _active_trials), *_outside_trials):
        rules[:] = (
            (base, replace(rule, service=service) if rule.from_tools else rule)
            for base, rule in rules
        )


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
    repeated = sender.tool if sender.tool and sender.tool.is_repetition else None
    if repeated and _match(repeated.trial, method, parsed, headers, True):
        repeated.is_spoiled = True  # Its model call would be paid for, and be a turn, again.
        raise NotRepeatable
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
        _fail_every_trial(parsed.host, f"a thread that {origin} started", "thread")
        raise Stopped("This trial is over.")
    if not matches and (found := _match_outside(method, parsed, headers)):
        return InterceptedCall(None, found[0], method, url, found[1], headers)
    return matches[0] if matches else None


def _fail_every_trial(host: str, origin: str, kind: str) -> None:
    error = RuntimeError(
        f"A request to {host} came from {origin}, so it is not known whose it is. Use "
        f"env.http_url and env.model_url, or a {kind} for each trial."
    )
    for trial in list(_active_trials):
        trial.fail(error)


def _match(
    trial: CallTarget, method: str, url: _Url, headers: Mapping[str, str], in_harness: bool
) -> tuple[HttpService, str] | None:
    rules: Sequence[_Rule] = getattr(trial, _RULES, ())
    try:
        usable = (each for each in rules if each[1].from_tools or not in_harness)
        return _first_to_want(usable, method, url, headers)
    except Exception as error:
        abort_trial(trial, error)


def _match_outside(
    method: str, url: _Url, headers: Mapping[str, str]
) -> tuple[HttpService, str] | None:
    return _first_to_want(itertools.chain(*reversed(_outside_trials)), method, url, headers)


def _first_to_want(
    rules: Iterable[_Rule], method: str, url: _Url, headers: Mapping[str, str]
) -> tuple[HttpService, str] | None:
    """Return the service that wants a request, and the request's target there."""
    for base, rule in rules:
        target = base.target(url) if base else url.path
        if target is not None and rule.wants(method, url.host, target, headers):
            return rule.service, target
    return None
