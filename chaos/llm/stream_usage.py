"""Asks a Chat Completions stream for its usage, and hides that from a client that did not ask."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from chaos.core.documents import parse_json
from chaos.llm.request import ModelRequest

_ALWAYS_REPORTED = ("api.groq.com", "api.mistral.ai", "openrouter.ai", "router.huggingface.co")
_SDKS_OF_THOSE = re.compile(r"Groq/|mistral-client|hf_hub/")
_EVENT_END = re.compile(rb"\r?\n\r?\n")
# A quote inside a JSON string is escaped, so the model's own words cannot match.
_NULL_USAGE = re.compile(rb', ?"usage": ?null(?=[,}])|(?<=\{)"usage": ?null, ?')


def lacks_usage(request: ModelRequest, host: str) -> bool:
    """Return whether the reply will have no usage unless we ask, and the request can be changed."""
    options = request.body.get("stream_options") or {}
    return (
        request.wire.name == "chat"
        and request.stream
        and isinstance(options, dict)
        and not options.get("include_usage")
        and host not in _ALWAYS_REPORTED
        and not _SDKS_OF_THOSE.search(request.http.headers.get("user-agent", ""))
        and not request.http.headers.get("authorization", "").startswith("AWS4-")
    )


def asking_for_usage(request: ModelRequest) -> ModelRequest:
    options = {**(request.body.get("stream_options") or {}), "include_usage": True}
    body = {**request.body, "stream_options": options}
    return replace(request, body=body, http=replace(request.http, body=json.dumps(body).encode()))


def without_usage(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Drop the event that only has the usage, and the null that stands for it in the others."""
    rest = b""
    try:
        for chunk in chunks:
            rest, start, kept = rest + chunk, 0, []
            for end in _EVENT_END.finditer(rest, max(len(rest) - len(chunk) - 3, 0)):
                kept.append(_stripped(rest[start : end.end()]))
                start = end.end()
            rest = rest[start:]
            if passed := b"".join(kept):
                yield passed
    except Exception:
        yield rest  # The client gets what came before a break, and then the break.
        raise
    if rest:
        yield _stripped(rest) if rest.startswith(b"data:") else rest


def _stripped(event: bytes) -> bytes:
    if b'"usage"' not in event:
        return event
    event, nulls = _NULL_USAGE.subn(b"", event)
    if not nulls:
        with suppress(ValueError, AttributeError):
            data = parse_json(event.partition(b"data:")[2])
            if data.get("usage") and not data.get("choices") and not data.get("error"):
                return b""
    return event
