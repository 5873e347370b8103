"""Gives a failed call the HTTP response that its API would send."""

import math
from dataclasses import replace
from typing import Any

from chaos.core.calls import ToolResponse
from chaos.core.errors import ToolError
from chaos.transports.apis import aws_errors
from chaos.transports.apis.aws import Aws
from chaos.transports.apis.request import ApiEnvelope, parse_body
from chaos.transports.apis.vendors import vendor_of
from chaos.transports.http import HttpResponse, json_response

# These SDKs turn whatever their HTTP client raises into a connection error.
_WRAPPING_SDKS = {"anthropic", "botocore", "openai", "stripe"}
_FRAMING = ("content-length", "transfer-encoding")


def error_response(envelope: ApiEnvelope, response: ToolResponse, *, detail: bool) -> HttpResponse:
    """With `detail`, an API that is not recognized gets FastAPI's field as well as ours."""
    failure, error = response.failure, response.stands_for or response.exception
    assert failure is not None
    status, message = failure.status, failure.message
    if isinstance(envelope, Aws):
        http = aws_errors.error_response(envelope, status, message, _aws_code(response.exception))
    elif (body := envelope.error_body(status, message)) is not None:
        http = json_response(status, body)
    elif vendor := vendor_of(envelope.request):
        http = json_response(*vendor.error_body(status, message))
    else:
        http = json_response(status, {"error": message} | ({"detail": message} if detail else {}))
    if isinstance(error, ToolError) and error.body is not None:
        http = _given(envelope, status, error.body)
    if failure.retry_after is not None:
        http.headers["Retry-After"] = str(math.ceil(failure.retry_after))
        if isinstance(envelope, Aws):
            http.headers["x-amz-retry-after"] = str(math.ceil(failure.retry_after * 1000))
    extra = error.headers if isinstance(error, ToolError) else {}
    replaced = {name.lower() for name in extra}
    kept = {name: value for name, value in http.headers.items() if name.lower() not in replaced}
    headers = kept | {name: v for name, v in extra.items() if name.lower() not in _FRAMING}
    return replace(http, headers=headers)


def own_exception(envelope: ApiEnvelope, response: ToolResponse) -> BaseException | None:
    """Return the user's exception, unless the calling SDK would wrap it in another."""
    exception = response.exception
    if exception is None or isinstance(exception, ToolError):
        return None
    package = type(exception).__module__.partition(".")[0]
    agent = envelope.request.headers.get("user-agent", "").lower()
    return None if package in _WRAPPING_SDKS and package in agent else exception


def _given(envelope: ApiEnvelope, status: int, body: Any) -> HttpResponse:
    if not isinstance(body, str):
        http = json_response(status, body)
    else:
        data, start = body.encode("utf-8", "replace"), body.lstrip()[:14].lower()
        kind = "text/plain; charset=utf-8"
        if start.startswith("<"):
            kind = "text/html" if start.startswith(("<html", "<!doctype html")) else "text/xml"
        elif isinstance(parse_body(data), dict | list):
            kind = "application/json"
        http = HttpResponse(status, {"Content-Type": kind}, data)
    return envelope.fit(http) if isinstance(body, dict) and "jsonrpc" in body else http


def _aws_code(exception: BaseException | None) -> str | None:
    """Return the code of a `ClientError` in `raises=`, so that botocore raises the same."""
    response = getattr(exception, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return code if isinstance(code, str) and code.isascii() and code.isprintable() else None
