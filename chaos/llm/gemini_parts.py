"""Reads and edits the parts of a Gemini message.

Google takes a request's fields in camel case or in snake case, and one item in place of a list.
"""

import json
import re
from dataclasses import replace
from functools import cache
from typing import Any

from chaos.core.model_messages import ToolUse
from chaos.llm.reply_edit import Block, CallEdit, ReplyEdit, edit_blocks
from chaos.llm.wire_format import Arguments, Json, without

SIGNATURE = "thoughtSignature"
# "skip_thought_signature_validator", which Google takes on a call that its model did not make.
NO_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
# A result must be an object, so clients put any other value under one of these.
_RESULT_WRAPPERS = ("result", "output", "return_value", "content")


def key_of(holder: Json, name: str) -> str:
    """Return a camel-case name as `holder` spells it."""
    return snake if (snake := _snake_case(name)) in holder else name


def field(holder: Json, name: str) -> Any:
    return holder.get(key_of(holder, name))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def parts_of(content: Json | None) -> list[Json]:
    return listed((content or {}).get("parts"))


def each(parts: list[Json], kind: str) -> list[Json]:
    """Return the values of the parts of one kind, such as "functionCall"."""
    return [value for part in parts if (value := field(part, kind)) is not None]


def is_text(part: Json) -> bool:
    return bool(part.get("text")) and not part.get("thought")


def is_call(part: Json) -> bool:
    return field(part, "functionCall") is not None


def text_in(parts: list[Json], separator: str) -> str:
    return separator.join(part["text"] for part in parts if is_text(part))


def read_call(call: Json) -> ToolUse:
    return ToolUse(call["name"], json.dumps(call.get("args") or {}), call.get("id") or "")


def wrapper_of(response: Any) -> str | None:
    """Return the one key under which a client has put a result, if it has."""
    is_single = isinstance(response, dict) and len(response) == 1
    return key if is_single and (key := next(iter(response))) in _RESULT_WRAPPERS else None


def result_text(result: Json) -> str:
    value: Any = result.get("response")
    if wrapper := wrapper_of(value):
        value = value[wrapper]
    return value if isinstance(value, str) else json.dumps(value)


def edit_parts(parts: list[Json], edit: ReplyEdit, *, ids: bool) -> list[Block]:
    """Edit a reply's parts. A new call gets an id if the model gives `ids`."""

    def write_call(like: Json | None, each: CallEdit) -> Json:
        part = like or {}
        call = without(part.get("functionCall") or {}, "id")
        call |= {"name": each.call.name, "args": Arguments(each.call)}
        call |= {"id": each.call.id} if ids and each.call.id else {}
        # Of parallel calls, only the first is signed.
        return {**(without(part, SIGNATURE) if each.source is None else part), "functionCall": call}

    blocks = edit_blocks(
        parts,
        edit,
        is_text=is_text,
        is_call=is_call,
        write_text=lambda like, text: {**(like or {}), "text": text},
        write_call=write_call,
    )
    # Gemini parses a call itself, and sends none that is cut.
    whole = [block for block in blocks if not _is_cut(block.value)]
    return _with_signatures(whole, parts)


def finish_fields(reason: Any, edit: ReplyEdit) -> Json:
    """Return the fields of a candidate that say why it ended, if the edit changes them."""
    if edit.length:
        return {"finishReason": "MAX_TOKENS"}
    for call in (each.call for each in edit.calls if each.changed):
        if Arguments(call).broken:
            message = f"Malformed function call: {call.name}({call.arguments}"
            return {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": message}
    new = edit.stop_reason(reason, done="STOP", calls="STOP", length="MAX_TOKENS")
    return {} if new == reason else {"finishReason": new}


def _is_cut(part: Json) -> bool:
    arguments = (part.get("functionCall") or {}).get("args")
    return isinstance(arguments, Arguments) and arguments.broken


def _with_signatures(blocks: list[Block], original: list[Json]) -> list[Block]:
    """Keep the signatures of the parts that are gone, and see that the first call has one."""
    kept = [block.value.get(SIGNATURE) for block in blocks]
    lost = [part[SIGNATURE] for part in original if part.get(SIGNATURE) not in (None, *kept)]
    first_call = next((i for i, block in enumerate(blocks) if is_call(block.value)), None)
    was_unsigned = any(map(is_call, original)) and not any(SIGNATURE in part for part in original)
    places = [i for i, block in enumerate(blocks) if block.changed and is_text(block.value)]
    if first_call is not None and not kept[first_call] and blocks[first_call].changed:
        places.insert(0, first_call)
        lost = lost or ([] if was_unsigned else [NO_SIGNATURE])
    signed = list(blocks)
    for place in places:
        if lost and not kept[place]:
            value = {**blocks[place].value, SIGNATURE: lost.pop(0)}
            signed[place] = replace(blocks[place], value=value)
    return signed + [Block({"text": "", SIGNATURE: signature}, None, True) for signature in lost]


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)
