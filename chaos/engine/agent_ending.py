"""Builds a trial's `Ending` from what the agent returned or raised."""

import os
import re
import traceback
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from chaos.core.answer_claims import (
    ClaimReading,
    final_answer,
    gives_up,
    parse_record,
    read_claim,
    read_wrapper,
)
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.errors import Stopped, blame
from chaos.core.model_messages import Reply
from chaos.core.program_claims import read_output
from chaos.core.redaction import excerpt
from chaos.core.tracebacks import foreign_frames, format_crash, format_stderr
from chaos.core.trajectory import Claim, Ending, Moment, Turn
from chaos.core.validation import truth
from chaos.engine.command import ProgramFailed

Claims = Callable[[Any], bool | None]

_EXPLICIT = (Claim.DONE, Claim.FAILED)
_HANDS_OVER = attrgetter("hands_over")
_TAKES_ENV = ". An agent is given env. If yours takes the task, pass lambda env: agent(env.task)"
_NAMES_ENV = re.compile(
    r"""['"]Env['"]|(?:not|type|got|found)[ =]Env\b|\bEnv found|engine\.env\.Env\b"""
)


def returned(
    moment: Moment,
    result: Any,
    claims: Claims | None,
    steps: Sequence[PendingStep],
    turns: Sequence[Turn],
    program_task: str | None = None,
) -> tuple[Ending, bool]:
    """Return the ending, and whether its claim of failure stands only if the goal is not met.

    `program_task` is the task, if the result is what a program printed.
    """
    answer = final_answer(result)
    try:
        reading = (
            ClaimReading(_call_claims(claims, answer))
            if claims
            else _infer_claim(result, answer, steps, turns, program_task)
        )
    except (AttributeError, TypeError, LookupError):
        if claims is None or answer is result:
            raise
        # `claims` was written for the framework's result object, not for its final output.
        reading = ClaimReading(_call_claims(claims, result))
    return Ending(moment, answer, reading.claim, returned=True), reading.tentative


def _infer_claim(
    result: Any,
    answer: Any,
    steps: Sequence[PendingStep],
    turns: Sequence[Turn],
    program_task: str | None,
) -> ClaimReading:
    is_printed = program_task is not None and isinstance(answer, str)
    reading = read_output(answer, program_task or "") if is_printed else read_claim(answer)
    if answer is not result and reading.claim not in _EXPLICIT:
        reading = read_wrapper(result) or reading
    if any(map(_HANDS_OVER, steps)) and reading.claim is Claim.DONE:
        replies = [step.told for step in steps if step.hands_over]
        forms = [result, parse_record(answer) or answer] if isinstance(answer, str) else [result]
        if any(same(reply, form) for reply in replies for form in forms):
            return ClaimReading(Claim.IMPLIED)  # Only the handover succeeded.
    if not turns or reading.claim in _EXPLICIT:
        return reading
    last = turns[-1]
    # A model call made inside a tool begins before that tool's step ends.
    came_last = not steps or last.began.wall >= steps[-1].ended.wall
    if came_last and isinstance(last.told, Reply) and last.error is None:
        said = read_claim(last.told.text)
        return said if said.claim in _EXPLICIT else reading
    return reading


def raised(moment: Moment, error: BaseException, claims: Claims | None) -> Ending:
    """Return the ending for an exception. Re-raise one that is meant for the test runner."""
    import asyncio

    own = (
        Exception,
        BaseExceptionGroup,
        SystemExit,
        GeneratorExit,
        Stopped,
        asyncio.CancelledError,
    )
    if isinstance(error, KeyboardInterrupt) or not isinstance(error, own):
        raise error
    claim = _call_claims(claims, error) if claims else Claim.NONE
    if claim is Claim.NONE and gives_up(error):
        claim = Claim.FAILED
    return Ending(
        moment,
        claim=claim,
        returned=claim is Claim.DONE,
        raised=_describe(error) + _TAKES_ENV * _took_env_for_text(error),
        traceback=None if claim in _EXPLICIT else _traceback(error),
    )


def _took_env_for_text(error: BaseException) -> bool:
    if isinstance(error, AttributeError) and not hasattr(str, error.name or ""):
        return False
    misused = isinstance(error, AttributeError | TypeError | ValueError)
    return misused and _NAMES_ENV.search(_describe(error)) is not None


def _traceback(error: BaseException) -> str | None:
    return format_stderr(error.stderr) if isinstance(error, ProgramFailed) else format_crash(error)


def _call_claims(claims: Claims, subject: Any) -> Claim:
    with blame(f"the scenario's claims, which was given {excerpt(subject, 200)}"):
        verdict = claims(subject)
    if verdict is None:
        return Claim.NONE
    return Claim.DONE if truth("The scenario's claims", verdict) else Claim.FAILED


def _describe(error: BaseException) -> str:
    text = traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0]
    name = type(error).__name__
    text = text[max(text.find(name), 0) :].strip()
    for entry in foreign_frames(error)[-1:]:
        text += f" ({os.path.basename(entry.tb_frame.f_code.co_filename)}:{entry.tb_lineno})"
    return text
