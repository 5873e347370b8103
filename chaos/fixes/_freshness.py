"""Refusing a write that rests on a read which is no longer true."""

from dataclasses import dataclass

from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, PastCall
from chaos.core.values import same
from chaos.fixes._calls import UNKNOWN, Steps, look, nouns


@dataclass(frozen=True)
class FreshnessCheck(Guard):
    """Before a write, repeats the agent's last read of that thing, and refuses if it differs."""

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and (read := _basis(call)):
            now = yield from look(call, read.tool, read.args)
            if now is not UNKNOWN and not same(now, read.reply):
                raise ToolError(
                    f"This {call.tool} was not sent, as what you read with {read.tool} has "
                    "changed since. Read it again, and work from what it says now.",
                    409,
                )


def _basis(call: GuardedCall) -> PastCall | None:
    """None too if one of the agent's own writes may have changed the thing since."""
    writes: list[PastCall] = []
    for earlier in reversed(call.history):
        if not earlier.reached or earlier.tool not in call.tools:
            continue
        if earlier.writes:
            writes.append(earlier)
        elif not earlier.error and _same_subject(earlier, call):
            return earlier if all(_agree(earlier, write) is False for write in writes) else None
    return None


def _same_subject(read: PastCall, write: GuardedCall) -> bool:
    agree = _agree(read, write)
    return bool(nouns(read.tool) & nouns(write.tool)) if agree is None else agree


def _agree(read: PastCall, write: PastCall | GuardedCall) -> bool | None:
    """On the arguments that both were given. None if there are none."""
    shared = [name for name, value in read.args.items() if name in write.args and value is not None]
    return all(str(read.args[n]) == str(write.args[n]) for n in shared) if shared else None
