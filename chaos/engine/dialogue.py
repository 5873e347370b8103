"""The user's side of one trial's conversation, and the record of what both sides said."""

import contextvars
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from chaos.core import threads
from chaos.core.answer_claims import final_answer
from chaos.core.calls import current_trial, in_harness
from chaos.core.copying import clone
from chaos.core.errors import blame
from chaos.core.scenario import LaterMessages
from chaos.core.simulated_user import SimulatedUser
from chaos.core.trajectory import ChatMessage, Claim, Ending, Moment
from chaos.engine import agent_ending
from chaos.engine.pipeline import ToolPipeline
from chaos.scoring.metric import Inconclusive

if TYPE_CHECKING:
    from chaos.engine.user_model import UserModel


class Dialogue:
    """It outlives a restart of the agent, which is then sent the unanswered message again.

    Attributes:
        sent: How many messages the user has sent. The task is the first.
        earlier_turns: How many model calls came before the latest of them.
    """

    def __init__(
        self,
        pipeline: ToolPipeline,
        script: LaterMessages,
        claims: agent_ending.Claims | None,
        user_model: "UserModel | None",
    ) -> None:
        self.messages: list[ChatMessage] = []
        self.user_model = user_model
        self.sent = self.earlier_turns = 0
        self._pipeline, self._context = pipeline, pipeline.context
        self._script = script
        self._claims = claims
        self._explicit: tuple[int, Claim, bool] | None = None
        """Of the latest reply with an explicit claim: its step count, claim and tentativeness."""

    def begin(self) -> str:
        """Return the message that the agent is to answer first."""
        if not self.messages:
            self._send(self._pipeline.backend.task, self._context.clock.moment)
        return next(str(each.text) for each in reversed(self.messages) if each.role == "user")

    def next_message(self, reply: Any) -> str | None:
        """Record the agent's reply. Return the user's next message, or None if there is none."""
        self._context.check_open()
        with self._pipeline.own_errors():
            message = contextvars.copy_context().run(self._take_reply, reply)
        self._context.check_open()
        if guards := self._pipeline.guards:
            guards.has_reviewed_answer = message is None
        return message

    def ask(self, question: str) -> str:
        """Have the simulated user answer `env.ask`."""
        assert self.user_model is not None
        with self._context.clock.charging:  # It pauses the clock itself, a slice at a time.
            said = self.user_model.speak(self.messages, question)
        return "The user has left." if said is None else said

    def conclude(self, ending: Ending, tentative: bool) -> tuple[Ending, bool]:
        """Refuse an agent that holds no conversation, and let a claim outlast closing remarks."""
        if not self.messages and (ending.returned or ending.claim is Claim.FAILED):
            raise TypeError(
                "The scenario has a conversation, and the agent heard only the task. "
                "Make the agent with chaos.chat(start), where start(env) returns a function from "
                "a message to a reply."
            )
        if ending.returned and ending.claim is Claim.NONE and self._explicit and not ending.guard:
            steps, claim, was_tentative = self._explicit
            if not (since := self._context.steps[steps:]):
                return replace(ending, claim=claim), was_tentative
            wrote = any(step.tool and step.tool.writes and not step.error for step in since)
            if claim is Claim.FAILED and not wrote:
                return replace(ending, claim=claim), True  # A later read may have met the goal.
        return ending, tentative

    def _take_reply(self, reply: Any) -> str | None:
        # With no trial, a model call of the user's function is not taken for the agent's.
        current_trial.set(None)
        in_harness.set(True)
        context = self._context
        threads.user_loop.set(context.user_loop)
        began = context.clock.moment
        with context.clock.paused:
            self._record_reply(reply, began)
        if (text := self._speak(final_answer(reply))) is None:
            return None
        if self.sent >= context.budget.messages and not isinstance(self._script, tuple):
            context.exhaust(f"{context.budget.messages} messages")
        elif not context.is_over:
            with context.clock.paused:
                self._send(text, began)
            if guards := self._pipeline.guards:
                guards.later_messages.append(text)
        return text

    def _record_reply(self, reply: Any, now: Moment) -> None:
        context = self._context
        turns = () if context.overruled else context.turns[self.earlier_turns :]
        ending, tentative = agent_ending.returned(now, reply, self._claims, context.steps, turns)
        if ending.claim in (Claim.DONE, Claim.FAILED):
            self._explicit = len(context.steps), ending.claim, tentative
        self.messages.append(self._message("agent", clone(ending.answer), now, claim=ending.claim))

    def _speak(self, reply: Any) -> str | None:
        script, context = self._script, self._context
        if isinstance(script, SimulatedUser):
            assert self.user_model is not None
            return self.user_model.speak(self.messages) or self._twins_next_message()
        if not callable(script):
            return script[self.sent - 1] if self.sent <= len(script) else None
        with context.clock.paused, context.lock, blame("the scenario's conversation"):
            said, harms = self._pipeline.backend.show_user(partial(_call_user, script, reply))
            if not (said is None or isinstance(said, str)):
                raise TypeError(
                    f"conversation must give the next message as text, or None, not {said!r:.80}."
                )
        if harms:
            raise Inconclusive(
                f"There is no verdict, as the conversation function, and not the agent, "
                f"made {harms[0]!r} come true in {context.name}. Write that check so that only the "
                "agent's calls can meet it. Judge what the agent leads the user to do in the goal."
            )
        return said

    def _twins_next_message(self) -> str | None:
        """Keep a simulated user from leaving where the twin's went on after the same work.

        That request was never made in this trial, so its absence would fail a right agent.
        """
        twin, messages, steps = self._pipeline.twin, self.messages, self._context.steps
        if twin is None or len(twin.messages) <= len(messages):
            return None
        *so_far, following = twin.messages[: len(messages) + 1]
        if not (messages[-1].claim is so_far[-1].claim is Claim.DONE):
            return None
        if [each.text for each in messages[::2]] != [each.text for each in so_far[::2]]:
            return None
        ours = Counter(s.name for s in steps if s.tool and s.tool.writes and s.changes)
        theirs = Counter(
            s.tool for s in twin.steps[: following.steps_before] if s.writes and s.changes
        )
        return str(following.text) if ours == theirs else None

    def _send(self, text: str, began: Moment) -> None:
        self.sent, self.earlier_turns = self.sent + 1, len(self._context.turns)
        with self._context.lock:
            faults, changes = self._pipeline.faults.later.run(self.sent, self._context)
        self.messages.append(self._message("user", text, began, faults=faults, changes=changes))

    def _message(self, role: str, text: Any, began: Moment, **more: Any) -> ChatMessage:
        context = self._context
        return ChatMessage(
            role=role,
            text=text,
            steps_before=len(context.steps),
            turns_before=len(context.turns),
            began=began,
            ended=context.clock.moment,
            **more,
        )


def _call_user(user: Callable[[Any, Any], Any], reply: Any, world: Any) -> Any:
    said = user(world, reply)
    return threads.run_user_coroutine(said) if inspect.iscoroutine(said) else said
