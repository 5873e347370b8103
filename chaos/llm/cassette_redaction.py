"""Keeping secrets out of a recorded model reply, in a way that a replay can undo.

A model repeats a secret that it was sent, say as a tool's argument. A replay must give the agent
that very reply, or its next request would not match the recording. So the recording holds a
reference instead: to a place in the request, which is the same on replay and is not stored, or
to an environment variable.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from chaos.core import credentials, secrets
from chaos.core.redaction import MARKER, credentials_in
from chaos.llm.request import ModelRequest
from chaos.transports.http import HttpResponse

# The source, which of its spellings, and the slice of that.
_REFERENCE = re.compile(
    r"\[redacted (?:\$(\w+)|request (\d{1,9})-(\d{1,9})) (\d{1,2}) (\d{1,9})-(\d{1,9})\]"
)
# A stream sends a text in pieces, each in an event of its own.
_PIECE = re.compile(
    r'"(?:content|text|arguments|partial_json|delta|thinking)": ?"((?:[^"\\]++|\\.)++)"'
)


class SecretMasker:
    """Masks the replies of one trial's model calls."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._sent: set[str] = set()
        self._steps: set[int] = set()

    def read_result(self, number: int, result: Any) -> None:
        """Note the credentials in a step's result, which the agent may pass on with no name."""
        if result is not None and number not in self._steps:
            self._sent.update(credentials_in(result))
            self._steps.add(number)

    def mask(self, response: HttpResponse, request: ModelRequest) -> HttpResponse:
        self._read_messages(request)
        candidates = sorted({*secrets.known(), *self._sent}, key=lambda each: (-len(each), each))
        if not candidates:
            return response
        body = response.body.decode("utf-8", "replace")
        pieces = [found.span(1) for found in _PIECE.finditer(body)]
        joined = "".join(body[start:end] for start, end in pieces)
        references: list[tuple[int, int, str]] = []
        for secret in candidates:
            if not any(each in body or each in joined for each in secrets.spellings(secret)):
                continue
            for source, value in _sources(secret, request):
                for number, spelling in enumerate(secrets.spellings(value)):
                    found = [*_find(spelling, body, [(0, len(body))])]
                    found += _find(spelling, joined, pieces)
                    references += (
                        (start, end, f"[redacted {source} {number} {at}-{at + end - start}]")
                        for start, end, at in found
                    )
        masked, done = [], 0
        for start, end, reference in sorted(references, key=lambda each: (each[0], -each[1])):
            if start >= done:
                masked += [body[done:start], reference]
                done = end
        if not masked:
            return response
        return replace(response, body="".join([*masked, body[done:]]).encode("utf-8", "replace"))

    def _read_messages(self, request: ModelRequest) -> None:
        for message in request.conversation.messages:
            if message.role != "assistant" and (text := message.text) not in self._read:
                self._read.add(text)
                found = (text[start:end] for start, end in credentials.in_text(text))
                self._sent.update(filter(credentials.is_distinctive, found))


def unmask(response: HttpResponse, request: ModelRequest) -> HttpResponse:
    """Put back what `SecretMasker.mask` took out. An unset variable leaves a plain marker."""
    if b"[redacted " not in response.body:
        return response
    text = request.text

    def restored(found: re.Match[str]) -> str:
        value = os.environ.get(found[1], "") if found[1] else text[int(found[2]) : int(found[3])]
        number, start, end = map(int, found.groups()[3:])
        spellings = secrets.spellings(value)
        return spellings[number][start:end] if value and number < len(spellings) else MARKER

    body = _REFERENCE.sub(restored, response.body.decode("utf-8", "replace"))
    return replace(response, body=body.encode("utf-8", "replace"))


def _sources(secret: str, request: ModelRequest) -> Iterator[tuple[str, str]]:
    """Yield each place from which a replay could read the secret, with the text that is there."""
    text = request.text
    for spelling in secrets.spellings(secret):
        if (at := text.find(spelling)) >= 0:
            yield f"request {at}-{at + len(spelling)}", spelling
    if (name := secrets.variable_of(secret)) and name.isidentifier():
        yield f"${name}", secret


def _find(secret: str, text: str, pieces: list[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """Yield each part of a secret: its span in the body, and its offset in the secret.

    `text` is the body's `pieces`, joined.
    """
    for found in re.finditer(re.escape(secret), text):
        offset = 0
        for start, end in pieces:
            first, last = max(found.start(), offset), min(found.end(), offset + end - start)
            if first < last:
                yield start + first - offset, start + last - offset, first - found.start()
            offset += end - start
