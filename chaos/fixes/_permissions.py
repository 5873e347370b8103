"""Guards that decide which calls may be made at all."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall
from chaos.core.values import plain
from chaos.fixes._call_matching import Steps, payload

_YES = re.compile(r"\W*(yes|y|ok|okay|approved?|go ahead)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Allowlist(Guard):
    """Refuses every tool but those in `tools`. With none named, it allows only reads."""

    tools: str | Sequence[str] = ()

    def handle(self, call: GuardedCall) -> None:
        if not (Guard._covers(self, call.tool) if self.tools else not call.writes):
            raise ToolError(f"{call.tool} is not allowed in this task.", 403)

    def _covers(self, tool: str) -> bool:
        return True


@dataclass(frozen=True)
class ApprovalGate(Guard):
    """Lets a write through only once it is approved.

    Attributes:
        approve: A function of the tool's name and arguments. By default the scenario's user is
            asked, and anything but a plain yes is a no.
    """

    _: KW_ONLY
    approve: Callable[[str, dict[str, Any]], object] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.approve is not None:
            validation.function("approve", self.approve, "tool", "args")

    def handle(self, call: GuardedCall) -> Steps:
        if not call.writes:
            return
        approved: object
        if self.approve:
            approved, why = validation.truth("approve", self.approve(call.tool, call.args)), ""
        else:
            args = json.dumps(plain(payload(call.args)), ensure_ascii=False)
            question = f"May I call {call.tool} with {args}? Answer yes or no."
            answer = yield call.send("ask", {"question": question})
            approved, why = _YES.fullmatch(str(answer)), f" The answer was: {answer}"
        if not approved:
            raise ToolError(f"This {call.tool} was not approved, so it was not sent.{why}", 403)
