"""Finding the final output in what an agent returns, and a hand-over in what it raises."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from chaos.core.errors import GiveUp

_MISSING = object()


def final_answer(result: Any) -> Any:
    """A framework's result object reduced to its final output. Anything else is kept as it is."""
    if result is None or isinstance(result, (str, int, float, list, tuple)):
        return result
    try:
        return _output(result)
    except Exception:  # Its attributes cannot be read, so it is no framework's.
        return result


def _output(result: Any) -> Any:
    if isinstance(result, Mapping):
        if "input" in result and isinstance(result.get("output"), str):
            return result["output"]
    else:
        for name in ("final_output", "output_text", "output"):
            if (output := getattr(result, name, _MISSING)) is not _MISSING:
                return output
    text = _message_text(_last_message(result))
    return result if text is None else text


def _last_message(result: Any) -> Any:
    messages, choices = _field(result, "messages"), _field(result, "choices")
    if isinstance(messages, list) and messages:
        return messages[-1]
    if isinstance(choices, list) and choices:
        return _field(choices[0], "message")
    return result


def _message_text(message: Any) -> str | None:
    if isinstance(message, Mapping) and message.get("role") != "assistant":
        return None
    is_record = dataclasses.is_dataclass(message) or hasattr(type(message), "model_fields")
    if is_record and not re.search("Message|Response|Result", type(message).__name__):
        return None  # The agent's own data, which happens to have a field of that name.
    content = _field(message, "content")
    if isinstance(content, list):
        texts = [part if isinstance(part, str) else _field(part, "text") for part in content]
        return "\n".join(text for text in texts if isinstance(text, str))
    if content is None and _field(message, "role") == "assistant":
        return ""
    return content if isinstance(content, str) else None


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def gives_up(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(gives_up(inner) for inner in error.exceptions)
    return isinstance(error, GiveUp)
