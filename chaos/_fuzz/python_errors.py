"""Recognises the messages of Python's own exceptions, which a server may send without a type."""

import re

_WORDINGS = {
    "AttributeError": r"('\w+' object|(type object|module) '[\w.]+') has no attribute '\w+'.*",
    "IndexError": r"(list|tuple|string|range object|deque)( assignment)? index out of range"
    r"|pop (from (an )?empty \w+|index out of range)",
    # Its message is the key. A quoted sentence comes from `raise KeyError("No such note")`.
    "KeyError": r"'\S*'|-?(?![45]\d\d\Z)\d+|None",
    "NameError": r"name '\w+' is not defined.*|cannot access (local|free) variable '\w+'.*"
    r"|local variable '\w+' referenced before assignment",
    "OverflowError": r"(Python )?int too (large|big) to convert.*|math range error"
    r"|integer division result too large for a float|cannot fit 'int' into an index-sized integer"
    r"|date value out of range|cannot convert float infinity to integer"
    r"|\(34, '[\w ]+'\)|signed integer is (greater|less) than m\w+",
    "RecursionError": r"maximum recursion depth exceeded.*",
    "RuntimeError": r"(dictionary|Set) changed size during iteration"
    r"|coroutine raised StopIteration",
    "TypeError": r"'\w+' object (is not \w+|cannot be interpreted as an integer)"
    r"|'\w+' object does not support .*"
    r"|unsupported operand type\(s\) for .*|can only concatenate \w+ \(not .*"
    r"|'[<>]=?' not supported between instances of .*|object of type '\w+' has no len\(\)"
    r"|\w+ indices must be integers.*|unhashable type: .*|can't multiply sequence by non-int .*"
    r"|argument of type '\w+' is not .*|cannot unpack non-iterable .*|bad operand type for .*"
    r"|[\w.<>]+\(\) (missing \d+ required|got an unexpected keyword|takes \d+|argument must be) .*"
    r"|sequence item \d+: expected .*|Object of type \w+ is not JSON serializable"
    r"|can't (compare|subtract) offset-naive and offset-aware datetimes",
    "UnicodeError": r"'[\w-]+' codec can't (en|de)code .*",
    "ValueError": r"(not enough|too many) values to unpack \(.*|math domain error"
    r"|(min|max)\(\) (arg is an empty sequence|iterable argument is empty)|substring not found"
    r"|list\.(remove|index)\(x\): x not in list|('.*'|-?\d+) is not in list|empty separator"
    r"|range\(\) arg 3 must not be zero|invalid literal for int\(\) with base .*"
    r"|could not convert string to float: .*|(Expecting [\w ',:]+|Extra data): line \d+ column .*",
    "ZeroDivisionError": r"(float |integer )?(floor )?(division|modulo|division or modulo) by zero",
}
_PATTERNS = {kind: re.compile(wording, re.S) for kind, wording in _WORDINGS.items()}


def exception_named_by(message: str) -> str:
    """Return the built-in exception whose message this is, word for word, or ""."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(message)), "")
