"""A calculator. It evaluates any valid expression, even one that is wrong for the task."""

import ast
import math
import operator
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.tool import read
from chaos.core.world import World

_LONGEST = 500
_MOST_BITS = 4096
_DATE_OR_TIME = re.compile(r"\b(\d{4}-\d\d-\d\d|\d\d?:\d\d)\b")
_ARITHMETIC = re.compile(r"[\d\s.:_eE+\-*/%()]*")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class Calculator(World):
    """Arithmetic on numbers, dates and times. To it, 20260730 is a number like any other."""

    @read(http="POST /calculate")
    def calculate(self, expression: str) -> int | float | str:
        """Work out an expression with + - * / // % ** and brackets.

        A date, as 2026-07-30, counts in days. A time, as 14:30, counts in minutes. So
        "2026-07-30 + 5" is "2026-08-04", and "16:00 - 14:30" is 90.

        Args:
            expression: Such as "(1200 + 300) / 2".
        """
        if len(expression) > _LONGEST:
            raise ToolError(f"An expression may be at most {_LONGEST} characters long.")
        parts = _DATE_OR_TIME.split(expression.strip())
        parts[0::2] = (re.sub(r"(?<![\w.])0+(?=\d)", "", part) for part in parts[0::2])
        parts[1::2] = map(repr, parts[1::2])
        try:
            if not _ARITHMETIC.fullmatch(expression):  # Python would warn about some, as "1if".
                raise SyntaxError
            value = _evaluate(ast.parse("".join(parts), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):
            raise ToolError(
                f"{expression!r} is not an expression of numbers, dates and times."
            ) from None
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ToolError(f"{expression!r} cannot be worked out: {error}.") from None
        if isinstance(value, date):
            return value.strftime("%H:%M") if isinstance(value, datetime) else value.isoformat()
        return value


def _evaluate(node: ast.expr) -> int | float | date:
    match node:
        case ast.Constant(str(text)) if _DATE_OR_TIME.fullmatch(text):
            return datetime.strptime(text, "%H:%M") if ":" in text else date.fromisoformat(text)
        case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
            return _bounded(number)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _bounded(_OPERATORS[type(op)](_evaluate(operand)))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _combine(_evaluate(left), type(op), _evaluate(right))
    raise SyntaxError


def _combine(left: Any, op: type, right: Any) -> int | float | date:
    dated = [value for value in (left, right) if isinstance(value, date)]
    if not dated:
        if op is ast.Pow and abs(left) > 1 and abs(right) * math.log2(abs(left)) > _MOST_BITS:
            raise OverflowError("the result is too large")
        return _bounded(_OPERATORS[op](left, right))
    unit = timedelta(minutes=1) if isinstance(dated[0], datetime) else timedelta(days=1)
    left, right = (value if isinstance(value, date) else value * unit for value in (left, right))
    if op not in (ast.Add, ast.Sub):
        raise TypeError("dates and times can only be added to and taken from")
    result: date | timedelta = _OPERATORS[op](left, right)
    return result // unit if isinstance(result, timedelta) else result


def _bounded(value: Any) -> int | float:
    if isinstance(value, int) and value.bit_length() <= _MOST_BITS:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise OverflowError("the result is too large, or not a real number")
