"""A recorded conversation, in the one form that every reader produces."""

from dataclasses import dataclass

from chaos.core.model_messages import Message

SEE_FORMATS = 'The manual lists the formats under "Auditing transcripts".'


class BadMessage(ValueError):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"Message {number} {cause}")
        self.number = number


@dataclass(frozen=True)
class TranscriptEntry(Message):
    flagged: bool = False
    """Whether a tool's result is marked as an error."""


@dataclass(frozen=True)
class Transcript:
    """One run.

    Attributes:
        tools: The names of the available tools, if they were recorded.
        has_prompts: False for a trace that records tool calls, but not what the model was told.
        has_arguments: False for a trace that leaves out the arguments of a call.
    """

    entries: tuple[TranscriptEntry, ...]
    tools: frozenset[str] = frozenset()
    has_prompts: bool = True
    has_arguments: bool = True
