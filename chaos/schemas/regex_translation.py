"""Translates a schema's ECMA-262 patterns for Python's `re`, which `jsonschema` uses."""

import re
import sys
import warnings
from functools import cache

_TOKEN = re.compile(
    r"\\[pP]\{[^}]*\}|\\[pP][A-Z]|\\[ux]\{[0-9a-fA-F]+\}|\\c[A-Za-z]|\\k<\w+>|\\."
    r"|\(\?<(?![=!])|\[\^?\]|.",
    re.DOTALL,
)
_OUTSIDE_A_CLASS = {"(?<": "(?P<", "[^]": r"[\s\S]", "[]": "(?!)", r"\z": r"\Z"}
_SHORTHANDS = {rf"\{letter}" for letter in "dDsSwW"}


@cache
def for_python(pattern: str) -> str:
    """Return the pattern in `re` syntax, unchanged if possible. Raise `re.error` if invalid."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            if "[^]" not in pattern:
                return re.compile(pattern).pattern
        except (re.error, Warning, OverflowError):
            pass
        try:
            return re.compile(_translate(pattern)).pattern
        except (Warning, OverflowError) as error:
            raise re.error(str(error)) from None


def _translate(pattern: str) -> str:
    tokens, in_class, translated = _TOKEN.findall(pattern), False, []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if not in_class and token in _OUTSIDE_A_CLASS:
            token = _OUTSIDE_A_CLASS[token]
        elif token.startswith("\\"):
            token = _escape(token, in_class)
        elif not in_class:
            in_class = token == "["
        elif token.endswith("]"):
            token, in_class = token.replace("[", r"\["), False
        elif token in "[&~|" or (token == "-" and any(map(_is_a_set, (before, after)))):
            token = f"\\{token}"
        translated.append(token)
    return "".join(translated)


def _is_a_set(token: str) -> bool:
    return token in _SHORTHANDS or token[:2] in (r"\p", r"\P")


def _escape(token: str, in_class: bool) -> str:
    letter, rest = token[1:2], token[2:]
    if not rest:
        return token
    if letter in "pP":
        return _members(token) if in_class else f"[{_members(token)}]"
    if letter == "k":
        return f"(?P={rest[1:-1]})"
    return _escape_code_point(ord(rest) % 32 if letter == "c" else int(rest[1:-1], 16))


@cache
def _members(unicode_property: str) -> str:
    import regex

    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    try:
        runs = [run.span() for run in regex.finditer(f"{unicode_property}+", everything)]
    except regex.error:
        raise re.error(f"{unicode_property} is not a Unicode property") from None
    return "".join(
        f"{_escape_code_point(start)}-{_escape_code_point(end - 1)}" for start, end in runs
    )


def _escape_code_point(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
