"""Recognising a credential by the name beside it: in a header, a URL, a flag, a dict or prose."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from chaos.core import names
from chaos.core.prose_secrets import Span, in_known_formats, stated_after

_PASSWORDS = {"password", "passwd", "passphrase", "secret", "apikey"}
_IN_VARIABLES = _PASSWORDS | {"key", "keys", "token", "tokens", "secrets", "pass", "pwd", "pat"}
_IN_VARIABLES |= {"auth", "authorization", "credential", "credentials", "cookie"}
# A variable that ends in one of these describes a secret, and does not hold it.
_ABOUT_A_SECRET = {"file", "path", "dir", "sock", "url", "uri", "endpoint", "host", "domain", "id"}
_ABOUT_A_SECRET |= {"name", "user", "username", "email", "type", "mode", "method", "provider"}
_ABOUT_A_SECRET |= {"header", "prefix", "scope", "audience", "issuer", "algorithm", "backend"}
_ABOUT_A_SECRET |= {"model", "region", "version", "arn", "command", "helper", "ttl", "expiry"}
_ABOUT_A_SECRET |= {"encoding", "service", "vault", "manager", "strategy", "field", "column"}
_PUBLIC = {"public", "publishable"}
# Words that make a key or a token an ordinary value, if they come right before it.
_ORDINARY_TOKENS = {"idempotency", "page", "next", "continuation", "cursor", "max"}
_ORDINARY_KEYS = _ORDINARY_TOKENS | {"cache", "sort", "partition", "routing", "project", "issue"}
_ORDINARY_KEYS |= {"gpg", "foreign"}
_CREDENTIAL_PREFIXES = {
    "api",
    "access",
    "auth",
    "secret",
    "private",
    "subscription",
    "app",
    "refresh",
    "id",
    "session",
    "bearer",
    "security",
    "oauth",
    "license",
    "signing",
    "master",
    "admin",
}
_ONLY_IN_URLS = {"key", "token", "auth", "sig", "signature", "pwd", "x-amz-signature"}
_ONLY_IN_URLS |= {"x-amz-credential", "x-goog-signature", "x-goog-credential"}
_KEY_FILES = (".json", ".pem", ".key", ".crt", ".p12", ".txt", ".yaml", ".yml", ".toml")
_AUTHORIZATION = ("authorization", "proxy-authorization")
_COOKIES = ("cookie", "set-cookie")

_NAME = re.compile(r"[\w.-]{1,80}")
_KEYWORD = re.compile(
    r"(?:auth|cookie|key|token|secret|pass|pwd|sig|credential|bearer)[a-z0-9_-]{0,30}+"
)
_LOWER = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"abcdefghijklmnopqrstuvwxyz")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-"
_USERINFO = re.compile(r":(?:\\*+/){2}([^\s/?#:@\"'<>\\]{0,500}+)(?::([^\s/?#\"'<>\\]{0,500}))?@")
# A URL that is itself a parameter of another.
_ENCODED_USERINFO = re.compile(r"%3A%2F%2F[\w.~-]{0,500}+%3A((?:(?!%2F)[\w.~%-]){1,500}?)%40")
_ENCODED_PARAMETER = re.compile(r"%(?:3F|26)([\w-]{1,80}+)%3D((?:(?!%26)[\w.~%-]){1,8000}+)")
_PARAMETER = re.compile(r"=([^\s&#\"'<>\\]{0,8000}[^\s&#\"'<>\\).,;:])")
_FIRST_FIELD = re.compile(r"=[\w.~%+-]{1,8000}+&\w{1,80}=")
_FLAG = re.compile(r"(?:[= ]|\\*+[\"'], ?\\*+[\"'])([^\s\"'\\-][^\s\"'\\]{0,8000})")
_QUOTED = re.compile(r"(?:\\*+[\"'])? ?([:=,]) ?b?(\\*+[\"'])([^\n]{0,8000}?)(?:\2|$)", re.M)
_HEADER_LINE = re.compile(r": ?([^\n\r\"'\\]{1,8000})")
_ASSIGNED = re.compile(r"=([\w+/=.~:@!%-]{1,8000}+)(?![(\[])")
_BEARER = re.compile(r" ([\w+/=~-]++(?:\.[\w+/=~-]++)*+)")
_SCHEME = re.compile(
    r"(?:(?:bearer|basic|token|negotiate|ntlm|api-?key|key|bot|ssws) +([^\s,;]+)"
    r"|(?:digest|oauth|aws4-hmac-sha256) +(.+))",
    re.I,
)
_COOKIE = re.compile(r"(?:^|; ?)[\w.-]++=([^;\s]+)")
_PLACEHOLDER = re.compile(
    r"[{<]\D|[$%][{(]|[$%](?:[a-z_]+|(?-i:[A-Z_][A-Z\d_]+))(?![\w-])"
    r"|\[redacted|[*x.…]+$|(?:token|none|null|is|header)$",
    re.I,
)
_HEADER_NAME = re.compile(r"(?:x|content|accept|user|cache|if|idempotency)-|accept$|host$", re.I)


def is_distinctive(value: str) -> bool:
    """Whether a value is unlikely to occur in ordinary text, so it can be redacted anywhere."""
    if value.isalpha() or value.replace(".", "").isdigit():
        return len(value) >= 12
    return len(value) >= (6 if value.isalnum() else 8)


def is_secret_variable(name: str) -> bool:
    """Whether an environment variable's name says that it holds a secret."""
    words = names.words(name)
    if not words or words[-1] in _ABOUT_A_SECRET or _is_ordinary(words):
        return False
    joined = words[-1].endswith(("password", "secret", "token", "apikey"))
    return joined or (not _IN_VARIABLES.isdisjoint(words) and words != ["pwd"])


def is_secret_name(name: str) -> bool:
    """Whether a header or a dict entry of this name may hold a credential."""
    return bool(_kind(name))


def is_header_pair(name: str, value: object) -> bool:
    """Whether two items are a credential header and its value, rather than a list of names."""
    if _kind(name) in ("", "field") or not isinstance(value, str):
        return False
    is_name = _kind(value) in ("authorization", "cookie") or value.lower() == "api-key"
    return not (is_name or _HEADER_NAME.match(value))


def in_entry(name: str, value: str) -> list[Span]:
    """Find the credentials in the value of a header or a dict entry."""
    kind = _kind(name)
    if not kind or not value or _PLACEHOLDER.match(value):
        return []
    if kind == "authorization":
        if found := _SCHEME.match(value):
            part = 1 if found[1] else 2
            return [] if _PLACEHOLDER.match(found[part]) else [found.span(part)]
        # With no scheme it may be prose, or a payment's authorization id.
        *scheme, last = value.split(" ", 2)
        least = 16 if name.islower() else 8
        is_key = len(scheme) <= 1 and len(last) >= least and is_distinctive(last)
        return [(len(value) - len(last), len(value))] if is_key else []
    if kind == "cookie":
        cookies = [found.span(1) for found in _COOKIE.finditer(value)]
        cookies = cookies[:1] if name.lower() == "set-cookie" else cookies
        return [span for span in cookies if not _PLACEHOLDER.match(value, span[0])]
    if kind == "header" or name == "_secret_value":
        return [(0, len(value))]
    is_key = is_distinctive(value) and " " not in value and not is_path(value)
    return [(0, len(value))] if is_key else []


def in_text(text: str) -> Iterator[Span]:
    """Find the credentials in any text, such as a log, an error, JSON or a `repr`."""
    if "@" in text:
        for found in _USERINFO.finditer(text):
            user, password = found.groups()
            if password and not _PLACEHOLDER.match(password):
                yield found.span(2)
            if len(user) >= 16 and password in (None, "", "x-oauth-basic"):  # It is a token.
                yield found.span(1)
    if "%3" in text:
        yield from (found.span(1) for found in _ENCODED_USERINFO.finditer(text))
        parameters = _ENCODED_PARAMETER.finditer(text)
        yield from (found.span(2) for found in parameters if _is_parameter(*found.groups()))
    yield from in_known_formats(text)
    done = 0
    for start, end in _names_in(text):
        if start >= done:
            for span in [*_after_name(text, start, end)] or _stated(text, start, end):
                yield span
                done = span[1]


def in_prose(text: str) -> Iterator[Span]:
    """Find the secrets that a text states after their name. A password may be an ordinary word."""
    for start, end in _names_in(text):
        yield from _stated(text, start, end)


def _names_in(text: str) -> Iterator[Span]:
    """Find the names that may be a credential's."""
    # Lower case at the same offsets, which `str.lower` does not promise.
    lower = text.encode("ascii", "replace").translate(_LOWER).decode()
    for found in _KEYWORD.finditer(lower):
        before = lower[max(found.start() - 40, 0) : found.start()]
        start = found.start() - len(before) + len(before.rstrip(_NAME_CHARACTERS))
        if text[start - 1 : start] == "\\" and text[start] in "nrt":
            start += 1
        yield start, found.end()


def _stated(text: str, start: int, end: int) -> list[Span]:
    name = text[start:end]
    last = "".join(names.words(name)[-1:])
    if name.lower() in ("key", "token"):  # As in "API key".
        name = "_".join([*names.words(text[max(start - 20, 0) : start])[-1:], name])
    is_password = last in ("password", "passwd", "passphrase", "passcode")
    if is_password or _kind(name) in ("field", "header"):
        least = 0 if is_password or text[end : end + 1] != " " else 12
    elif last in ("pwd", "pass") and text[end : end + 1] in ("=", ":"):
        least = 6
    elif last == "token" and not _is_ordinary(names.words(name)):
        least = 20
    else:
        return []
    if text[start - 1 : start] in ("?", "&") or name.startswith("--"):
        return []  # A URL's parameters and flags have rules of their own.
    span = stated_after(text, end, may_be_a_word=is_password)
    value = text[slice(*span)] if span else ""
    is_secret = len(value) >= least and not (_PLACEHOLDER.match(value) or is_path(value))
    return [span] if span and is_secret else []


def is_path(value: str) -> bool:
    """Whether a value names a file. A base64 key can start with a slash too."""
    if value.startswith(("~/", "./", "../")) or value.endswith(_KEY_FILES):
        return True
    return value.startswith("/") and not re.fullmatch(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/=]+", value)


def _after_name(text: str, start: int, end: int) -> Iterator[Span]:
    name, before = text[start:end], text[max(start - 5, 0) : start]
    kind = _kind(name)
    starts_form = bool(kind and _FIRST_FIELD.match(text, end))
    if starts_form or before.endswith(("?", "&", "&amp;", "#")):
        if (found := _PARAMETER.match(text, end)) and _is_parameter(name, found[1]):
            yield found.span(1)
    elif name.startswith("--"):
        found = _FLAG.match(text, end) if kind or name == "--token" else None
        if found and in_entry("password", found[1]):
            yield found.span(1)
    elif name == "Bearer":
        found = _BEARER.match(text, end)
        if found and len(found[1]) >= (8 if any(map(str.isdigit, found[1])) else 20):
            yield found.span(1)
    elif kind and (span := _value_after(text, end, name, kind)):
        offset = span[0]
        yield from ((offset + a, offset + b) for a, b in in_entry(name, text[slice(*span)]))


def _is_parameter(name: str, value: str) -> bool:
    """Whether a URL's query parameter is a credential."""
    least = 12 if name.lower() == "key" else 6  # A short one is a record's key.
    is_named = bool(_kind(name)) or name.lower() in _ONLY_IN_URLS
    return is_named and len(value) >= least and not _PLACEHOLDER.match(value)


def _value_after(text: str, end: int, name: str, kind: str) -> Span | None:
    if found := _QUOTED.match(text, end):
        if found[1] != ",":
            return found.span(3)
        return found.span(3) if is_header_pair(name, found[3]) else None
    if kind != "field" and (found := _HEADER_LINE.match(text, end)):
        value = found[1].partition(" ")[0] if kind == "header" else found[1]
        return found.start(1), found.start(1) + len(value)
    # In lower case, an unquoted value is more often source code.
    found = _ASSIGNED.match(text, end) if name.isupper() else None
    return found.span(1) if found else None


@lru_cache(maxsize=4096)
def _kind(name: str) -> str:
    """Classify a name as "authorization", "cookie", "header" or "field". Empty if it is none."""
    lower, words = name.lower(), names.words(name)
    if lower.removeprefix("http_") in _AUTHORIZATION:
        return "authorization"
    if lower in _COOKIES:
        return "cookie"
    if not words or not _NAME.fullmatch(name) or _is_ordinary(words):
        return ""
    grants = words[-1] in ("key", "token") and len(words) > 1
    grants = grants and (words[-2] in _CREDENTIAL_PREFIXES or lower.startswith("x-"))
    if grants or words[-1] in _PASSWORDS or name == "_secret_value":
        return "header" if "-" in name else "field"
    return "field" if name.isupper() and "_" in name and is_secret_variable(name) else ""


def _is_ordinary(words: list[str]) -> bool:
    """Whether a name is one such as `page_token` or `CACHE_KEY`, but not `CACHE_PASSWORD`."""
    if not _PASSWORDS.isdisjoint(words):
        return False
    return not _PUBLIC.isdisjoint(words) or any(
        (noun in ("key", "keys") and word in _ORDINARY_KEYS)
        or (noun in ("token", "tokens") and word in _ORDINARY_TOKENS)
        for word, noun in pairwise(words)
    )
