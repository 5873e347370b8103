"""The exceptions that pass between an agent, its tools and the harness."""

from chaos.core import validation


class ToolError(Exception):
    """A failed call. `status` reads as an HTTP status, and `retry_after` is in seconds."""

    def __init__(self, message: str, status: int = 400, retry_after: float | None = None) -> None:
        validation.whole("status", status, least=400, most=599)
        if retry_after is not None:
            validation.seconds("retry_after", retry_after)
        super().__init__(message)
        self.message = str(message)
        self.status = status
        self.retry_after = retry_after


class ToolTimeout(ToolError, TimeoutError):
    """A call that got no answer. It may or may not have taken effect."""

    def __init__(
        self,
        message: str = "The request timed out",
        status: int = 504,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, status, retry_after)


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
