"""What a run returns during an estimate, so that its test goes on to any later runs."""

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn


class NeedsResult(BaseException):
    """Ends a test that cannot go on without a real result. `except Exception` must not hide it."""


class ResultPlaceholder:
    """Satisfies an `assert`. It lets no other code branch on it, as that would be a verdict."""

    def __init__(self, model: Any) -> None:
        self._model = model
        """The model of its run, which a rescue inherits."""

    def __getattr__(self, name: str) -> "ResultPlaceholder":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __bool__(self) -> bool:
        if not _is_in_assert():
            raise NeedsResult
        return True

    def __iter__(self) -> Iterator["ResultPlaceholder"]:
        return iter([self])

    def __len__(self) -> int:
        return int(bool(self))

    def __contains__(self, item: object) -> bool:
        return bool(self)

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<not known in an estimate>"

    def _itself(self, *arguments: Any, **options: Any) -> Any:
        return self

    def _refuse(self) -> NoReturn:
        raise NeedsResult

    __call__ = __getitem__ = __abs__ = __neg__ = __round__ = _itself
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _itself
    __truediv__ = __rtruediv__ = _itself
    __index__ = __float__ = _refuse
    __hash__ = object.__hash__


def _is_in_assert() -> bool:
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame.f_lineno in _assert_lines(frame.f_code.co_filename)


@lru_cache(maxsize=32)
def _assert_lines(file: str) -> set[int]:
    return {
        line
        for node in ast.walk(ast.parse("".join(linecache.getlines(file))))
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
