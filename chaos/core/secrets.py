"""The secret values that this process knows of, which are redacted wherever they occur."""

import json
import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from chaos.core import credentials

KEY_VARIABLES = {
    "authorization": ("OPENAI_API_KEY",),
    "x-api-key": ("ANTHROPIC_API_KEY",),
    "api-key": ("AZURE_OPENAI_API_KEY",),
    "x-goog-api-key": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
"""The variables that SDKs read an API key from, by the header that they send it in."""
_OWN_KEYS = (
    *(name for names in KEY_VARIABLES.values() for name in names),
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
_KEY_HEADERS = (*KEY_VARIABLES, "x-amz-security-token")
_AWS_SIGNATURE = re.compile(r"AWS4-\S+ +Credential=([^/\s]+)/")
_SECRET_SETTINGS = ("pwd", "accountkey")
_MAX_REMEMBERED = 200  # A long run may see a new token in every trial.
_KEY_IN_PATH = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=.~%+-]{16,}")
_SETTING = re.compile(r"(?:^|[;\s])(\w+)=([^;\s]+)")  # In a database's connection string.

_lock = threading.Lock()
_remembered: dict[str, None] = {}
_variables: dict[str, str] = {}
"""The name of the environment variable that each secret was read from."""
_environment_read: Any = None


def known() -> list[str]:
    """Return the environment's secrets, past and present, and those that were remembered."""
    read_environment()
    with _lock:
        return [*_variables, *_remembered]


def variable_of(secret: str) -> str | None:
    """Return the name of the environment variable whose whole value this is."""
    name = _variables.get(secret)
    return name if name and os.environ.get(name) == secret else None


def read_environment() -> None:
    """Note the environment's secrets, which stay known after a test has unset them."""
    global _environment_read
    # Comparing the undecoded mapping is some fifty times quicker, and each trial does it.
    current = getattr(os.environ, "_data", os.environ)
    if current != _environment_read:
        snapshot = current.copy()
        found = _in_variables(os.environ.copy())
        with _lock:
            _variables.update(found)
            _environment_read = snapshot


def remember(values: Iterable[str]) -> None:
    """Have these redacted from now on, unless they could be ordinary text."""
    for value in filter(credentials.is_distinctive, values):
        with _lock:
            _remembered.pop(value, None)
            _remembered[value] = None
            if len(_remembered) > _MAX_REMEMBERED:
                del _remembered[next(iter(_remembered))]


def remember_variables(variables: Mapping[str, str]) -> None:
    """Remember the secrets among the variables that are given to another process."""
    remember(_in_variables(variables))


def remember_request(url: str, headers: Mapping[str, str]) -> None:
    """Remember the credentials in an HTTP request's URL and headers."""
    remember(_in_text(url))
    for name, value in headers.items():
        # Each request has a new signature, and those would push the real secrets out.
        if signed := _AWS_SIGNATURE.match(value):
            remember([signed[1]])
        else:
            remember(value[start:end] for start, end in credentials.in_entry(name, value))


def remember_address(address: str) -> None:
    """Remember the credentials in a server's command or URL.

    A hosted MCP server takes its key in any query parameter, or as a part of the path.
    """
    remember(_in_text(address))
    for url in re.findall(r"https?://\S+", address):
        with suppress(ValueError):
            parts = urlsplit(url)
            query = parse_qsl(parts.query)
            remember(value for name, value in query if credentials.is_secret_variable(name))
            others = [*parts.path.split("/"), *(value for _, value in query)]
            remember(filter(_KEY_IN_PATH.fullmatch, others))


@lru_cache(maxsize=2048)
def spellings(secret: str) -> tuple[str, ...]:
    """Return a secret as it is, and as JSON, a `repr` or a URL would write it."""
    once = json.dumps(secret)[1:-1]
    raw = secret.encode("utf-8", "replace")
    escaped = (once, json.dumps(once)[1:-1], once.replace("/", "\\/"), repr(secret)[1:-1])
    encoded = (quote(raw, safe=""), quote(raw), quote_plus(raw), unquote(secret))
    unicode = json.dumps(secret, ensure_ascii=False)[1:-1]
    return tuple(dict.fromkeys((secret, *escaped, unicode, *encoded)))


def api_keys_in(headers: Mapping[str, str]) -> set[str]:
    """Return the API keys that a request sends to a model provider or a server."""
    values = (headers.get(name, "") for name in _KEY_HEADERS)
    return _api_keys(signed[1] if (signed := _AWS_SIGNATURE.match(v)) else v for v in values)


def own_api_keys() -> set[str]:
    """Return the model providers' API keys in the environment."""
    return _api_keys(os.environ.get(name, "") for name in _OWN_KEYS)


def _api_keys(values: Iterable[str]) -> set[str]:
    """Leave out a word such as "anything", which stands in for a key and may well be in a reply."""
    words = (word for value in values for word in value.split()[-1:])
    return {word for word in words if len(word) >= (20 if word.isalpha() else 8)}


def _in_text(text: str) -> list[str]:
    return [text[start:end] for start, end in credentials.in_text(text)]


def _is_secret_setting(name: str, value: str) -> bool:
    is_named = credentials.is_secret_name(name) or name.lower() in _SECRET_SETTINGS
    return is_named and bool(credentials.in_entry("password", value))


def _in_variables(variables: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in variables.items():
        if name == "PYTEST_CURRENT_TEST" or not isinstance(value, str):
            continue
        parts = _in_text(value)  # Such as the password in a DATABASE_URL.
        settings = _SETTING.findall(value)
        parts += (item for setting, item in settings if _is_secret_setting(setting, item))
        is_url = "://" in value and not any(map(str.isspace, value))
        if credentials.is_secret_variable(name) and not (is_url or credentials.is_path(value)):
            pieces = re.split(r"[\s,]+", value)  # The lines of a private key, or a list of keys.
            parts += [value.strip(), *(piece for piece in pieces if len(piece) >= 16)]
        elif is_url and "WEBHOOK" in name.upper():
            parts += filter(_KEY_IN_PATH.fullmatch, value.split("/")[3:])
        found |= dict.fromkeys(filter(credentials.is_distinctive, parts), name)
    return found
