"""How a failed tool call ends for an HTTP client: in an error, in silence, or in a hang-up."""

import threading
from dataclasses import replace

from chaos.core.calls import CallTarget, ToolResponse
from chaos.core.clock import real_monotonic
from chaos.core.errors import ToolTimeout
from chaos.transports.apis.error_responses import error_response, own_exception
from chaos.transports.apis.request import ApiEnvelope
from chaos.transports.http import (
    IN_PROCESS,
    TIMED_OUT,
    HttpRequest,
    HttpResponse,
    dropped_connection,
)

_POLL_SECONDS = 0.01


def failure_to_http(
    trial: CallTarget, envelope: ApiEnvelope, response: ToolResponse, *, detail: bool = False
) -> HttpResponse:
    http, error = envelope.request.http, response.stands_for or response.exception
    intercepted = http.url is not None
    if intercepted and (exception := own_exception(envelope, response)) is not None:
        return HttpResponse(500, {}, b"", exception=exception, injected=True)
    if dropped := dropped_connection(response):
        return dropped
    answer = error_response(envelope, response, detail=detail)
    if not (isinstance(error, ToolTimeout) and error.hold):
        return answer
    if IN_PROCESS in http.headers:
        return replace(answer, headers={IN_PROCESS: "timed out"})
    return TIMED_OUT if intercepted or _leaves_within(error.hold, trial, http) else answer


def _leaves_within(seconds: float, trial: CallTarget, http: HttpRequest) -> bool:
    """Keep a socket silent, on its own thread. Return whether the client stopped waiting."""
    end, never = real_monotonic() + seconds, threading.Event()
    while real_monotonic() < end:
        if trial.is_over or (http.gave_up and http.gave_up()):
            return True
        never.wait(_POLL_SECONDS)
    return False
