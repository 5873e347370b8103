"""Tells a vendor's API from a request, and gives an error the body that its SDK parses."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from chaos.transports.apis.request import ParsedRequest

ErrorBody = Callable[[int, str], tuple[int, Any]]
"""Takes an error's status and message, and gives the status and the body that the API sends."""


def _by_status(names: dict[int, Any], status: int) -> Any:
    return names.get(status, names[500 if status >= 500 else 400])


def _stripe(status: int, message: str) -> tuple[int, Any]:
    kinds = {400: "invalid_request_error", 402: "card_error", 500: "api_error"}
    codes = {402: "card_declined", 404: "resource_missing", 429: "rate_limit"}
    error = {"type": _by_status(kinds, status), "message": message}
    return status, {"error": error | ({"code": codes[status]} if status in codes else {})}


def _google(status: int, message: str) -> tuple[int, Any]:
    names = {
        400: ("INVALID_ARGUMENT", "badRequest"),
        401: ("UNAUTHENTICATED", "authError"),
        403: ("PERMISSION_DENIED", "forbidden"),
        404: ("NOT_FOUND", "notFound"),
        409: ("ABORTED", "conflict"),
        412: ("FAILED_PRECONDITION", "conditionNotMet"),
        429: ("RESOURCE_EXHAUSTED", "rateLimitExceeded"),
        500: ("INTERNAL", "backendError"),
        503: ("UNAVAILABLE", "backendError"),
        504: ("DEADLINE_EXCEEDED", "backendError"),
    }
    name, reason = _by_status(names, status)
    errors = [{"message": message, "domain": "global", "reason": reason}]
    return status, {"error": {"code": status, "message": message, "status": name, "errors": errors}}


def _github(status: int, message: str) -> tuple[int, Any]:
    # PyGithub picks its class by these words, and knows a rate limit only as a 403.
    limited = f"You have exceeded a secondary rate limit. {message}"
    text = {401: "Bad credentials", 404: "Not Found", 429: limited}.get(status, message)
    status = 403 if status == 429 else status
    url = "https://docs.github.com/rest"
    return status, {"message": text, "documentation_url": url, "status": str(status)}


def _slack(status: int, message: str) -> tuple[int, Any]:
    codes = {
        400: "invalid_arguments",
        401: "invalid_auth",
        403: "access_denied",
        404: "not_found",
        408: "request_timeout",
        429: "ratelimited",
        500: "internal_error",
        503: "service_unavailable",
    }
    code = message if re.fullmatch(r"[a-z_]+", message) else _by_status(codes, status)
    return status if status == 429 or status >= 500 else 200, {"ok": False, "error": code}


def _twilio(status: int, message: str) -> tuple[int, Any]:
    code = 20003 if status == 401 else 20000 + status
    url = f"https://www.twilio.com/docs/errors/{code}"
    return status, {"code": code, "message": message, "more_info": url, "status": status}


def _anthropic(status: int, message: str) -> tuple[int, Any]:
    kinds = {
        400: "invalid_request_error",
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        429: "rate_limit_error",
        500: "api_error",
        529: "overloaded_error",
    }
    error = {"type": _by_status(kinds, status), "message": message}
    return status, {"type": "error", "error": error}


def _openai(status: int, message: str) -> tuple[int, Any]:
    kind = _by_status({400: "invalid_request_error", 429: "requests", 500: "server_error"}, status)
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Vendor(NamedTuple):
    name: str
    signs: str
    """A regular expression for the request's host, its path, or a line of its headers."""
    error_body: ErrorBody


_VENDORS = (
    Vendor(
        "stripe",
        r"host: .*\bstripe\.com$|(x-)?stripe-|user-agent: stripe/"
        r"|authorization: bearer [sr]k_(test|live)_",
        _stripe,
    ),
    Vendor("google", r"host: .*\.googleapis\.com$|x-goog-|user-agent: .*google-api", _google),
    Vendor(
        "github",
        r"host: api\.github\.com$|x-github-|accept: .*vnd\.github|user-agent: .*(github|octokit)",
        _github,
    ),
    Vendor(
        "slack",
        r"host: (.*\.)?slack\.com$|user-agent: .*(slackclient|@slack)|authorization: bearer xox",
        _slack,
    ),
    Vendor("twilio", r"host: .*\.twilio\.com$|user-agent: twilio|path: /2010-04-01/", _twilio),
    Vendor("anthropic", r"anthropic-version:", _anthropic),
    Vendor("openai", r"host: api\.openai\.com$|x-stainless-|openai-|user-agent: .*openai", _openai),
)


def vendor_of(request: ParsedRequest) -> Vendor | None:
    facts = {**request.headers, "host": request.host, "path": request.path}
    lines = "\n".join(f"{name}: {value:.500}" for name, value in facts.items()).lower()
    return next((each for each in _VENDORS if re.search(f"(?m)^({each.signs})", lines)), None)
