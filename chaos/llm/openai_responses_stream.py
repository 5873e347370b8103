"""The events of a Responses stream, and the output items that they add up to."""

from collections.abc import Iterable, Iterator
from typing import Any

from chaos.llm.wire_format import Json, arguments_text, split_in_two

ARGUMENT_KEYS = {"function_call": "arguments", "custom_tool_call": "input"}
"""The kinds of item that call one of the agent's own tools, with the field for the arguments."""


def streamed_items(events: list[Json]) -> tuple[list[Json], list[int | None]]:
    """Return the items as last sent, and for each event the position of its item, if it has one."""
    items: list[Json] = []
    owners: list[int | None] = []
    positions: dict[Any, int] = {}
    finished = set()
    for event in events:
        index, kind = event.get("output_index"), event.get("type")
        if kind in ("response.output_item.added", "response.output_item.done"):
            if index not in positions or positions[index] in finished:
                positions[index] = len(items)
                items.append({})
            items[positions[index]] = event["item"]
            if kind.endswith(".done"):
                finished.add(positions[index])
        owners.append(positions.get(index) if "output_index" in event or "item" in event else None)
    return items, owners


def item_events(item: Json, index: int) -> Iterator[Json]:
    """Yield the events that send a whole item."""
    kind = item.get("type")
    key = ARGUMENT_KEYS.get(str(kind))
    blank: Json = {key: ""} if key else {"content": []} if kind == "message" else {}
    at = {"output_index": index, "item_id": item.get("id")}
    begun = {**item, **blank, "status": "in_progress"}
    yield _event("output_item.added", output_index=index, item=begun)
    if key:
        text = item.get(key) or ""
        text = text if isinstance(text, str) else arguments_text(text)
        for delta in split_in_two(text):
            yield _event(f"{kind}_{key}.delta", **at, delta=delta)
        yield _event(f"{kind}_{key}.done", **at, name=item.get("name"), **{key: text})
    elif kind == "message":
        for number, part in enumerate(item.get("content") or ()):
            yield from _part_events(part, {**at, "content_index": number})
    yield _event("output_item.done", output_index=index, item=item)


def _part_events(part: Json, at: Json) -> Iterator[Json]:
    has_text = part.get("type") == "output_text"
    yield _event("content_part.added", **at, part={**part, "text": ""} if has_text else part)
    if has_text:
        for delta in split_in_two(part["text"]):
            yield _event("output_text.delta", **at, delta=delta, logprobs=[])
        yield _event("output_text.done", **at, text=part["text"], logprobs=[])
    yield _event("content_part.done", **at, part=part)


def _event(kind: str, /, **fields: Any) -> Json:
    return {"type": f"response.{kind}", **fields}


def numbered(events: Iterable[Json], first: int = 0) -> Iterator[Json]:
    for number, event in enumerate(events, first):
        same = event.get("sequence_number") == number
        yield event if same else {**event, "sequence_number": number}
