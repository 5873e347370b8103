"""The events of a Messages stream, and the content blocks that they add up to."""

from collections.abc import Iterator
from typing import Any

from chaos.core.model_messages import ToolUse
from chaos.llm.wire_format import Arguments, Json, arguments_text, split_in_two


def streamed_blocks(events: list[Json]) -> tuple[list[Json], list[int | None]]:
    """Return the blocks, and for each event the position of its block, if it has one."""
    blocks: list[Json] = []
    owners: list[int | None] = []
    positions: dict[Any, int] = {}
    for event in events:
        kind = event.get("type")
        if kind == "message_start":
            blocks += map(dict, event["message"].get("content") or ())
        elif "content_block" in event:
            positions[event["index"]] = len(blocks)
            blocks.append(dict(event["content_block"]))
        elif kind == "content_block_delta":
            block, delta = blocks[positions[event["index"]]], event["delta"]
            for key in delta.keys() & {"text", "partial_json", "thinking", "signature"}:
                block[key] = (block.get(key) or "") + delta[key]
        owners.append(positions.get(event.get("index")))
        if event.get("incomplete") and owners[-1] == len(blocks) - 1:
            blocks.pop()  # The provider has taken it back, and its index may be used again.
            owners = [None if owner == len(blocks) else owner for owner in owners]
    for block in blocks:
        if text := block.pop("partial_json", None):
            block["input"] = Arguments(ToolUse("", text))
    return blocks, owners


def block_events(block: Json, index: int) -> Iterator[Json]:
    """Yield the events that send a block. One that is neither text nor a call goes whole."""
    blank, deltas = block, []
    if block.get("type") == "text":
        blank = {**block, "text": ""}
        deltas = [{"type": "text_delta", "text": part} for part in split_in_two(block["text"])]
    elif block.get("type") == "tool_use":
        blank, parts = {**block, "input": {}}, split_in_two(arguments_text(block["input"]))
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
    yield {"type": "content_block_start", "index": index, "content_block": blank}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
