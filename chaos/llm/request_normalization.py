"""Takes out of a request's body what the model does not read, or what differs on every run.

The rules go by the names of fields, which the providers' formats never use in conflicting ways.
So they also serve the calls that are in no format of ours, such as one that counts tokens.
"""

import re
import secrets
from typing import Any

from chaos.llm.command_results import TEST_DURATION, stable_text
from chaos.llm.prompt_dates import Mention, mentions_in

# Gateways take these in any format. A format may name more, as its `unread_fields`.
_UNREAD = frozenset(
    (
        *("user", "user_id", "safety_identifier", "session_id", "request_id", "trace_id", "trace"),
        *("metadata", "client_metadata", "requestMetadata", "labels", "stream_options"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_salt"),
        *("litellm_metadata", "litellm_session_id", "litellm_trace_id", "litellm_call_id"),
    )
)
_CACHE_MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_SERVER_CREDENTIALS = ("authorization", "authorization_token")  # Of an MCP server.
_CODEX_METADATA = "internal_chat_message_metadata_passthrough"  # On each item, with a turn's id.
_DROPPED = frozenset((*_CACHE_MARKERS, *_SERVER_CREDENTIALS, _CODEX_METADATA))
# Schemas, arguments and results, whose keys are the user's own and may be anything.
_USERS_OWN = frozenset(
    (
        *("parameters", "parametersJsonSchema", "parameters_json_schema", "input_schema"),
        *("inputSchema", "schema", "responseSchema", "responseJsonSchema", "input_examples"),
        *("arguments", "args", "json", "response", "action", "variables"),
    )
)
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
_CALL_KEYS = ("tool_calls", "toolUse", "functionCall", "function_call")
_TYPES_WITH_OWN_ID = ("message", "text", "tool_use", "function_call", "tool_call", "_output")
_ID_KEYS = frozenset(("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"))
_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code's, with a hash and a prompt's id.
# Claude Code and mini-swe-agent name the kernel, which a sandbox shares with its host.
_KERNEL = re.compile(r"(OS Version: Linux|<system_information>\nLinux) .*")

_SLOT = f"@{secrets.token_hex(6)}:"
SLOT = re.compile(rf"{_SLOT}(\d+)@")
"""Stands for one of `Normalizer.mentions`, by its index."""


class Normalizer:
    """Normalizes one body. A date in a prompt becomes a `SLOT`, for the caller to decide on."""

    def __init__(self) -> None:
        self.mentions: list[Mention] = []
        self._ids: dict[str, str] = {}

    def body(self, body: dict[str, Any]) -> dict[str, Any]:
        read = {key: item for key, item in body.items() if key not in _UNREAD}
        return self._object(read, "", prompt=True)

    def _value(self, value: Any, name: str, *, prompt: bool) -> Any:
        if isinstance(value, str):
            return self._prompt(value) if prompt else stable_text(value)
        if isinstance(value, dict):
            return self._object(value, name, prompt=prompt)
        if not isinstance(value, list):
            return value
        items = [self._value(item, name, prompt=prompt) for item in value]
        items = [item for item in items if item not in ({}, {"type": "text", "text": ""})]
        # A client turns a text into a block in order to put a cache marker on it.
        block = items[0] if len(items) == 1 and name in ("content", "system") else None
        if isinstance(block, dict) and block.keys() == {"type", "text"}:
            return block["text"]
        return items

    def _object(self, data: dict[str, Any], name: str, *, prompt: bool) -> dict[str, Any]:
        kind, role = str(data.get("type", "")), data.get("role")
        is_result = name in _RESULT_KEYS or kind.endswith(("_output", "_result"))
        prompt = prompt and not (is_result or name in _CALL_KEYS or kind.endswith("_call"))
        prompt = prompt and role not in ("assistant", "model", "tool", "function")
        normal = {}
        for key in sorted(data):
            value = data[key]
            if key in _DROPPED:
                continue
            if key in _ID_KEYS and isinstance(value, str):
                if value not in self._ids and _defines(key, name, kind, role):
                    self._ids[value] = f"<id {len(self._ids) + 1}>"
                normal[key] = self._ids.get(value, value)
            elif key in _USERS_OWN or (key == "input" and "name" in data):
                normal[key] = _stable(value) if is_result or key == "json" else value
            else:
                normal[key] = self._value(value, key, prompt=prompt)
        return normal

    def _prompt(self, text: str) -> str:
        if text.startswith(_BILLING_LINE):
            text = text.partition("\n")[2]
        if TEST_DURATION.search(text):  # aider has no tools, and puts a test run in a prompt.
            text = stable_text(text)
        if "Linux " in text:
            text = _KERNEL.sub(r"\1", text)
        pieces, done = [], 0
        for mention in mentions_in(text):
            pieces += [text[done : mention.start], f"{_SLOT}{len(self.mentions)}@"]
            self.mentions.append(mention)
            done = mention.end
        return "".join([*pieces, text[done:]]) if pieces else text


def _defines(key: str, name: str, kind: str, role: Any) -> bool:
    """Whether an id only names the thing that it is on, so that a client may have made it up.

    Any other id refers to something earlier in the request, or in the provider's store.
    """
    if key == "call_id":
        return kind.endswith("_call")
    if key in ("id", "toolUseId"):
        return name in _CALL_KEYS or role is not None or kind.endswith(_TYPES_WITH_OWN_ID)
    return False


def _stable(result: Any) -> Any:
    if isinstance(result, dict):
        return {key: _stable(value) for key, value in result.items()}
    return stable_text(result) if isinstance(result, str) else result
