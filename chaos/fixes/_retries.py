"""Guards for retries and loops."""

from dataclasses import KW_ONLY, dataclass

from chaos.core import validation
from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, PastCall
from chaos.core.tool import is_wait_tool
from chaos.core.trajectory import is_retryable
from chaos.core.values import leaves, plain
from chaos.fixes._call_matching import IN_DOUBT, Steps, call_key, key_in, keyed_apart
from chaos.scoring.findings.loops import PENDING


@dataclass(frozen=True)
class SafeRetry(Guard):
    """Retries calls that are safe to repeat, and refuses a blind retry of any other write.

    Attributes:
        attempts: The maximum attempts at one call, including the first.
    """

    _: KW_ONLY
    attempts: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("attempts", self.attempts, least=1)

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and _is_blind_retry(call):
            raise ToolError(
                f"This {call.tool} was not sent, as the last one may have taken effect although "
                "it failed. Read the current state before you send it again.",
                409,
            )
        harmless = not call.writes or bool(key_in(call.args))
        for attempt in range(self.attempts - 1):
            try:
                yield call.proceed()
                return
            except ToolError as error:
                rejected = error.status in (429, 503)
                if not (is_retryable(error.status) and (harmless or rejected)):
                    raise
                yield call.sleep(error.retry_after or 2 ** min(attempt, 6))
        yield call.proceed()


@dataclass(frozen=True)
class LoopBreaker(Guard):
    """Answers a call that keeps getting the same result with a warning. The next one goes through.

    Attributes:
        repeats: How many equal results are allowed before the warning.
    """

    _: KW_ONLY
    repeats: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("repeats", self.repeats, least=1)

    def handle(self, call: GuardedCall) -> None:
        if is_wait_tool(call.tool):
            return
        this_call, seen = call_key(call), set()
        results: list[str] = []
        for earlier in call.history:
            earlier_call = call_key(earlier)
            if earlier_call == this_call and earlier.reached and not _is_progress(earlier, call):
                results.append(canonical(earlier.error or earlier.reply))
            elif earlier_call == this_call or (
                earlier.writes and not earlier.error and earlier_call not in seen
            ):
                results.clear()  # It has been warned, or has tried something new.
            seen.add(earlier_call)
        last = results[-self.repeats :]
        if len(last) == self.repeats and len(set(last)) == 1:
            raise ToolError(
                f"This call was not sent: {call.tool} has given the same result for it "
                f"{self.repeats} times. Try another way, or escalate if there is none.",
                409,
            )


def _is_progress(earlier: PastCall, call: GuardedCall) -> bool:
    """Return whether an equal call was a poll of unfinished work, or a write under another key."""
    if earlier.error:
        return False
    if earlier.writes:
        return key_in(earlier.args) != key_in(call.args)
    states = (value for _, value in leaves(plain(earlier.reply)) if isinstance(value, str))
    return any(PENDING.fullmatch(state.strip(". ")) for state in states)


def _is_blind_retry(call: GuardedCall) -> bool:
    """Return whether the same write's outcome is unknown, and the agent has not read since."""
    this_call, key = call_key(call), key_in(call.args)
    for earlier in reversed(call.history):
        if not (earlier.writes or earlier.error):
            return False
        is_equal = earlier.reached and call_key(earlier) == this_call
        if is_equal and not keyed_apart(call, key_in(earlier.args)):
            in_doubt = earlier.error is not None and earlier.error.status in IN_DOUBT
            return in_doubt and not (key and key == key_in(earlier.args))
    return False
