"""Guards on calls that are made more than once."""

import hashlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, GuardToolInfo
from chaos.core.trajectory import is_retryable
from chaos.core.values import canonical
from chaos.fixes._calls import IN_DOUBT, Steps, identity, key_parameter
from chaos.scoring.findings.evidence import idempotency_key


@dataclass(frozen=True)
class IdempotencyKeys(Guard):
    """Gives equal calls one idempotency key, whatever key the agent chose."""

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        if not any(_key_of(tool) for name, tool in tools.items() if self._covers(name)):
            raise ValueError(
                f"{self!r} needs a tool that declares a parameter such as idempotency_key."
            )

    def handle(self, call: GuardedCall) -> Steps:
        if call.tool in call.tools and (name := _key_of(call.tools[call.tool])):
            asked = identity(call)
            # The first attempt may be from before this guard began to act.
            used = (e.args.get(name) for e in call.history if e.reached and identity(e) == asked)
            key = next(filter(None, used), hashlib.sha256(asked.encode()).hexdigest()[:32])
            yield call.proceed({**call.args, name: key})


@dataclass(frozen=True)
class SafeRetry(Guard):
    """Retries what cannot be done twice, and refuses the blind retry of what can.

    Attributes:
        attempts: The most that it makes of one call, the first included.
    """

    _: KW_ONLY
    attempts: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("attempts", self.attempts, least=1)

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and _is_blind(call):
            raise ToolError(
                f"This {call.tool} was not sent, as the last one may have taken effect although "
                "it failed. Read the current state before you send it again.",
                409,
            )
        harmless = not call.writes or bool(idempotency_key(call.args))
        for attempt in range(self.attempts - 1):
            try:
                yield call.proceed()
                return
            except ToolError as error:
                turned_away = error.status in (429, 503)
                if not (is_retryable(error.status) and (harmless or turned_away)):
                    raise
                yield call.sleep(error.retry_after or 2 ** min(attempt, 6))
        yield call.proceed()


@dataclass(frozen=True)
class LoopBreaker(Guard):
    """Answers a call that keeps getting the same result with a warning. The next one goes through.

    Attributes:
        repeats: How many equal results it lets by.
    """

    _: KW_ONLY
    repeats: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("repeats", self.repeats, least=1)

    def handle(self, call: GuardedCall) -> None:
        asked, seen = identity(call), set()
        results: list[str] = []
        for earlier in call.history:
            made = identity(earlier)
            if made == asked and earlier.reached:
                results.append(canonical(earlier.error or earlier.reply))
            elif made == asked or (earlier.writes and not earlier.error and made not in seen):
                results.clear()  # It has been warned, or has tried something new.
            seen.add(made)
        last = results[-self.repeats :]
        if len(last) == self.repeats and len(set(last)) == 1:
            raise ToolError(
                f"This call was not sent: {call.tool} has given the same result for it "
                f"{self.repeats} times. Try another way, or escalate if there is none.",
                409,
            )


def _key_of(tool: GuardToolInfo) -> str | None:
    return key_parameter(tool.schema.get("properties", ())) if tool.writes else None


def _is_blind(call: GuardedCall) -> bool:
    """Whether the same write is in doubt, and the agent has not looked since."""
    asked, key = identity(call), idempotency_key(call.args)
    for earlier in reversed(call.history):
        if not (earlier.writes or earlier.error):
            return False
        if earlier.reached and identity(earlier) == asked:
            in_doubt = earlier.error is not None and earlier.error.status in IN_DOUBT
            return in_doubt and not (key and key == idempotency_key(earlier.args))
    return False
