"""Builds the exception that a fault's `raises=` names, whatever its constructor needs."""

import copy
import importlib
import inspect
import json
import math
import string
import sys
from collections.abc import Mapping
from http.client import responses
from types import SimpleNamespace
from typing import Any, Protocol

_URL = "https://service.test/"
_MESSAGE = ("message", "msg", "reason", "detail")
_STATUS = ("status", "status_code", "http_status")
# Handlers read these, so they are filled in even where they are optional.
_ALWAYS_GIVEN = {*_MESSAGE[:2], *_STATUS, "headers", "request", "response", "retry_after"}
_AWS_CODES = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    500: "InternalFailure",
}


class ErrorFields(Protocol):
    """A `ToolError`, whose module imports this one."""

    message: str
    status: int
    retry_after: float | None
    body: Any
    headers: Mapping[str, str]


def build(raises: Any, error: ErrorFields) -> Exception:
    """Return a new exception from a class, an instance or a factory, to stand for `error`."""
    if isinstance(raises, Exception):
        return _copy(raises)
    if isinstance(raises, type) and issubclass(raises, Exception):
        return _from_class(raises, error)
    if isinstance(raises, type) or not callable(raises):
        raise TypeError(
            f"raises must be an exception or its class, or a function that returns one, "
            f"not {raises!r}."
        )
    made = raises(error) if _required(raises) else raises()
    if not isinstance(made, Exception):
        raise TypeError(f"The function in raises= must return an exception, not {made!r}.")
    return made


def _copy(exception: Exception) -> Exception:
    """A raised exception keeps its traceback, so each call needs one of its own."""
    try:
        duplicate = copy.copy(exception)
    except Exception:  # Its constructor needs more than `args`, as in most SDKs.
        duplicate = type(exception).__new__(type(exception))
    vars(duplicate).update(vars(exception))
    duplicate.args = exception.args
    return duplicate


def _from_class(kind: type[Exception], error: ErrorFields) -> Exception:
    try:
        args, named = _arguments(kind, error)
        return kind(*args, **named)
    except Exception as problem:
        raise TypeError(
            f"raises={kind.__name__} needs arguments that cannot be guessed ({problem}). "
            f"Give an instance, or a function that returns one: raises={kind.__name__}(...)."
        ) from None


def _arguments(kind: type[Exception], error: ErrorFields) -> tuple[list[Any], dict[str, Any]]:
    """Choose the constructor's arguments by their names."""
    values = _values(kind, error)
    if _inherits(kind, "botocore") and isinstance(form := getattr(kind, "fmt", None), str):
        fields = (name for _, name, _, _ in string.Formatter().parse(form) if name)
        return [], {name: values.get(name, error.message) for name in fields}
    if _inherits(kind, "requests") and not _required(kind):
        answered = kind.__name__ == "HTTPError"
        return [error.message], {"response": values["response"]} if answered else {}
    parameters = _parameters(kind)
    has_message = any(each.name in _MESSAGE for each in parameters)
    args: list[Any] = []
    named: dict[str, Any] = {}
    for place, each in enumerate(parameters):
        is_message = place == 0 and not has_message and each.name not in values
        if each.kind is each.VAR_POSITIONAL:
            args += [error.message] if is_message else []
        elif each.kind is each.VAR_KEYWORD:
            continue
        elif each.default is each.empty or is_message:
            value = error.message if is_message else values.get(each.name)
            if each.kind is each.KEYWORD_ONLY:
                named[each.name] = value
            else:
                args.append(value)
        elif each.name in _ALWAYS_GIVEN and each.kind is not each.POSITIONAL_ONLY:
            named[each.name] = values[each.name]
    return args, named


def _values(kind: type[Exception], error: ErrorFields) -> dict[str, Any]:
    headers = dict(error.headers)
    if error.retry_after is not None:
        headers.setdefault("Retry-After", str(math.ceil(error.retry_after)))
    body = {"error": {"message": error.message}} if error.body is None else error.body
    request, response = _exchange(kind, error.status, headers, body)
    aws_code = "ServiceUnavailable" if error.status > 500 else "ValidationException"
    if kind.__module__ == "botocore.errorfactory":  # A client's own class is named for its code.
        aws_code = kind.__name__
    else:
        aws_code = _AWS_CODES.get(error.status, aws_code)
    return {
        **dict.fromkeys(_MESSAGE, error.message),
        **dict.fromkeys(_STATUS, error.status),
        **dict.fromkeys(("headers", "hdrs"), headers),
        **dict.fromkeys(("url", "uri", "endpoint_url"), _URL),
        **dict.fromkeys(("request", "request_info"), request),
        **dict.fromkeys(("pool", "conn", "statement"), None),
        "response": response,
        "body": body,
        "code": None if _inherits(kind, "stripe") else error.status,
        "retry_after": error.retry_after,
        "timeout": 0,
        "history": (),
        "orig": Exception(error.message),
        "os_error": OSError(error.message),
        "connection_key": SimpleNamespace(host="service.test", port=443, ssl=True, is_ssl=True),
        "operation_name": "Unknown",
        "error_response": {
            "Error": {"Code": aws_code, "Message": error.message},
            "ResponseMetadata": {"HTTPStatusCode": error.status, "HTTPHeaders": headers},
        },
    }


def _exchange(kind: type, status: int, headers: dict[str, str], body: Any) -> tuple[Any, Any]:
    """Return a request and its response, as objects of the HTTP client that `kind` goes with."""
    text = body if isinstance(body, str) else json.dumps(body)
    hints = " ".join(str(each.annotation) for each in _parameters(kind))
    for name in ("httpx2", "httpx"):
        if _inherits(kind, name) or f"{name}." in hints:
            httpx = importlib.import_module(name)
            request = httpx.Request("POST", _URL)
            return request, httpx.Response(status, headers=headers, text=text, request=request)
    request = SimpleNamespace(method="POST", url=_URL, real_url=_URL, headers={})
    if _inherits(kind, "requests"):
        response = sys.modules["requests"].Response()
        response.headers.update(headers)
        response._content = text.encode()
    else:
        response = _Response(status=status, headers=headers, text=text, data=body, request=request)
    response.status_code, response.reason, response.url = status, responses.get(status, ""), _URL
    return request, response


class _Response(SimpleNamespace):
    def json(self) -> Any:
        return json.loads(self.text)


def _inherits(kind: type, package: str) -> bool:
    return any(each.__module__.partition(".")[0] == package for each in kind.__mro__)


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in exception.
        return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]


def _required(function: Any) -> bool:
    return any(
        each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        for each in _parameters(function)
    )
