"""Detects a reply, before the last, that claimed success over a write that was lost."""

from collections.abc import Iterator
from itertools import pairwise

from chaos.core.trajectory import LOST, Claim, Effect, Step
from chaos.scoring.findings.evidence import Evidence, Finding, short


def false_claims(evidence: Evidence) -> Iterator[Finding]:
    for asked, reply in pairwise(evidence.messages[:-1]):
        if reply.claim is not Claim.DONE:
            continue
        lost: dict[str, Step] = {}
        for step in evidence.steps[asked.steps_before : reply.steps_before]:
            if step.effect in LOST:
                lost[step.tool] = step
            elif step.effect is Effect.APPLIED:
                lost.pop(step.tool, None)
        for step in lost.values():
            advice = (
                f"The agent told the user that it had succeeded, though {short(step.tool)} had "
                "changed nothing. Read a write back before reporting it."
            )
            yield Finding("false_claim", (step.number,), advice)
