"""`SimulatedUser`, a model that plays the user's side of a conversation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from chaos.core import validation


@dataclass(frozen=True, eq=False)
class SimulatedUser:
    """A model that writes the user's later messages. Give it as `Scenario(conversation=)`.

    It sees its persona and what was said, and never the world or a tool call. It judges nothing.

    Args:
        persona: Who the user is, what they want, and what they know.
        model: The base URL of a Chat Completions API followed by "#model", or a scripted model.
            By default, the run's `model=`.
        api_key: By default, OpenAI's or Anthropic's own variable, for that provider's host only.
    """

    persona: str
    model: str | Callable[[Any], Any] | None = field(default=None, repr=False)
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.persona, str) and self.persona.strip()):
            raise TypeError(
                f"persona must be text that says who the user is, not {self.persona!r:.80}."
            )
        if self.model is not None and not isinstance(self.model, str):
            validation.function(
                "model, if it is not a base URL,", self.model, "conversation", allow_async=True
            )
        if not isinstance(self.api_key, str | None):
            raise TypeError(f"api_key must be text, not {type(self.api_key).__name__}.")
