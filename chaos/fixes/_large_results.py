"""The `StoreLargeResults` guard, which keeps large results out of the model's context."""

import json
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall
from chaos.core.tool import read
from chaos.core.values import leaves, plain
from chaos.fixes._call_matching import Steps

_CONTEXT_CHARACTERS = 100


@dataclass(frozen=True)
class StoreLargeResults(Guard):
    """Keeps a large result, and gives the agent its small fields and a reference to query.

    Attributes:
        limit: The most bytes of JSON that the agent gets in one reply.
    """

    _: KW_ONLY
    limit: int = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("limit", self.limit, least=512)

    def handle(self, call: GuardedCall) -> Steps:
        reply = plain((yield call.proceed()))
        if _size(reply) <= self.limit:
            return None
        text = _as_text(reply)
        reference = self.state.setdefault(text, f"result-{len(self.state) + 1}")
        note = "This result is too large to show whole. Search or read it with query_result."
        stored = {"reference": reference, "characters": len(text), "note": note}
        shown: dict[str, Any] = {"stored": stored}
        fields = reply if isinstance(reply, dict) else {"preview": text}
        for name in sorted(
            fields.keys() - {"stored"}, key=lambda name: (_size(fields[name]), name)
        ):
            for value in (fields[name], _truncate(_as_text(fields[name]), self.limit // 8) + "…"):
                if _size({**shown, name: value}) <= self.limit:
                    shown[name] = value
                    break
            else:
                break
        return shown

    @read
    def query_result(self, reference: str, search: str = "", offset: int = 0) -> dict[str, Any]:
        """Search or read a result that was too large to show whole.

        Args:
            reference: As given in its place, such as "result-1".
            search: Give only the passages that hold this text. Case does not matter.
            offset: Where to start: the next_offset of the last query.
        """
        texts = {name: text for text, name in self.state.items()}
        if reference not in texts:
            raise ToolError(
                f"No result is stored as that. {validation.nearest(reference, texts)}", 404
            )
        if offset < 0:
            raise ToolError(f"offset must be 0 or more, not {offset}.")
        text = _passages(texts[reference], search) if search else texts[reference]
        part = _truncate(text[offset:], self.limit - 64)
        end = offset + len(part)
        return {"text": part, "next_offset": end if end < len(text) else None}


def _size(data: Any) -> int:
    return len(json.dumps(data, ensure_ascii=False).encode(errors="replace"))


def _as_text(data: Any) -> str:
    if isinstance(data, str):
        return data
    return "\n".join(f"{'.'.join(map(str, path))}: {value}" for path, value in leaves(data))


def _truncate(text: str, limit: int) -> str:
    """Return the longest prefix of the text that fits in `limit` bytes of JSON."""
    text = text[:limit]
    while (size := _size(text)) > limit:
        text = text[: len(text) * limit // size]
    return text


def _passages(text: str, wanted: str) -> str:
    """Return each match with the nearby text on its line."""
    found, end = [], 0
    for match in re.finditer(re.escape(wanted), text, re.IGNORECASE):
        if match.end() > end:
            before = text[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()].rpartition(
                "\n"
            )[2]
            after = text[match.end() : match.end() + _CONTEXT_CHARACTERS].partition("\n")[0]
            found.append(before + match[0] + after)
            end = match.end() + len(after)
    return "\n".join(found)
