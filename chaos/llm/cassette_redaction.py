"""Keeping secrets out of a recorded model reply, in a way that a replay can undo.

A model repeats a secret that it was sent, say as a tool's argument. A replay must give the agent
that very reply, or its next request would not match the recording. So the recording holds a
reference instead: to a place in this request or an earlier one, which is the same on replay, or to
an environment variable. A trial's own URL or temporary folder is treated alike, as a `url`, and
comes back as that of the trial being run.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chaos.core import credentials, secrets
from chaos.core.redaction import MARKER, credentials_in
from chaos.llm.request_key import NormalRequest

# The source, which of its spellings, and the slice of that. Only format 1 has "request".
_REFERENCE = re.compile(
    r"\[redacted (?:\$(?P<variable>\w+)|url (?P<url>\d{1,9})|unread"
    r"|(?P<text>request|prompt|earlier \w{8}) (?P<first>\d{1,9})-(?P<last>\d{1,9}))"
    r" (?P<spelling>\d{1,2}) (?P<start>\d{1,9})-(?P<end>\d{0,9})\]"
)
# A stream sends a text in pieces, each in an event of its own.
_PIECE = re.compile(
    r'"(?:content|text|arguments|partial_json|delta|thinking|input)": ?"((?:[^"\\]++|\\.)++)"'
)


class SecretMasker:
    """Masks the replies of one trial's model calls."""

    def __init__(self) -> None:
        self.credentials: set[str] = set()
        """Those that the trial has met. The agent may pass one on with no name."""
        self._read: set[str] = set()
        self._steps: set[int] = set()
        self._locations: list[str] = []
        self._earlier: dict[str, str] = {}
        """The requests that brought a credential, by digest. A provider may keep the history."""

    def read_step(self, number: int, args: Any, result: Any) -> None:
        if result is not None and number not in self._steps:
            self.read_data([args, result])
            self._steps.add(number)

    def read_data(self, data: Any) -> None:
        self.credentials.update(credentials_in(data))

    def read_request(self, request: NormalRequest, texts: Iterable[str]) -> None:
        self._locations += (each for each in request.locations if each not in self._locations)
        for text in texts:
            if text not in self._read:
                self._read.add(text)
                found = (text[start:end] for start, end in credentials.in_text(text))
                stated = (text[start:end] for start, end in credentials.in_prose(text))
                self.credentials.update(filter(credentials.is_distinctive, found), stated)
                if any(each in text for each in self.credentials):
                    self._keep(request.stable_text)

    def _keep(self, text: str) -> None:
        self._earlier[hashlib.sha256(text.encode()).hexdigest()[:8]] = text

    def mask(self, reply: bytes, request: NormalRequest, sent: bytes) -> bytes:
        """`sent` is the request's whole body."""
        known = {*secrets.known(), *self.credentials, *self._locations}
        if not known:
            return reply
        body = reply.decode("utf-8", "surrogateescape")
        pieces = [found.span(1) for found in _PIECE.finditer(body)]
        joined = "".join(body[start:end] for start, end in pieces)
        references: list[tuple[int, int, str]] = []
        for secret in sorted(known, key=lambda each: (-len(each), each)):
            if not any(each in body or each in joined for each in secrets.spellings(secret)):
                continue
            for source, value in self._sources(secret, request, sent):
                for number, spelling in enumerate(secrets.spellings(value)):
                    found = [*_find(spelling, body, [(0, len(body))])]
                    found += _find(spelling, joined, pieces)
                    for start, end, at in found:
                        # A replay's folder may have a longer name, which the last part takes up.
                        is_open = source.startswith("url") and at + end - start == len(spelling)
                        part = f"{at}-{'' if is_open else at + end - start}"
                        references.append((start, end, f"[redacted {source} {number} {part}]"))
        masked, done = [], 0
        for start, end, reference in sorted(references, key=lambda each: (each[0], -each[1])):
            if start >= done:
                masked += [body[done:start], reference]
                done = end
        return "".join([*masked, body[done:]]).encode("utf-8", "surrogateescape")

    def unmask(self, reply: bytes, request: NormalRequest, whole: Callable[[], str]) -> bytes:
        """Put back what `mask` took out. What cannot be found leaves a plain marker.

        `whole` returns the request's text as format 1 refers to it.
        """
        if b"[redacted " not in reply:
            return reply

        def restored(found: re.Match[str]) -> str:
            value = os.environ.get(found["variable"], "") if found["variable"] else ""
            if found["text"]:
                kind, _, digest = found["text"].partition(" ")
                text = request.stable_text if kind == "prompt" else self._earlier.get(digest, "")
                text = whole() if kind == "request" else text
                value = text[int(found["first"]) : int(found["last"])]
            elif found["url"] and int(found["url"]) < len(self._locations):
                value = self._locations[int(found["url"])]
            number, start = map(int, found.group("spelling", "start"))
            end = int(found["end"]) if found["end"] else None
            spellings = secrets.spellings(value)
            return spellings[number][start:end] if value and number < len(spellings) else MARKER

        body = _REFERENCE.sub(restored, reply.decode("utf-8", "surrogateescape"))
        return body.encode("utf-8", "surrogateescape")

    def _sources(
        self, secret: str, request: NormalRequest, sent: bytes
    ) -> Iterator[tuple[str, str]]:
        """Yield each place from which a replay could read the secret, with the text there."""
        if secret in self._locations:
            yield f"url {self._locations.index(secret)}", secret
        for spelling in secrets.spellings(secret):
            if (at := request.stable_text.find(spelling)) >= 0:
                yield f"prompt {at}-{at + len(spelling)}", spelling
        if (name := secrets.variable_of(secret)) and name.isidentifier():
            yield f"${name}", secret
        if any(each.encode("utf-8", "replace") in sent for each in secrets.spellings(secret)):
            yield "unread", secret  # A provider echoes fields such as `metadata`.
        for digest, text in self._earlier.items():
            for spelling in secrets.spellings(secret):
                if (at := text.find(spelling)) >= 0:
                    yield f"earlier {digest} {at}-{at + len(spelling)}", spelling
                    return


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
