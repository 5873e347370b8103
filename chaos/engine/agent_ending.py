"""How the agent's call ended, as a fact for the record."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from chaos.core.answers import (
    ClaimReading,
    final_answer,
    gives_up,
    parse_record,
    read_claim,
    read_wrapper,
)
from chaos.core.calls import PendingStep
from chaos.core.conversation import Reply
from chaos.core.errors import Stopped, blame
from chaos.core.freezing import quick
from chaos.core.redaction import excerpt
from chaos.core.trajectory import Claim, Ending, Moment, Turn
from chaos.core.validation import truth
from chaos.core.values import same

Claims = Callable[[Any], bool | None]

_make_ending = quick(Ending)
_EXPLICIT = (Claim.DONE, Claim.FAILED)
_PACKAGE = Path(__file__).parents[1]


def returned(
    moment: Moment,
    result: Any,
    claims: Claims | None,
    steps: Sequence[PendingStep],
    turns: Sequence[Turn],
) -> tuple[Ending, bool]:
    """The ending, and whether its claim is a failure that stands only if the goal does not hold."""
    answer = final_answer(result)
    try:
        reading = (
            ClaimReading(_ask(claims, answer)) if claims else _read(result, answer, steps, turns)
        )
    except (AttributeError, TypeError, LookupError):
        if claims is None or answer is result:
            raise
        reading = ClaimReading(
            _ask(claims, result)
        )  # It was written for the framework's result object.
    ending = _make_ending(moment, answer, reading.claim, True, None, None, None, None)
    return ending, reading.tentative


def _read(
    result: Any, answer: Any, steps: Sequence[PendingStep], turns: Sequence[Turn]
) -> ClaimReading:
    reading = read_claim(answer)
    if reading.claim not in _EXPLICIT and answer is not result:
        reading = read_wrapper(result) or reading
    if reading.claim is Claim.DONE and (replies := [s.told for s in steps if s.hands_over]):
        forms = [result, parse_record(answer) or answer] if isinstance(answer, str) else [result]
        if any(same(reply, form) for reply in replies for form in forms):
            return ClaimReading(Claim.IMPLIED)  # The success is that of calling a person.
    if reading.claim in _EXPLICIT or not turns:
        return reading
    last = turns[-1]
    # A model that a tool asked was called before that tool's step ended.
    came_last = not steps or last.began.wall >= steps[-1].ended.wall
    if came_last and isinstance(last.told, Reply) and last.error is None:
        said = read_claim(last.told.text)
        return said if said.claim in _EXPLICIT else reading
    return reading


def raised(moment: Moment, error: BaseException, claims: Claims | None) -> Ending:
    """An exception is the agent's own, unless it is meant for the test runner."""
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
    claim = _ask(claims, error) if claims else Claim.NONE
    if claim is Claim.NONE and gives_up(error):
        claim = Claim.FAILED
    return Ending(moment, claim=claim, returned=claim is Claim.DONE, raised=_describe(error))


def _ask(claims: Claims, subject: Any) -> Claim:
    with blame(f"the scenario's claims, which was given {excerpt(subject, 200)}"):
        verdict = claims(subject)
    if verdict is None:
        return Claim.NONE
    return Claim.DONE if truth("The scenario's claims", verdict) else Claim.FAILED


def _describe(error: BaseException) -> str:
    text = traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0]
    name = type(error).__name__
    text = text[max(text.find(name), 0) :].strip()
    frames = [
        f" ({Path(frame.f_code.co_filename).name}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not Path(frame.f_code.co_filename).is_relative_to(_PACKAGE)
    ]
    return text + "".join(frames[-1:])
