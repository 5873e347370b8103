"""ECMA-262 patterns, which schemas hold, respelled for `re`, which `jsonschema` runs them with."""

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
    """The pattern itself if `re` reads it. Raises `re.error` if no respelling helps."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            if "[^]" not in pattern:
                return re.compile(pattern).pattern
        except (re.error, Warning, OverflowError):
            pass
        try:
            return re.compile(_respell(pattern)).pattern
        except (Warning, OverflowError) as error:
            raise re.error(str(error)) from None


def _respell(pattern: str) -> str:
    tokens, inside, spelled = _TOKEN.findall(pattern), False, []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if not inside and token in _OUTSIDE_A_CLASS:
            token = _OUTSIDE_A_CLASS[token]
        elif token.startswith("\\"):
            token = _escape(token, inside)
        elif not inside:
            inside = token == "["
        elif token.endswith("]"):
            token, inside = token.replace("[", r"\["), False
        elif token in "[&~|" or (token == "-" and any(map(_is_a_set, (before, after)))):
            token = f"\\{token}"
        spelled.append(token)
    return "".join(spelled)


def _is_a_set(token: str) -> bool:
    return token in _SHORTHANDS or token[:2] in (r"\p", r"\P")


def _escape(token: str, inside: bool) -> str:
    letter, rest = token[1:2], token[2:]
    if not rest:
        return token
    if letter in "pP":
        return _members(token) if inside else f"[{_members(token)}]"
    if letter == "k":
        return f"(?P={rest[1:-1]})"
    return _point(ord(rest) % 32 if letter == "c" else int(rest[1:-1], 16))


@cache
def _members(unicode_property: str) -> str:
    import regex

    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    try:
        runs = [run.span() for run in regex.finditer(f"{unicode_property}+", everything)]
    except regex.error:
        raise re.error(f"{unicode_property} is not a Unicode property") from None
    return "".join(f"{_point(start)}-{_point(end - 1)}" for start, end in runs)


def _point(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
