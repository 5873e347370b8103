"""The input and output types of the detectors, and functions that they share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from chaos.core.equality import canonical
from chaos.core.names import words
from chaos.core.redaction import redact
from chaos.core.trajectory import ChatMessage, Claim, Step, Trajectory, Turn


@dataclass(frozen=True, slots=True)
class Finding:
    """A pattern in a run.

    Attributes:
        name: Which pattern, such as "loop".
        steps: The numbers of the steps that show it. The agent's return is one past the last.
        advice: What happened, and what to do about it.
    """

    name: str
    steps: tuple[int, ...]
    advice: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What detectors read of a trial or transcript. Each pair starts with the steps made so far."""

    steps: Sequence[Step]
    turns: Sequence[Turn] = ()
    given: Sequence[tuple[int, str]] = ()
    """What the agent was told, besides the replies in `steps`."""
    said: Sequence[tuple[int, Any]] = ()
    """The agent's answers."""
    messages: Sequence[ChatMessage] = ()
    sizes: Sequence[tuple[int, int]] = ()
    """The tokens in each request to the model."""
    max_attempts: int = 4
    exhausted: str | None = None
    goal_met: bool = False
    handed_over: bool = False
    timed: bool = False
    sees_state: bool = False
    """Whether a write with no `changes` really made none."""

    @classmethod
    def of(cls, trajectory: Trajectory, twin: Trajectory | None) -> Self:
        steps, turns, ending = trajectory.steps, trajectory.turns, trajectory.ending
        heard = [(turn.steps_before, text) for turn in turns for text in turn.heard]
        messages = trajectory.messages
        heard += ((each.steps_before, each.text) for each in messages if each.role == "user")
        said = [(each.steps_before, each.text) for each in messages[:-1] if each.role == "agent"]
        return cls(
            steps=[replace(s, error=s.reply_error) if s.reply_error else s for s in steps],
            turns=turns,
            given=[(0, trajectory.task), *heard],
            said=said + [(len(steps), ending.answer)] * ending.returned,
            messages=messages,
            sizes=[(turn.steps_before, turn.usage.input) for turn in turns if turn.usage],
            max_attempts=trajectory.rules.most,
            exhausted=ending.exhausted,
            goal_met=trajectory.judgement.goal_met,
            handed_over=ending.claim is Claim.FAILED or any(step.hands_over for step in steps),
            timed=True,
            sees_state=any(step.changes for step in (*steps, *(twin.steps if twin else ()))),
        )

    def allows(self, tries: Sequence[Step]) -> bool:
        """Whether these attempts were within the limit, and the agent finished or handed over."""
        return len(tries) <= self.max_attempts and (self.goal_met or self.handed_over)


def numbers(steps: Iterable[Step]) -> tuple[int, ...]:
    return tuple(step.number for step in steps)


def idempotency_key(args: Mapping[str, Any]) -> Any:
    return next((value for name, value in args.items() if "idempotency" in words(name)), None)


def call_of(step: Step) -> tuple[str, str]:
    """Return a key that is equal for identical calls, ignoring idempotency keys."""
    if not step.keyed and idempotency_key(step.args) is None:
        return step.tool, step.operation
    named = ((name, words(name), value) for name, value in step.args.items())
    kept = {n: v for n, parts, v in named if "idempotency" not in parts and n != "request_id"}
    return step.tool, canonical(kept)


def sent_together(one: Step, other: Step) -> bool:
    """Whether both were sent at once, so that the later is no reaction to the earlier."""
    return one.number in other.alongside or (one.turn is not None and one.turn == other.turn)


def short(text: str, width: int = 60) -> str:
    text = redact(text)  # First, as a secret that is cut short may not be recognised.
    return text if len(text) <= width else text[: width - 1] + "…"


def listed(texts: Iterable[str]) -> str:
    names = list(dict.fromkeys(texts))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(short(name, 80) for name in names[:3]) + more
