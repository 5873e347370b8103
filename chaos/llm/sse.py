"""Decodes and encodes server-sent events that hold JSON objects."""

import json
import re
from collections.abc import Iterable
from typing import Any

from chaos.core.documents import parse_json
from chaos.core.input_limits import DEPTH, LimitExceeded

CONTENT_TYPE = "text/event-stream"

_DONE = re.compile(rb"(?:^|[\r\n])data: ?\[DONE\]")


class _Received(dict[str, Any]):
    """An event with the text that it came as. An edited copy is a plain dict, and has none."""

    text: str


def decode(stream: bytes) -> list[dict[str, Any]]:
    """Return the JSON objects in a stream, ignoring anything else. Don't change them in place."""
    events: list[dict[str, Any]] = []
    comments = ""
    for block in re.sub(r"\r\n?", "\n", stream.decode("utf-8-sig", "replace")).split("\n\n"):
        data = "\n".join(line[5:] for line in block.split("\n") if line.startswith("data:"))
        try:
            # Walking each event to measure its depth would cost more than parsing it.
            is_shallow = data.count("{") + data.count("[") <= DEPTH
            parsed = json.loads(data) if is_shallow else parse_json(data)
        except LimitExceeded:
            raise
        except ValueError:
            comments += "" if data or not block.strip() else f"{block}\n\n"
            continue
        if isinstance(parsed, dict):
            event = _Received(parsed)
            event.text, comments = comments + block, ""
            events.append(event)
    return events


def encode(events: Iterable[dict[str, Any]], *, named: bool = False, done: bool = False) -> bytes:
    """Encode events, each `named` by its type. `done` adds OpenAI's end marker."""
    blocks = [
        event.text
        if isinstance(event, _Received)
        else (f"event: {event['type']}\n" if named and "type" in event else "")
        + f"data: {json.dumps(event)}"
        for event in events
    ]
    blocks += ["data: [DONE]"] * done
    return "".join(f"{block}\n\n" for block in blocks).encode("utf-8", "replace")


def has_done_marker(stream: bytes) -> bool:
    return bool(_DONE.search(stream))
