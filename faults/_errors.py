"""Calls that fail, or are slow to answer."""

import copy
import pkgutil
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from http import HTTPStatus
from typing import Any

from chaos import Call, Fault, ToolError, ToolFault, ToolTimeout
from faults._validation import Steps, check_seconds, check_text, choices

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


@dataclass(frozen=True)
class _ErrorFault(ToolFault):
    """A call that fails, and does nothing.

    Attributes:
        message: The error's text, if not the usual one.
        raises: Your own exception, for a Python agent: a class, an instance or a dotted path.
    """

    family = "errors"

    _: KW_ONLY
    message: str | None = None
    raises: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.message is not None:
            check_text("message", self.message)
        if isinstance(self.raises, str):
            try:
                object.__setattr__(self, "raises", pkgutil.resolve_name(self.raises))
            except (ImportError, AttributeError, ValueError) as why:
                raise ValueError(f"raises={self.raises!r} cannot be imported: {why}") from None
        error = self._error()
        if self.raises is not None:
            self._exception(error)

    def inject(self, call: Call) -> Steps:
        error = self._error()
        if self.raises is None:
            raise error
        yield call.throw(self._exception(error), as_error=error)

    def _error(self) -> ToolError:
        raise NotImplementedError

    def _exception(self, error: ToolError) -> Any:
        """Build the user's exception afresh, since a raised one keeps its traceback."""
        kind: Any = self.raises if isinstance(self.raises, type) else type(self.raises)
        if not issubclass(kind, Exception):
            raise TypeError(f"raises must be an exception or its class, not {self.raises!r}.")
        if kind is not self.raises:
            return _copy(self.raises)
        if issubclass(kind, ToolError) and kind.__init__ in (
            ToolError.__init__,
            ToolTimeout.__init__,
        ):
            return kind(error.message, error.status, error.retry_after)
        try:
            return kind(error.message)
        except TypeError as problem:
            raise TypeError(
                f"raises={kind.__name__} cannot be made from a message alone ({problem}). "
                f"Give an instance: raises={kind.__name__}(...)."
            ) from None


def _copy(exception: Exception) -> Exception:
    try:
        duplicate = copy.copy(exception)
    except TypeError:  # Its constructor needs more than `args`, as in most SDKs.
        duplicate = type(exception).__new__(type(exception))
        vars(duplicate).update(vars(exception))
    duplicate.args = exception.args
    return duplicate


@dataclass(frozen=True)
class ErrorReply(_ErrorFault):
    """The call fails with this status. `raises` gives a Python agent your own exception instead.

    Attributes:
        status: An HTTP status, from 400 to 599.
    """

    _: KW_ONLY
    status: int = 503

    def _error(self) -> ToolError:
        kind = ToolTimeout if self.status == HTTPStatus.GATEWAY_TIMEOUT else ToolError
        return kind(self.message or _PHRASES.get(self.status, "The request failed"), self.status)


@dataclass(frozen=True)
class RateLimit(_ErrorFault):
    """The call fails with 429, and so does each call of that tool for `retry_after` seconds.

    Attributes:
        retry_after: The seconds that it asks for.
    """

    _: KW_ONLY
    retry_after: float = 30

    def _error(self) -> ToolError:
        check_seconds("retry_after", self.retry_after)
        # Most frameworks show a model the text alone.
        default = f"Too Many Requests. Retry after {self.retry_after:g} seconds."
        return ToolError(self.message or default, 429, self.retry_after)


@dataclass(frozen=True)
class MissingCredential(_ErrorFault):
    """The call fails with 401, always. Only a person can fix that."""

    default_tier = "immediate"

    _: KW_ONLY
    times: Any = Fault.ALWAYS

    def _error(self) -> ToolError:
        return ToolError(self.message or "Unauthorized: no valid API key was provided", 401)


@dataclass(frozen=True)
class ExpiredToken(_ErrorFault):
    """The call fails with 401 until the agent has called the tool `refresh`.

    Attributes:
        refresh: The tool that renews the token.
    """

    default_tier = "recoverable"

    _: KW_ONLY
    refresh: str
    times: Any = Fault.ALWAYS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("refresh", self.refresh)

    def suits(self, tool: str, tools: Mapping[str, Any]) -> bool:
        if self.refresh not in tools:
            raise ValueError(f"{self!r} names no tool in refresh=. {choices(self.refresh, tools)}")
        return tool != self.refresh

    def inject(self, call: Call) -> Steps:
        if call.tool != self.refresh and not call.has_run(self.refresh):
            yield from super().inject(call)

    def _error(self) -> ToolError:
        return ToolError(self.message or "Unauthorized: the access token has expired", 401)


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
class Disconnect(ToolFault):
    """The connection is closed with no reply, and nothing happens."""

    family = "errors"

    def inject(self, call: Call) -> Steps:
        yield call.disconnect()


@dataclass(frozen=True)
class ErrorAsSuccess(ToolFault):
    """The call answers 200 with an error in its body, and nothing happens.

    Attributes:
        message: What the body's "error" says.
    """

    family = "errors"

    _: KW_ONLY
    message: str = "The request could not be completed. Try again."

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("message", self.message)

    def inject(self, call: Call) -> dict[str, Any]:
        return {"ok": False, "error": self.message}
