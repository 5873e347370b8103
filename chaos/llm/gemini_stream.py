"""The chunks of a Gemini stream: their framing, and the parts that they add up to."""

import json
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from chaos.core.documents import check_depth
from chaos.llm import sse
from chaos.llm.gemini_parts import parts_of
from chaos.llm.reply_edit import Block
from chaos.llm.wire_format import Json, without

_BETWEEN_CHUNKS = re.compile(r"[\s,]*")
_BARE_OBJECT = re.compile(r"^\{", re.MULTILINE)
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")


def decode(data: bytes) -> list[Json]:
    """Return the chunks of server-sent events or of a JSON array, without one that is cut."""
    text = data.decode("utf-8-sig", "replace").lstrip()
    if text.startswith("["):
        return list(_objects(text, 1))
    # An error among server-sent events comes as bare JSON.
    bare = _BARE_OBJECT.search(text)
    return [*sse.decode(data), *(_objects(text, bare.start()) if bare else ())]


def encode(chunks: Iterable[Json], *, as_array: bool, complete: bool) -> bytes:
    if as_array:
        return ("[" + ",\r\n".join(map(json.dumps, chunks)) + "]" * complete).encode()
    return b"".join(
        f"{json.dumps(chunk)}\n".encode() if "error" in chunk else sse.encode([chunk])
        for chunk in chunks
    )


def candidate_of(response: Json) -> Json:
    """Return the first candidate of a response or a chunk, or nothing."""
    return next((each for each in response.get("candidates") or () if not each.get("index")), {})


def with_candidate(response: Json, candidate: Json) -> Json:
    others = [each for each in response.get("candidates") or () if each.get("index")]
    return {**response, "candidates": [candidate, *others]}


def with_parts(candidate: Json, parts: list[Json]) -> Json:
    content = {"role": "model", **without(candidate.get("content") or {}, "parts")}
    return {**candidate, "content": {"parts": parts, **content} if parts else content}


def streamed_parts(chunks: list[Json]) -> tuple[list[Json], list[list[int]]]:
    """Return the parts, and for each chunk the positions of those that it holds or adds to."""
    parts: list[Json] = []
    owners: list[list[int]] = []
    open_call: int | None = None  # Vertex can send a call's arguments in pieces.
    for chunk in chunks:
        owners.append([])
        for part in parts_of(candidate_of(chunk).get("content")):
            call = part.get("functionCall")
            if call is not None and open_call is not None and not call.get("name"):
                place = open_call
            else:
                place = len(parts)
                parts.append({})
            owners[-1].append(place)
            parts[place] = _extended(parts[place], part)
            if call is not None:
                open_call = place if call.get("willContinue") else None
    return parts, owners


def splice(chunks: list[Json], owners: list[list[int]], blocks: list[Block]) -> Iterator[Json]:
    """Yield the chunks with the edited parts in place of their own."""
    positions = {block.origin: i for i, block in enumerate(blocks) if block.origin is not None}
    unsent = [i for i, block in enumerate(blocks) if block.changed]
    last = max(
        (i for i, chunk in enumerate(chunks) if candidate_of(chunk)), default=len(chunks) - 1
    )

    def up_to(position: int) -> Iterator[Json]:
        while unsent and unsent[0] <= position:
            yield blocks[unsent.pop(0)].value

    for index, (chunk, places) in enumerate(zip(chunks, owners, strict=True)):
        candidate = candidate_of(chunk)
        old = parts_of(candidate.get("content"))
        new: list[Json] = []
        for part, place in zip(old, places, strict=True):
            if (position := positions.get(place)) is not None:
                new += up_to(position)
                new += [] if blocks[position].changed else [part]
        new += up_to(len(blocks) if index == last else -1)
        yield chunk if new == old else with_candidate(chunk, with_parts(candidate, new))


def _objects(text: str, at: int) -> Iterator[Json]:
    decoder = json.JSONDecoder()
    while between := _BETWEEN_CHUNKS.match(text, at):
        try:
            value, at = decoder.raw_decode(text, between.end())
        except (ValueError, RecursionError):
            return
        check_depth(value)
        if isinstance(value, dict):
            yield value


def _extended(part: Json, piece: Json) -> Json:
    if (call := piece.get("functionCall")) is None:
        return piece
    whole = deepcopy(part.get("functionCall", {}) | without(call, "partialArgs", "willContinue"))
    for argument in call.get("partialArgs") or ():
        _add_argument(whole, argument)
    return {**part, **piece, "functionCall": whole}


def _add_argument(call: Json, argument: Json) -> None:
    steps = _PATH_STEP.findall(argument["jsonPath"])
    holder: Any = call
    key: Any = "args"
    for name, index, quoted in steps:
        if (holder[key] if isinstance(holder, list) else holder.get(key)) is None:
            holder[key] = [] if index else {}
        holder, key = holder[key], int(index) if index else name or quoted
        if index:
            holder += [None] * (key + 1 - len(holder))
    before = holder[key] if isinstance(holder, list) else holder.get(key)
    if "stringValue" in argument:
        holder[key] = (before or "") + argument["stringValue"]
    else:
        holder[key] = argument.get("numberValue", argument.get("boolValue", before))
