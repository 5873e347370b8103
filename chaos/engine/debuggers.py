"""Detects debuggers, so that time at a breakpoint is not charged to an agent's budget."""

import sys
from types import FrameType

from chaos.backends.state_json_cache import gc_paused

# What `bdb` calls when it stops. pdb, ipdb, pudb and their remote forms prompt inside these.
_STOPS = frozenset({"user_call", "user_line", "user_return", "user_exception", "interaction"})


def is_at_breakpoint() -> bool:
    """Return whether any thread is stopped in a `bdb` debugger or inside `breakpoint()`."""
    hook = getattr(sys.breakpointhook, "__code__", None)
    if hook is None and "bdb" not in sys.modules:
        return False
    # On Python 3.11, a collection while another thread's frame is fetched can let that thread go
    # on and free the frame, and we would then read freed memory.
    with gc_paused():
        return _any_thread_is_stopped(hook)


def _any_thread_is_stopped(hook: object) -> bool:
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            code, frame = frame.f_code, frame.f_back
            called_by = frame and code.co_name in _STOPS and frame.f_globals.get("__name__")
            if code is hook or called_by in ("bdb", "pdb"):
                return True
    return False


def ide_is_attached() -> bool:
    """Return whether pydevd, the debugger of PyCharm and VS Code, is attached.

    It suspends the watching thread too, so its stops cannot be timed.
    """
    get_debugger = getattr(sys.modules.get("pydevd"), "get_global_debugger", None)
    return get_debugger is not None and get_debugger() is not None
