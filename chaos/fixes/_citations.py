"""The `CiteOrAbstain` guard, which blocks names and identifiers that the agent was never given."""

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from chaos.core.answer_claims import ClaimReading, read_claim
from chaos.core.errors import GiveUp, ToolError
from chaos.core.guard import Guard, GuardContext, GuardedCall
from chaos.core.trajectory import Claim, Moment, Step
from chaos.core.values import leaves, plain
from chaos.scoring.findings.evidence import Evidence, listed
from chaos.scoring.findings.unsupported_values import (
    names_in,
    unsupported_answers,
    unsupported_identifiers,
)

_MAX_ANSWER_LENGTH = 200  # In longer text, capitalized words are often headings.


@dataclass(frozen=True)
class CiteOrAbstain(Guard):
    """Refuses a write with an identifier that has no source, and gives up on such an answer.

    Attributes:
        known: Text that is a source besides the task and the replies, such as a system prompt.
    """

    _: KW_ONLY
    known: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.known, str):
            raise TypeError(f"known must be a string, not {self.known!r}.")

    def handle(self, call: GuardedCall) -> None:
        if not call.writes:
            return
        evidence = self._evidence(call)
        # The finding judges each value only at its first use.
        sources = [replace(step, args={}) for step in evidence.steps]
        step = _step(len(sources) + 1, call.tool, call.args, None)
        for finding in unsupported_identifiers(replace(evidence, steps=[*sources, step])):
            raise ToolError(f"The call was stopped. {finding.advice}", 422)

    def review(self, answer: Any, work: GuardContext) -> None:
        if read_claim(answer) == ClaimReading(Claim.FAILED):
            return
        evidence = self._evidence(work)
        for finding in unsupported_answers(replace(evidence, said=[(len(evidence.steps), answer)])):
            raise GiveUp(finding.advice)
        # The finding accepts a name if any one word matches in any case. This guard is stricter.
        sources = _text([evidence.given, *([s.told, s.args] for s in evidence.steps)])
        known = set(re.findall(r"\w+", sources))
        known |= {word.capitalize() for word in known if word.isupper()}
        names = names_in(text) if len(text := _text(answer)) <= _MAX_ANSWER_LENGTH else ()
        if invented := [name for name in names if not known.issuperset(name.split()[-2:])]:
            raise GiveUp(f"The answer names {listed(invented)}, which no task or result holds.")

    def _evidence(self, work: GuardContext) -> Evidence:
        """Collect the agent's sources. Errors are excluded, since they quote what was sent."""
        answered = (each for each in work.history if not each.error)
        steps = [_step(n, each.tool, each.args, each.reply) for n, each in enumerate(answered, 1)]
        return Evidence(steps=steps, given=[(0, work.task), (0, self.known)], timed=True)


def _text(data: Any) -> str:
    return "\n".join(str(value) for _, value in leaves(plain(data)))


def _step(number: int, tool: str, args: dict[str, Any], reply: Any) -> Step:
    now = Moment(0, 0)
    return Step(
        number=number,
        tool=tool,
        args=args,
        told=reply,
        true=reply,
        began=now,
        ended=now,
        operation="",
    )
