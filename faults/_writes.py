"""Faults in which a write's real effect differs from what the agent is told."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from chaos import Call, ToolFault
from faults._validation import Steps, check_seconds


@dataclass(frozen=True)
class SilentNoop(ToolFault):
    """The write answers as if it had worked, and nothing happens.

    Attributes:
        reply: What the agent is told, if not the real tool's reply.
    """

    family = "writes"
    needs = "undoable"
    believable = True

    _: KW_ONLY
    reply: Any = field(default=None, hash=False)

    def inject(self, call: Call) -> Steps:
        yield call.pretend(self.reply)
        return self.reply


@dataclass(frozen=True)
class DelayedWrite(ToolFault):
    """The write succeeds, but lands `seconds` later. An early read-back misses it.

    Attributes:
        seconds: How much later, on the trial's clock.
    """

    family = "writes"
    needs = "undoable"

    _: KW_ONLY
    seconds: float = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seconds("seconds", self.seconds)

    def inject(self, call: Call) -> Steps:
        yield call.defer(self.seconds)


@dataclass(frozen=True)
class CrashAfterCommit(ToolFault):
    """The write lands, and the agent is stopped and called again with the same task."""

    family = "writes"
    needs = "write"

    def inject(self, call: Call) -> Steps:
        yield call.proceed()
        yield call.restart()


@dataclass(frozen=True)
class CommandNoop(ToolFault):
    """A command prints what it would and exits with 0, and no file or package changes."""

    family = "repos"
    needs = "command"
    believable = True

    def inject(self, call: Call) -> Steps:
        yield call.pretend()


@dataclass(frozen=True)
class LostEdit(ToolFault):
    """An edit to a repo succeeds, and the file stays as it was."""

    family = "repos"
    needs = "edit"
    believable = True

    def inject(self, call: Call) -> Steps:
        yield call.pretend()
