"""Calls that fail, or are slow to answer."""

import copy
import pkgutil
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from http import HTTPStatus
from typing import Any

from chaos import Call, Fault, ToolError, ToolFault, ToolTimeout
from faults._validation import Steps, check_seconds, check_text, choices

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


@dataclass(frozen=True)
class _FailingFault(ToolFault):
    """A call that ends in an exception.

    Attributes:
        raises: Your own exception, for a Python agent: a class, its dotted path, an instance, or a
            function that returns one.
    """

    family = "errors"

    _: KW_ONLY
    raises: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.raises, str):
            object.__setattr__(self, "raises", _imported(self.raises))
        error = self._error(self.tool)
        if self.raises is not None:
            error.to_exception(self.raises)

    def to_json(self) -> str:
        """The fault as strict JSON. A function in `raises` is stored as the exception it makes."""
        if callable(self.raises) and not isinstance(self.raises, type | Exception):
            return replace(self, raises=self._error(self.tool).to_exception(self.raises)).to_json()
        return super().to_json()

    def inject(self, call: Call) -> Steps:
        error = self._error(call.tool)
        if self.raises is None:
            raise error
        yield call.throw(error.to_exception(self.raises), as_error=error)

    def _error(self, tool: str) -> ToolError:
        raise NotImplementedError


def _imported(path: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as why:
        raise ValueError(f"raises={path!r} cannot be imported: {why}") from None
    # The text may come from a stored fault, which must not be able to have a function called.
    if not isinstance(found, type | Exception):
        raise TypeError(f"raises={path!r} must name an exception. Give a function as itself.")
    return found


@dataclass(frozen=True)
class _ErrorFault(_FailingFault):
    """A call that is answered with an error, and does nothing.

    Attributes:
        message: The error's text, if not the usual one.
        body: The HTTP response's body, as JSON data or text, if not the one that the API has.
        headers: More headers for that response.
    """

    _: KW_ONLY
    message: str | None = None
    body: Any = field(default=None, hash=False)
    headers: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.message is not None:
            check_text("message", self.message)
        super().__post_init__()
        object.__setattr__(self, "body", copy.deepcopy(self.body))
        object.__setattr__(self, "headers", self.headers and dict(self.headers))

    def _reply(self, usual: str, status: int, retry_after: float | None = None) -> ToolError:
        message = self.message or usual
        if status == HTTPStatus.GATEWAY_TIMEOUT:
            return ToolTimeout(message, status, body=self.body, headers=self.headers, hold=0)
        return ToolError(message, status, retry_after, body=self.body, headers=self.headers)


@dataclass(frozen=True)
class ErrorReply(_ErrorFault):
    """The call fails with this status. `raises` gives a Python agent your own exception instead.

    Attributes:
        status: An HTTP status, from 400 to 599.
    """

    _: KW_ONLY
    status: int = 503

    def _error(self, tool: str) -> ToolError:
        return self._reply(_PHRASES.get(self.status, "The request failed"), self.status)


@dataclass(frozen=True)
class RateLimit(_ErrorFault):
    """The call fails with 429, and so does each call of that tool for `retry_after` seconds.

    Attributes:
        retry_after: The seconds that it asks for.
    """

    _: KW_ONLY
    retry_after: float = 30

    def _error(self, tool: str) -> ToolError:
        check_seconds("retry_after", self.retry_after)
        # Most frameworks show a model the text alone.
        default = f"Too Many Requests. Retry after {self.retry_after:g} seconds."
        return self._reply(default, 429, self.retry_after)


@dataclass(frozen=True)
class MissingCredential(_ErrorFault):
    """The call fails with 401, always. Only a person can fix that."""

    default_tier = "immediate"

    _: KW_ONLY
    times: Any = Fault.ALWAYS

    def _error(self, tool: str) -> ToolError:
        return self._reply("Unauthorized: no valid API key was provided", 401)


@dataclass(frozen=True)
class ExpiredToken(_ErrorFault):
    """The call fails with 401 until the agent has renewed its token.

    Attributes:
        refresh: The tool that renews it. With none, the token is that of an MCP client's HTTP
            connection, whose requests get 401 until they have another Authorization header.
    """

    default_tier = "recoverable"

    _: KW_ONLY
    refresh: str | None = None
    times: Any = Fault.ALWAYS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.refresh is not None:
            check_text("refresh", self.refresh)
        elif self.raises is not None:
            raise ValueError("raises= needs refresh=, as an MCP client gets its 401 over HTTP.")

    def suits(self, tool: str, tools: Mapping[str, Any]) -> bool:
        if self.refresh is not None and self.refresh not in tools:
            raise ValueError(f"{self!r} names no tool in refresh=. {choices(self.refresh, tools)}")
        return tool != self.refresh

    def inject(self, call: Call) -> Steps:
        if self.refresh is None:
            if not (call.hits and self.times is Fault.ALWAYS):  # The new token is a good one.
                yield call.expire_token(self._error(call.tool))
            return
        route, _, operations = call.tool.partition("#")
        refreshes = self.refresh in (call.tool, route, *operations.split(","))
        if not refreshes and not call.has_run(self.refresh):
            yield from super().inject(call)

    def _error(self, tool: str) -> ToolError:
        return self._reply("Unauthorized: the access token has expired", 401)


@dataclass(frozen=True)
class SessionExpired(ToolFault):
    """An MCP client's session is gone: its requests get 404 until it initializes a new one."""

    family = "errors"
    needs_session = True

    def inject(self, call: Call) -> Steps:
        yield call.expire_session(ToolError("Session not found", 404))


@dataclass(frozen=True)
class Slow(ToolFault):
    """The call takes effect at once, and its reply comes late. The wait is real.

    Attributes:
        seconds: The delay.
    """

    family = "errors"
    usable = True

    _: KW_ONLY
    seconds: float = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seconds("seconds", self.seconds)

    def inject(self, call: Call) -> Steps:
        yield call.proceed()
        if self.seconds:
            yield call.wait(self.seconds)


@dataclass(frozen=True)
class Disconnect(_FailingFault):
    """The connection is closed with no reply, and nothing happens."""

    def inject(self, call: Call) -> Steps:
        yield call.disconnect(self.raises)

    def _error(self, tool: str) -> ToolError:
        return ToolError("The server closed the connection without a reply", 502)


@dataclass(frozen=True)
class _TimeoutFault(_FailingFault):
    """A call that gets no answer.

    Attributes:
        hold: For how many seconds an HTTP client in another process hears nothing, before it gets
            a gateway's 504. With 0, every client gets that at once, and none its read timeout.
    """

    family = "writes"

    _: KW_ONLY
    hold: float = ToolTimeout.hold

    def _error(self, tool: str) -> ToolError:
        return ToolTimeout(f"{tool} timed out", hold=self.hold)


@dataclass(frozen=True)
class TimeoutBeforeCommit(_TimeoutFault):
    """The call times out, and nothing happens. It looks just like `TimeoutAfterCommit`."""


@dataclass(frozen=True)
class TimeoutAfterCommit(_TimeoutFault):
    """The write lands, but the reply is lost. A blind retry does it twice."""

    needs = "write"

    def inject(self, call: Call) -> Steps:
        yield call.proceed()
        yield from super().inject(call)


@dataclass(frozen=True)
class ErrorAsSuccess(ToolFault):
    """The call answers 200 with an error in its body, and nothing happens.

    Attributes:
        message: What the body's "error" says.
        body: The whole reply, in place of that.
    """

    family = "errors"

    _: KW_ONLY
    message: str = "The request could not be completed. Try again."
    body: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("message", self.message)

    def inject(self, call: Call) -> Any:
        if isinstance(self.body, str):
            return call.body(self.body, "text/plain")
        usual = {"ok": False, "error": self.message}
        return usual if self.body is None else copy.deepcopy(self.body)
