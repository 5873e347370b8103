"""The traceback of an agent's crash: as text for the record, and as live frames for a debugger."""

import linecache
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import FrameSummary, StackSummary, TracebackException
from types import TracebackType

from chaos.core.redaction import redact

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OWN_FOLDERS = tuple(os.path.join(_ROOT, package, "") for package in ("chaos", "faults"))
_OUTER_FRAMES, _INNER_FRAMES = 20, 40
_MOST_LINES, _LINE_WIDTH = 400, 1000
_STDERR_LINES = 60
MOST_KEPT = 50

_keepers: list[dict[str, BaseException]] = []


def format_crash(error: BaseException) -> str:
    """Format an exception as Python would, but redacted and without pytest-chaos's frames."""
    summary = TracebackException(type(error), error, None, limit=0, compact=True)
    pending = [(summary, error)]
    while pending:
        part, exception = pending.pop()
        part.stack = _stack(exception)
        if exception.__cause__ and _is_internal(exception.__cause__):
            part.__cause__ = None
        if exception.__context__ and _is_internal(exception.__context__):
            part.__context__ = None
        linked = [(part.__cause__, exception.__cause__), (part.__context__, exception.__context__)]
        if isinstance(exception, BaseExceptionGroup):
            linked += zip(part.exceptions or (), exception.exceptions, strict=False)
        pending += [(a, b) for a, b in linked if a is not None and b is not None]
    lines = redact("".join(summary.format())).splitlines()
    if (extra := len(lines) - _MOST_LINES) > 0:
        start = _MOST_LINES // 2
        lines[start : start + extra] = [f"[{extra} lines left out]"]
    text = _join(lines)
    for kept in _keepers[-1:]:
        if len(kept) < MOST_KEPT:
            kept.setdefault(text, error)
    return text


def format_stderr(stderr: str) -> str | None:
    """Return the redacted end of what a crashed program wrote to its standard error."""
    lines = redact(stderr).strip("\n").splitlines()[-_STDERR_LINES:]
    return _join(["Standard error (last lines):", *lines]) if lines else None


@contextmanager
def keeping_crashes() -> Iterator[dict[str, BaseException]]:
    """Keep the first exception behind each distinct traceback text, with its frames alive."""
    _keepers.append({})
    try:
        yield _keepers[-1]
    finally:
        _keepers.pop()


def foreign_frames(error: BaseException) -> list[TracebackType]:
    """List the entries of an exception's traceback that are not pytest-chaos's, outermost first."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_OWN_FOLDERS):
            entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_internal(error: BaseException) -> bool:
    """Whether pytest-chaos both raised and caught the exception."""
    return error.__traceback__ is not None and not foreign_frames(error)


def _stack(error: BaseException) -> StackSummary:
    here = ""
    with suppress(OSError):  # The agent may have deleted the working directory.
        here = os.path.join(os.getcwd(), "")
    entries = foreign_frames(error)
    extra = max(len(entries) - _OUTER_FRAMES - _INNER_FRAMES, 0)
    del entries[_OUTER_FRAMES : _OUTER_FRAMES + extra]
    stack = StackSummary()
    for entry in entries:
        code, number = entry.tb_frame.f_code, entry.tb_lineno or 0
        line = linecache.getline(code.co_filename, number, entry.tb_frame.f_globals).strip()
        file = code.co_filename.removeprefix(here)
        stack.append(FrameSummary(file, number, code.co_name, line=line))
    if extra:
        stack.insert(_OUTER_FRAMES, FrameSummary("...", 0, f"{extra} frames left out", line=""))
    return stack


def _join(lines: list[str]) -> str:
    return "\n".join(
        line if len(line) <= _LINE_WIDTH else line[:_LINE_WIDTH] + "…" for line in lines
    )
