"""Recognizing the exceptions with which a framework pauses a run, without importing it."""

# By top-level package and class name, since frameworks move their classes between modules.
_PAUSES = frozenset(
    {
        ("chaos", "InputRequired"),
        ("langgraph", "GraphBubbleUp"),
        ("pydantic_ai", "ApprovalRequired"),
        ("pydantic_ai", "CallDeferred"),
        ("strands", "InterruptException"),
        ("google", "NodeInterruptedError"),
        ("mcp", "UrlElicitationRequiredError"),
    }
)


def is_pause(error: BaseException) -> bool:
    """Whether a tool raised this to wait for a person or an outside result, and has not failed."""
    if isinstance(error, BaseExceptionGroup):  # From a task group inside the tool.
        return all(map(is_pause, error.exceptions))
    return any(
        (str(kind.__module__).partition(".")[0], kind.__name__) in _PAUSES
        for kind in type(error).__mro__
    )
