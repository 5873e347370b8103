"""Recognises a retry loop whose deadline is on a clock that a skipped wait does not move.

`datetime.now` cannot be patched, nor can a clock that was imported by name. If such a loop's waits
were skipped, it would make far more attempts than it does in production.
"""

import dis
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FrameType
from typing import NamedTuple

from chaos.core.late_calls import is_users_code

_DATETIME_CLOCKS = ("now", "utcnow")
_TIME_CLOCKS = ("monotonic", "time", "perf_counter")
_ORDERINGS = ("<", "<=", ">", ">=")
_LINES_TO_COMPARISON = 2


class _LoopReads(NamedTuple):
    """A loop's offsets, and the names that it loads just before it compares two values."""

    start: int
    end: int
    attributes: set[str]
    globals: set[str]


def in_deadline_loop(frame: FrameType | None) -> bool:
    """Whether this frame, or one that called it, is the user's and is inside such a loop."""
    while frame is not None:
        for loop in _loops(frame.f_code):
            if loop.start <= frame.f_lasti <= loop.end and (
                not loop.attributes.isdisjoint(_DATETIME_CLOCKS)
                or any(_is_real_clock(frame.f_globals.get(name)) for name in loop.globals)
            ):
                return True
        frame = frame.f_back
    return False


def _is_real_clock(value: object) -> bool:
    return (
        isinstance(value, BuiltinFunctionType)
        and value.__module__ == "time"
        and value.__name__.removesuffix("_ns") in _TIME_CLOCKS
    )


@lru_cache(maxsize=1024)
def _loops(code: CodeType) -> list[_LoopReads]:
    if not is_users_code(code):
        return []
    instructions = list(dis.get_instructions(code))
    orderings = (i for i in instructions if i.opname == "COMPARE_OP" and i.argval in _ORDERINGS)
    lines = {_line(each) - back for each in orderings for back in range(_LINES_TO_COMPARISON + 1)}
    loops = []
    for start, end in _loop_spans(instructions):
        near = [
            each for each in instructions if start <= each.offset <= end and _line(each) in lines
        ]
        attributes = {each.argval for each in near if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        names = {each.argval for each in near if each.opname == "LOAD_GLOBAL"}
        loops.append(_LoopReads(start, end, attributes, names))
    return loops


def _loop_spans(instructions: list[dis.Instruction]) -> list[tuple[int, int]]:
    """Return the spans of the backward jumps. Those that overlap, as a handler's does, are one."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted((i.argval, i.offset) for i in instructions if "BACKWARD" in i.opname):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0
