"""Makes `--pdb` open in the frame where the agent crashed."""

import sysconfig
from contextlib import ExitStack
from types import FrameType, TracebackType
from typing import Any

import pytest

from chaos.core.tracebacks import MOST_KEPT, foreign_frames, keeping_crashes
from chaos.report.timeline import traceback_lines


class CrashDebugger:
    """A pytest plugin, registered only under `--pdb`, that keeps the frames of recent crashes."""

    def __init__(self, config: pytest.Config) -> None:
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        self._current = cleanup.enter_context(keeping_crashes())
        self._earlier: dict[str, BaseException] = {}

    def start_run(self) -> None:
        """Let the new run's crashes take the place of earlier ones with the same traceback."""
        self._earlier = dict([*self._earlier.items(), *self._current.items()][-MOST_KEPT:])
        self._current.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        """If the failure shows a crash, put the agent's frames below the test's."""
        if call.excinfo is None or not isinstance(failure := call.excinfo.value, AssertionError):
            return
        if (crash := self._crash_shown_in(failure)) is None:
            return
        frames = _agent_frames(crash)
        _skip_libraries([entry.tb_frame for entry in frames])
        joined = None
        for entry in reversed([*foreign_frames(failure), *frames]):
            joined = TracebackType(joined, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        call.excinfo = pytest.ExceptionInfo.from_exception(failure.with_traceback(joined))

    def _crash_shown_in(self, failure: AssertionError) -> BaseException | None:
        message = "\n".join([str(failure), *getattr(failure, "__notes__", ())])
        lines = {line.strip() for line in message.splitlines()}
        crashes = self._earlier | self._current
        shown = [text for text in crashes if lines >= {*map(str.strip, traceback_lines(text))}]
        return crashes[max(shown, key=len)] if shown else None


def _agent_frames(crash: BaseException) -> list[TracebackType]:
    """List a crash's frames, followed for an exception group by those of its first member."""
    inner = _agent_frames(crash.exceptions[0]) if isinstance(crash, BaseExceptionGroup) else []
    return [*foreign_frames(crash), *inner]


def _skip_libraries(frames: list[FrameType]) -> None:
    """Have the debugger start above installed code. `down` still reaches that code."""
    paths = sysconfig.get_paths()
    installed = (*(paths[name] for name in ("stdlib", "purelib", "platlib")), "<frozen ")
    own = [frame for frame in frames if not frame.f_code.co_filename.startswith(installed)]
    for frame in frames[frames.index(own[-1]) + 1 :] if own else ():
        if frame.f_locals is not frame.f_globals:
            frame.f_locals["__tracebackhide__"] = True
