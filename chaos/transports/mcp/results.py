"""Converts between a tool's MCP result and the reply that faults, guards and steps deal in."""

import json
import re
from typing import Any

from chaos.core import input_limits
from chaos.core.documents import parse_json
from chaos.core.equality import same
from chaos.core.errors import ToolError
from chaos.core.trajectory import Failure
from chaos.core.values import leaves
from chaos.transports.http import to_json_data
from chaos.transports.mcp.protocol import Json, RpcReply, part

TEXT, CONTENT = "_text", "_content"
"""The keys of a reply for the text, and the other blocks, that come beside structured content."""

_INDENT = re.compile(r"\s*[\[{]\n( +)")
_COMPACT, _SPACED = re.compile(r'":\S|,"'), re.compile(r'": |", ')


class InputRequired(Exception):
    """A stateless server wants input from the client, which will then repeat its call."""

    def __init__(self, reply: RpcReply) -> None:
        super().__init__("The tool needs input from an MCP client.")
        self.reply = reply


def value_of(reply: RpcReply, definition: Json) -> Any:
    """Return what a tool replied, or raise its `ToolError`."""
    if (result := reply.result) is None:
        message = str(reply.error.get("message") or reply.reason)
        if reply.http is None:
            raise ToolError(message)
        raise ToolError(message, min(reply.http.status, 599), reply.http.retry_after)
    if result.get("isError"):
        raise ToolError("\n".join(_texts(result)) or "The tool failed.")
    if result.get("resultType") == "input_required":
        raise InputRequired(reply)
    return _value_in(result, definition)


def _value_in(result: Json, definition: Json) -> Any:
    blocks, texts = _blocks(result), _texts(result)
    if result.get("structuredContent") is None:
        if "content" not in result:  # Such as a task, whose result is fetched later.
            return result
        return blocks if len(texts) < len(blocks) else _parsed("\n".join(texts))
    data = _data_in(result, definition)
    prose = "\n".join(text for text in texts if _copied_part(text, data) is None)
    others = [block for block in blocks if not _is_text(block)]
    beside = {key: found for key, found in ((TEXT, prose), (CONTENT, others)) if found}
    if not beside:
        return data
    return {**data, **beside} if isinstance(data, dict) else {"result": data, **beside}


def failure_result(failure: Failure) -> Json:
    meta = {"status": failure.status, "retry_after": failure.retry_after}
    return {"content": [text_block(failure.message)], "isError": True, "_meta": meta}


def result_of(value: Any, definition: Json | None = None, real: Json | None = None) -> Json:
    """Return the result for a reply, in the form of a `real` result of the same tool."""
    data, definition = to_json_data(value), definition or {}
    if real is not None and same(data, _value_in(real, definition)):
        return real
    wrapped_type = part(definition, "outputSchema", "properties", "result").get("type")
    if real is not None and real.get("structuredContent") is not None:
        is_wrapped = _data_in(real, definition) is not real["structuredContent"]
    else:  # A tool's own object with the one field `result` has the same schema as a wrapper.
        is_own = part(data).keys() == {"result"} and wrapped_type != "object"
        is_wrapped = _may_wrap(definition) and not is_own
    if is_wrapped and wrapped_type == "string" and TEXT not in part(data):
        data = _rendered(data)  # Such a tool would give any data as text.
    if real is not None:
        if real.get("structuredContent") is not None:
            return _with_data(real, definition, data)
        return {**real, "content": _with_content(real, data)}
    text = _rendered(data)
    result: Json = {"content": [text_block(text)], "isError": False}
    if is_wrapped:
        result["structuredContent"] = {"result": data}
    elif isinstance(data, dict) and result["content"][0]["text"] == text:
        result["structuredContent"] = data
    return result


def with_text_revised(real: Any, told: Any) -> Any:
    """Return a reply whose data a fault has changed, with prose that no longer tells the truth."""
    prose = part(real).get(TEXT)
    if not isinstance(prose, str) or part(told).get(TEXT) != prose:
        return told
    revised = _revised(prose, _data_alone(real), _data_alone(told))
    return {k: revised if k == TEXT else v for k, v in told.items() if revised or k != TEXT}


def _data_alone(reply: Json) -> Json:
    return {name: each for name, each in reply.items() if name not in (TEXT, CONTENT)}


def text_block(text: str) -> Json:
    """A lone surrogate is escaped, since clients would refuse the whole message for it."""
    return {"type": "text", "text": text.encode("utf-8", "backslashreplace").decode()}


def _with_content(real: Json, data: Any) -> list[Any]:
    blocks, texts = _blocks(real), _texts(real)
    is_mixed = len(texts) < len(blocks)
    if is_mixed and isinstance(data, list) and all("type" in part(each) for each in data):
        return data
    first = blocks[0] if blocks and not is_mixed else {}
    return [{**first, **text_block(_rendered(data, texts[0] if texts else ""))}]


def _with_data(real: Json, definition: Json, value: Any) -> Json:
    """Put changed data into a result's structured content, and into the texts that repeat it."""
    old, before = _data_in(real, definition), _value_in(real, definition)
    data, prose, others = value, None, None
    if before is not old and isinstance(value, dict):
        data = _data_alone(value)
        data = data if isinstance(old, dict) else data.get("result", data)
        prose, others = value.get(TEXT), value.get(CONTENT)
    said = part(before).get(TEXT, "") if prose is not None else ""
    keeps_prose = bool(said) and prose in (said, _revised(said, old, data))
    content: list[Any] = []
    has_data = False
    for block in _blocks(real):
        if not _is_text(block):
            content += [block] if isinstance(others, list) and block in others else []
        elif (path := _copied_part(block["text"], old)) is None:
            if keeps_prose and (text := _revised(block["text"], old, data)):
                content.append({**block, **text_block(text)})
        elif path and isinstance(data, dict) and path[0] in data:
            content.append({**block, **text_block(_rendered(data[path[0]], block["text"]))})
        elif not has_data:
            has_data = True
            by_item = path and isinstance(old, list) and isinstance(data, list)
            texts = [_rendered(each, block["text"]) for each in (data if by_item else [data])]
            content += [{**block, **text_block(text)} for text in texts]
    if prose and not keeps_prose:
        content.append(text_block(_rendered(prose)))
    if not content and data not in (None, []):
        content.append(text_block(_rendered(data)))
    result = {**real, "content": content, "structuredContent": data}
    if old is not real["structuredContent"]:
        result["structuredContent"] = {"result": data}
    if isinstance(real["structuredContent"], dict) and not part(result, "structuredContent"):
        result = result if data == {} else _without_structure(result)
    text = _rendered(data)
    return result if text_block(text)["text"] == text else _without_structure(result)


def _without_structure(result: Json) -> Json:
    return {name: value for name, value in result.items() if name != "structuredContent"}


def _revised(prose: str, old: Any, new: Any) -> str:
    """Make prose agree with changed data: replace changed values, and drop lines on lost ones."""
    now = dict(leaves(new))
    kept = {_rendered(value) for value in now.values()}
    for path, value in leaves(old):
        if isinstance(value, str | int | float) and (word := _rendered(value)) not in {*kept, ""}:
            mention = rf"(?<![\w.]){re.escape(word)}(?!\w|\.\d)"
            if path in now:
                prose = re.sub(mention, _rendered(now[path]).replace("\\", r"\\"), prose)
            elif word in prose:
                prose = re.sub(rf"(?m)^.*{mention}.*\n?", "", prose)
    return prose


def _data_in(result: Json, definition: Json) -> Any:
    """Return the structured content, without the object in which an SDK has wrapped it."""
    structured = result["structuredContent"]
    if not (_may_wrap(definition) and part(structured).keys() == {"result"}):
        return structured
    # The text of a wrapped value is that of the value alone.
    is_own = any(_parsed(text) == structured for text in _texts(result))
    return structured if is_own else structured["result"]


def _may_wrap(definition: Json) -> bool:
    """FastMCP marks its wrapper. The official Python SDK gives it a title, or from 2.4, nothing."""
    schema = part(definition, "outputSchema")
    is_named = str(schema.get("title")).endswith("Output")
    is_marked = bool(schema.get("x-fastmcp-wrap-result"))
    is_bare = schema.keys() - {"$defs"} == {"type", "properties", "required"}
    return (is_named or is_marked or is_bare) and part(schema, "properties").keys() == {"result"}


def _copied_part(text: str, data: Any) -> tuple[Any, ...] | None:
    """Return the path of the data, or of its item or field, that a text only repeats."""
    try:
        forms = [text, parse_json(text)]
    except ValueError:
        forms = [text]
    if data in forms:
        return ()
    parts = enumerate(data) if isinstance(data, list) else part(data).items()
    return next(((key,) for key, each in parts if each in forms), None)


def _rendered(data: Any, like: str = "") -> str:
    if isinstance(data, str):
        return data
    indent = _INDENT.match(like)
    is_compact = _COMPACT.search(like) and not _SPACED.search(like)
    return json.dumps(
        data,
        ensure_ascii=False,
        indent=len(indent[1]) if indent else None,
        separators=(",", ":") if is_compact else None,
    )


def _parsed(text: str) -> Any:
    try:
        return parse_json(text) if text.lstrip().startswith(("{", "[")) else text
    except input_limits.LimitExceeded:
        raise
    except ValueError:
        return text


def _blocks(result: Json) -> list[Any]:
    return result["content"] if isinstance(result.get("content"), list) else []


def _is_text(block: Any) -> bool:
    return part(block).get("type") == "text" and isinstance(block.get("text"), str)


def _texts(result: Json) -> list[str]:
    return [block["text"] for block in _blocks(result) if _is_text(block)]
