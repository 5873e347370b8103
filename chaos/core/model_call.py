"""What a model fault is given, and the actions that it can yield."""

import random

from chaos.core.call import Action, Proceed
from chaos.core.conversation import Conversation, Reply, ToolUse, estimate
from chaos.core.seeds import derive


class Forget(Action):
    pass


class ModelCall:
    """One call of the model, as a fault sees it.

    Attributes:
        conversation: What the agent sent.
        stream: Whether it asked for a stream.
        random: A generator that depends only on the trial's seed and on this call.
    """

    def __init__(self, conversation: Conversation, stream: bool, seed: tuple[object, ...]) -> None:
        self.conversation = conversation
        self.stream = stream
        self.random = random.Random(derive(*seed))

    @property
    def tokens(self) -> int:
        """An estimate of the request's size."""
        return estimate(self.conversation.messages, self.conversation.tools)

    def proceed(self) -> Action:
        """Ask the model. Yields its reply, with `text`, `calls` and `defect`."""
        return Proceed({}, 1)

    def forget(self) -> Action:
        """Hide the turns so far from the model, in this call and in later ones."""
        return Forget()

    def reply(self, text: str = "", *calls: ToolUse, defect: str | None = None) -> Reply:
        """A reply to return, that the model never gave."""
        return Reply(text, calls, defect)
