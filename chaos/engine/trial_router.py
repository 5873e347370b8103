"""Routes the requests of a deployed service to the trial that is running, and refuses the rest."""

import re
import secrets
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NoReturn

from chaos.core import threads
from chaos.core.calls import ToolRequest
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.documents import parse_json
from chaos.core.errors import Stopped
from chaos.core.late_calls import LateCallReporter
from chaos.core.tool import Tool
from chaos.core.trajectory import Ending
from chaos.engine.context import POLL_SECONDS
from chaos.engine.endpoints import TrialEndpoints
from chaos.engine.pipeline import ToolPipeline
from chaos.scoring.metric import Inconclusive
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpRequest, HttpResponse, json_response

TRIAL_KEY = "chaos-trial"

_TARGET = re.compile(r"/(http|mcp|model)([/?].*|)")
_TRIAL_ID = re.compile(rf"(?:^|,)\s*{TRIAL_KEY}\s*=\s*(\w+)")
_LONGEST_SETTLING = _SETTLING_AFTER_A_TIMEOUT = 10  # Times `settle`.
_LONGEST_WATCH = 30  # Times `settle`.
_NO_TRIAL = (
    "pytest-chaos refused this call, as no trial is running, or its own trial is over. These "
    "addresses reach a trial only while chaos.run is running an agent from their agent()."
)
_NO_TOOLS = (
    "pytest-chaos has no tools to list, as no trial is running. Call offer(scenario) on these "
    "addresses before the service starts."
)


@dataclass(eq=False)
class _Attachment:
    """A trial that the addresses reach, or did. It does not keep an ended trial in memory.

    Attributes:
        last_heard: When the trial ended, or the last late call came.
        broke_silence: Whether a late call came when the service had seemed to be done.
        is_sending: Whether the agent function still waits for the service.
        late_call: The first call that came after the end, and did not name its trial.
    """

    pipeline: ToolPipeline | None
    endpoints: TrialEndpoints | None
    name: str
    settle: float
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    ended: float = 0.0
    last_heard: float = 0.0
    broke_silence: bool = False
    is_sending: bool = False
    late_call: str | None = None
    was_checked: bool = False

    def wait_until_quiet(self, *, and_answered: bool = False) -> bool:
        """Return False if the calls go on and on."""
        deadline = real_monotonic() + _LONGEST_SETTLING * self.settle
        while real_monotonic() < self.last_heard + self.settle or (
            and_answered and self.is_sending
        ):
            if real_monotonic() > deadline:
                return False
            real_sleep(POLL_SECONDS)
        return True

    def doubt(self) -> Inconclusive:
        if self.is_sending:
            return Inconclusive(
                f"The service had still not answered long after {self.name} had ended, so its "
                "calls would land in the next trial. Have it stop when a call gets a 410, or have "
                "it pass on the addresses' headers(env), which name the trial, and set settle=0."
            )
        return Inconclusive(
            f"The service called {self.late_call} after {self.name} had ended. The call was "
            "refused, but one that came at another moment would land in the next trial. Have the "
            "agent function wait until the service has finished, or have the service pass on the "
            "addresses' headers(env), which name the trial."
        )


class _BetweenTrials:
    """Stands in for a trial while there is none. It lists tools, and refuses to call them."""

    is_over = True
    agent_returned = False

    def __init__(self, router: "TrialRouter") -> None:
        self.tools: Mapping[str, Tool] = {}
        self.withdrawn: Mapping[str, Tool] = {}
        self._router = router

    def send(self, request: ToolRequest) -> NoReturn:
        raise Stopped(_NO_TRIAL)

    async def asend(self, request: ToolRequest) -> NoReturn:
        raise Stopped(_NO_TRIAL)

    def fail(self, error: BaseException) -> None:
        if (latest := self._router.latest) and (pipeline := latest.pipeline):
            pipeline.fail(error)

    def late_call_reporter(self) -> LateCallReporter:
        return LateCallReporter("", due=False)


class TrialRouter:
    """An `HttpService` for `/http`, `/mcp` and `/model`, which one trial at a time is attached to.

    A request does not say whose it is, unless the service passes on the trial's id. So the next
    trial waits until the service has been quiet, the run ends with a longer watch, and a late call
    makes the run inconclusive.

    Attributes:
        calls: How many tool and model calls have reached a trial.
    """

    def __init__(self) -> None:
        self.between_trials = _BetweenTrials(self)
        self.latest: _Attachment | None = None
        self.calls = 0
        self._unnamed_calls = 0
        self._watches: list[list[_Attachment]] = []
        self._turn = threading.Lock()
        self._is_closed = self._has_warned = False

    def close(self) -> None:
        self._is_closed = True

    @contextmanager
    def watching_for_late_calls(self, settle: float) -> Iterator[None]:
        """Surround a run. Raise if the service makes calls so late that they could cross trials.

        Such a call cannot be told from the next trial's own. But the last trial has no next one,
        so it is watched for as long as a call of the first would have had to wait to reach it.
        """
        before, unnamed, trials = self.latest, self._unnamed_calls, list[_Attachment]()
        self._watches.append(trials)
        try:
            yield
        finally:
            self._watches[:] = (each for each in self._watches if each is not trials)
        if not trials or self._unnamed_calls == unnamed:
            return
        last, longest = trials[-1], _LONGEST_WATCH * settle
        is_recent = before and last.ended - before.ended < longest
        first = before if before and is_recent else trials[0]
        until = last.ended + min(last.ended - first.ended, longest)
        while not (late := next((t for t in trials if t.broke_silence), None)):
            if real_monotonic() >= until or self.latest is not last:
                return
            real_sleep(POLL_SECONDS)
        raise late.doubt()

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Surround the agent function, which may go on waiting when its trial has been stopped."""
        attachment = self.latest
        assert attachment is not None
        attachment.is_sending = bool(attachment.settle)
        try:
            yield
        finally:
            attachment.is_sending = False

    def attach(self, pipeline: ToolPipeline, endpoints: TrialEndpoints, settle: float) -> None:
        """Wait for the trial before, and send requests to this one until it is closed."""
        if self._is_closed:
            raise ValueError("These addresses are closed. Run the agent inside their `with` block.")
        if self.latest and self.latest.pipeline is pipeline:  # A fault has restarted the agent.
            return
        attachment = _Attachment(pipeline, endpoints, pipeline.context.name, settle)
        while not self._turn.acquire(timeout=POLL_SECONDS):
            pipeline.context.check_open()
        endpoints.keep(self._holding_the_turn(attachment))
        if (before := self.latest) and not before.wait_until_quiet(and_answered=True):
            raise before.doubt()
        self.latest, self._has_warned = attachment, False
        for trials in self._watches:
            trials.append(attachment)
        self.between_trials.tools = dict(pipeline.tools)
        endpoints.after_judging = partial(self._settle, attachment)

    def id_of(self, endpoints: TrialEndpoints) -> str:
        if self.latest is None or self.latest.endpoints is not endpoints:
            raise ValueError("headers() takes the env of a running agent from agent().")
        return self.latest.id

    def handle(self, http: HttpRequest) -> HttpResponse:
        if (parts := _TARGET.fullmatch(http.target)) is None:
            return json_response(404, {"error": "The path must go on with /http, /mcp or /model."})
        kind = parts[1]
        http = replace(http, target=parts[2], base_path=f"{http.base_path}/{kind}")
        latest, call = self.latest, _call_in(kind, http)
        named = _TRIAL_ID.search(http.headers.get("baggage", ""))
        pipeline, endpoints = (latest.pipeline, latest.endpoints) if latest else (None, None)
        is_another_trials = named and latest and named[1] != latest.id
        if pipeline and endpoints and not (pipeline.is_over or is_another_trials):
            self.calls += call is not None
            self._unnamed_calls += call is not None and not named
            try:
                return endpoints.service(kind).handle(http)
            except Stopped:
                pass
            except Exception as error:
                fail_trial(pipeline, error)
        elif call and latest:
            self._note_late_call(latest, call, is_named=named is not None)
        return self._answer_with_no_trial(kind, http, call)

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(threads.in_thread(lambda: self.handle(http)))

    @contextmanager
    def _holding_the_turn(self, attachment: _Attachment) -> Iterator[None]:
        try:
            yield
        finally:
            attachment.pipeline = attachment.endpoints = None
            attachment.ended = attachment.ended or real_monotonic()
            attachment.last_heard = attachment.last_heard or attachment.ended
            attachment.was_checked = True
            self._turn.release()

    def _settle(self, attachment: _Attachment, ending: Ending) -> None:
        """Wait out an ended trial. Raise if the service was still at work when it had answered."""
        assert attachment.pipeline is not None
        attachment.ended = attachment.last_heard = real_monotonic()
        timed_out = "Timeout" in (ending.raised or "").partition(":")[0]
        if timed_out or (ending.exhausted or "").endswith("seconds"):
            attachment.settle *= _SETTLING_AFTER_A_TIMEOUT  # It has not answered, so is still busy.
        is_quiet = attachment.wait_until_quiet()
        # A service cannot know that its trial ran out of budget, so it goes on for a while.
        if not is_quiet or (attachment.late_call and attachment.pipeline.agent_returned):
            raise attachment.doubt()

    def _note_late_call(self, latest: _Attachment, call: str, *, is_named: bool) -> None:
        if not is_named:
            latest.last_heard, latest.late_call = real_monotonic(), latest.late_call or call
            latest.broke_silence |= latest.was_checked and not latest.is_sending
        if (is_named or (latest.was_checked and not self._watches)) and not self._has_warned:
            self._has_warned = True
            with suppress(RuntimeWarning):  # Under -W error, the service must still be answered.
                warnings.warn(
                    f"The service called {call} after its trial had ended. The call was refused, "
                    "so no verdict covers it, but in production it would run.",
                    RuntimeWarning,
                    stacklevel=1,
                )

    def _answer_with_no_trial(self, kind: str, http: HttpRequest, call: str | None) -> HttpResponse:
        """Refuse with a status that SDKs do not retry, as a retry could reach the next trial."""
        idle = self.between_trials
        if kind == "mcp":
            from chaos.transports.mcp.service import McpService

            message = _json_rpc(http)
            if message.get("method") == "tools/list" and not idle.tools:
                refusal = {"id": message.get("id"), "error": {"code": -32000, "message": _NO_TOOLS}}
                return json_response(200, {"jsonrpc": "2.0", **refusal})
            # A later trial may expire the session. Only a real server is a reason to have none.
            is_stateless = any(t.server and t.server.is_stateless for t in idle.tools.values())
            return McpService(idle, needs_sessions=not is_stateless).handle(http)
        if kind == "http" and call is None:
            from chaos.transports.routes import RouteService

            with suppress(Stopped):
                listing = RouteService(idle).handle(http)
                return listing if idle.tools else json_response(410, {"error": _NO_TOOLS})
        return json_response(410, {"error": _NO_TRIAL})


def _call_in(kind: str, http: HttpRequest) -> str | None:
    """Describe the tool or model call that a request makes. A listing or a handshake is none."""
    path = http.target.partition("?")[0].rstrip("/") or "/"
    if kind == "mcp":
        message = _json_rpc(http)
        params = message.get("params")
        name = params.get("name") if isinstance(params, dict) else None
        return f"the tool {name!r:.80}" if message.get("method") == "tools/call" else None
    only_lists = http.method == "GET" and (kind == "model" or path == "/tools")
    return None if only_lists else f"{http.method} {path:.200}"


def _json_rpc(http: HttpRequest) -> Mapping[str, object]:
    try:
        message = parse_json(http.body)
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}
