"""Recognising a secret in prose: by the words that lead up to it, or by its issuer's format."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"sk-(?!learn-)(?=[\w-]{0,200}[A-Z])(?=[\w-]{0,200}\d)[\w-]{20,}+",
        # With no capital, a key is told from words by a UUID or a long run with a digit.
        r"c?sk-(?!learn-)(?:[a-z0-9]{1,8}-){0,3}"
        r"(?:(?=[a-z]{0,200}\d)[a-z0-9]{24}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})[\w-]*+",
        r"(?:sk_|gsk_|xai-|pplx-)[A-Za-z0-9]{40,}+",
        r"sk_(?:live|test)_\w{16,}+",
        r"rk_(?:live|test)_\w{16,}+",
        r"gh[pousr]_[A-Za-z0-9]{30,}+",
        r"github_pat_\w{30,}+",
        r"glpat-[\w-]{20,}+",
        r"xox[abpr]-\d[\w-]{16,}+",
        r"AIza[\w-]{35}",
        r"hf_[A-Za-z0-9]{30,}+",
        r"eyJ[\w-]{8,500}+\.eyJ[\w-]{8,}+\.[\w-]{16,}+",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w+/=\s\\]{40,}+(?:-----END [A-Z ]+-----)?",
    )
]
_STATED = re.compile(
    r"\*{0,2}(?: (?:for|of|to|on)(?: [\w@.'-]{1,60}+){1,4}?(?=:| is ))?"
    r"(?P<link> ?= ?|:\*{0,2} ?| (?:is|was)(?: now)?:? | to | )"
    r"(?:(?P<quote>\\*+[\"'`])(?P<quoted>[^\n\"'`\\]{1,200}+)(?P=quote)"
    r"|(?P<bare>[^\s\"'`\\,;()\[\]{}<>=*][^\s\"'`\\,;()\[\]{}<>]{0,500}+)(?![(\[]|[\"'`]\w))"
)
_SECRET_WORD = re.compile(r"pass|pw|secret|key|token|cred", re.I)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[A-Za-z_]*_[A-Za-z_]*\d?")
_WORD = re.compile(r"[A-Z]?[a-z]+(?:[-/'][a-z]+)*|[A-Z]+")
_CLAUSE_END = re.compile(r"[.,;!]?(?:$|\n|\\n)|[.,;!] ")
# What is said about a password, and types and literals in source code.
_NO_VALUE = re.compile(
    r"\w+(?:ed|ing|ble)|(?:in)?(?:correct|valid|secure)|(?:un)?(?:known|safe|set)|optional|hidden"
    r"|mandatory|strong|absent|present|different|forgotten|stolen|number|boolean|object|varchar"
    r"|sensitive|case-sensitive|necessary|mismatch|error|empty|true|false|nil|value|new|old",
    re.I,
)


def in_known_formats(text: str) -> Iterator[Span]:
    """Find the keys whose issuers give them a prefix, JSON web tokens and private keys."""
    for pattern in _FORMATS:
        for found in pattern.finditer(text):
            before = text[max(found.start() - 2, 0) : found.start()]
            if not before[-1:].isalnum() or before in ("\\n", "\\t"):
                yield found.span()


def stated_after(text: str, end: int, *, may_be_a_word: bool) -> Span | None:
    """Find the value that follows a secret's name, as in "password=x" or "the password is x".

    `may_be_a_word` is for a password. A key always has a digit, a symbol or a capital within it.
    """
    if not (found := _STATED.match(text, end)):
        return None
    link = found["link"]
    if quoted := found["quoted"]:
        is_value = may_be_a_word and len(quoted) >= 4 and not _NO_VALUE.fullmatch(quoted)
        is_value = is_value and link.strip() not in ("", "to")
        is_key = _is_unlike_words(quoted) and not _IDENTIFIER.fullmatch(quoted)
        return found.span("quoted") if is_value or is_key else None
    start, value = found.start("bare"), found["bare"].rstrip(".:?")
    span = start, start + len(value)
    if "://" in value or len(value) < 4:
        return None
    line = text[max(text.rfind("\n", max(end - 200, 0), end), end - 200, 0) : end]
    is_argument = line.count("(") > line.count(")") or text.startswith(",\n", span[1])
    is_setting = may_be_a_word and link == "=" and not (is_argument or _SECRET_WORD.search(value))
    if is_setting and not _NO_VALUE.fullmatch(value):
        return span
    if _IDENTIFIER.fullmatch(value):
        return None
    if _is_unlike_words(value):
        return span
    if not may_be_a_word or link.strip() in ("", "to") or _NO_VALUE.fullmatch(value):
        return None
    if value.isdigit():
        return span
    if _SECRET_WORD.search(value) or "=" in link:  # A variable or a type.
        return None
    return span if len(value) >= 6 and _CLAUSE_END.match(text, span[1]) else None


def _is_unlike_words(value: str) -> bool:
    if len(value) < 6 or " " in value or not any(map(str.isalpha, value)):
        return False
    if value.isalpha():
        return len(value) >= 16 and not (_WORD.fullmatch(value) or _SECRET_WORD.search(value))
    return value.isascii() and not _WORD.fullmatch(value.rstrip("!"))
