"""The events of a ConverseStream, and the content blocks that they add up to."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from chaos.core.model_messages import ToolUse
from chaos.llm.wire_format import Arguments, Json, arguments_text, split_in_two, without

_INDEX = "contentBlockIndex"


def streamed_blocks(events: list[Json]) -> tuple[list[Json], list[int | None]]:
    """Return the blocks, and for each event the position of its block, if it has one."""
    blocks: list[Json] = []
    owners: list[int | None] = []
    positions: dict[Any, int] = {}
    for event in events:
        ((kind, payload),) = event.items()
        if not kind.startswith("contentBlock"):
            owners.append(None)
            continue
        index = payload.get(_INDEX)
        if kind == "contentBlockStart" or index not in positions:
            positions[index] = len(blocks)
            blocks.append(deepcopy(payload.get("start") or {}))
        owners.append(positions[index])
        _add_delta(blocks[positions[index]], payload.get("delta") or {})
    for call in (block["toolUse"] for block in blocks if "toolUse" in block):
        call["input"] = Arguments(ToolUse("", call.get("input") or "{}"))
    return blocks, owners


def block_events(block: Json, index: int) -> Iterator[Json]:
    """Yield the events that send a block."""
    deltas: list[Json] = [block]
    if "text" in block:
        deltas = [{"text": part} for part in split_in_two(block["text"])]
    elif call := block.get("toolUse"):
        yield {"contentBlockStart": {_INDEX: index, "start": {"toolUse": without(call, "input")}}}
        parts = split_in_two(arguments_text(call["input"]))
        deltas = [{"toolUse": {"input": part}} for part in parts]
    elif result := block.get("toolResult"):
        start = {"toolResult": without(result, "content")}
        yield {"contentBlockStart": {_INDEX: index, "start": start}}
        deltas = [{"toolResult": result.get("content") or []}]
    elif reasoning := block.get("reasoningContent"):
        fields = reasoning.get("reasoningText", reasoning)
        deltas = [{"reasoningContent": {name: value}} for name, value in fields.items()]
    for delta in deltas:
        yield {"contentBlockDelta": {_INDEX: index, "delta": delta}}
    yield {"contentBlockStop": {_INDEX: index}}


def renumber(event: Json, index: int) -> Json:
    return {kind: {**payload, _INDEX: index} for kind, payload in event.items()}


def _add_delta(block: Json, delta: Json) -> None:
    for kind, value in delta.items():
        if kind == "text":
            _append(block, "text", value)
        elif kind == "toolUse":
            _append(block["toolUse"], "input", value.get("input") or "")
        elif kind == "toolResult":
            block.setdefault(kind, {}).setdefault("content", []).extend(value)
        elif kind == "reasoningContent":
            reasoning = block.setdefault(kind, {})
            for name, text in value.items():
                is_text = name in ("text", "signature")
                holder = reasoning.setdefault("reasoningText", {}) if is_text else reasoning
                _append(holder, name, text)
        else:
            block[kind] = value


def _append(holder: Json, key: str, more: Any) -> None:
    holder[key] = holder[key] + more if key in holder else more
