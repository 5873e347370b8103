"""The exceptions that pass between an agent, its tools and the harness."""

import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from chaos.core import validation

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[ -~]*", re.ASCII)


class ToolError(Exception):
    """A failed call. `status` reads as an HTTP status, and `retry_after` is in seconds.

    Attributes:
        body: The body of the HTTP response, as JSON data or text, if not the usual one.
        headers: More headers for that response.
    """

    # For a subclass that does not call `__init__`.
    body: Any = None
    headers: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        message: str,
        status: int = 400,
        retry_after: float | None = None,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        validation.whole("status", status, least=400, most=599)
        if retry_after is not None:
            validation.seconds("retry_after", retry_after)
        super().__init__(message)
        self.message = str(message)
        self.status = status
        self.retry_after = retry_after
        if body is not None:
            self.body = _checked_body(body)
        if headers is not None:
            self.headers = checked_headers(headers)

    def to_exception(self, raises: Any) -> Exception:
        """A new exception that stands for this error, from a class, an instance or a factory."""
        from chaos.core.exception_building import build

        is_ours = isinstance(raises, type) and issubclass(raises, ToolError)
        if is_ours and raises.__init__ in (ToolError.__init__, ToolTimeout.__init__):
            made: Exception = raises(self.message, self.status, self.retry_after)
            vars(made).update(vars(self))
            return made
        return build(raises, self)


def _checked_body(body: Any) -> Any:
    try:
        json.dumps(body, allow_nan=False)
    except (TypeError, ValueError):
        raise TypeError(f"body must be JSON data or text, not {body!r:.80}.") from None
    return body


def checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping) or not all(
        isinstance(value, str) and _HEADER.fullmatch(f"{name}\n{value}")
        for name, value in headers.items()
    ):
        raise TypeError(f"headers must map names to lines of ASCII text, not {headers!r:.80}.")
    return dict(headers)


class ToolTimeout(ToolError, TimeoutError):
    """A call that got no answer. It may or may not have taken effect.

    Attributes:
        hold: For how many seconds an HTTP client in another process hears nothing, before it gets
            a gateway's 504. With 0, every client gets that at once, and none its read timeout.
    """

    hold: float = 6  # Just over httpx's default timeout.

    def __init__(
        self,
        message: str = "The request timed out",
        status: int = 504,
        retry_after: float | None = None,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        hold: float = hold,
    ) -> None:
        super().__init__(message, status, retry_after, body=body, headers=headers)
        validation.seconds("hold", hold)
        self.hold = hold


class Abandoned(ToolTimeout):
    """A call whose client stopped waiting for the reply."""


class Disconnected(ToolError, ConnectionError):
    """A call whose connection was closed with no reply."""

    def __init__(
        self,
        message: str = "The server closed the connection without a reply",
        status: int = 502,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, status, retry_after)


class WrappedException(ToolError):
    """A tool error that reaches an agent in this process as another exception."""

    def __init__(
        self, exception: BaseException, error: ToolError, *, from_tool: bool = False
    ) -> None:
        """`from_tool` is true if the user's own tool raised it, and not a fault."""
        super().__init__(error.message, error.status, error.retry_after)
        self.from_tool = from_tool
        self.exception = exception
        self.stands_for = error


class Paused(Exception):
    """Carries a framework's pause, such as LangGraph's `interrupt()`, from a tool to the agent."""

    def __init__(self, exception: BaseException) -> None:
        super().__init__(exception)
        self.exception = exception


class Restarted(BaseException):
    """A fault has asked for the agent to be stopped and called again."""


class GiveUp(Exception):
    """Raised by an agent to report that it failed."""


class Stopped(BaseException):
    """Unwinds an agent whose trial is over. `except Exception` cannot swallow it."""


class SandboxError(RuntimeError):
    """A sandbox would not start or stopped answering. This is the test's error."""


class ProgramMissing(SandboxError):
    """An agent's program cannot be started in the sandbox."""


class blame:
    """Adds a note to an exception raised in the block, naming the part of the test at fault."""

    __slots__ = ("_part",)

    def __init__(self, part: str) -> None:
        self._part = part

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, Exception):
            note_blame(error, self._part)


def note_blame(error: BaseException, part: str) -> None:
    error.add_note(f"This is an error in {part}, so it is not charged to the agent.")
