"""Finds the answer of the programs that print a whole transcript, and exit with 0 regardless."""

import re
from collections.abc import Sequence

from chaos.engine.preset import ProgramExit

_AIDER_STOPS = re.compile(r"^Only \d+ reflections allowed, stopping\.(?=\s*\Z)", re.MULTILINE)
_MINI_EXIT = re.compile(r".*\nExit:\n(.*?)(?:^Saved trajectory to.*)?\Z", re.DOTALL | re.MULTILINE)
_MINI_FAILURES = ("LimitsExceeded", "TimeExceeded", "RepeatedFormatError")
_COMPARED_CHARS = 200


def aider_ending(ended: ProgramExit, replies: Sequence[str | None]) -> ProgramExit:
    if not replies or replies[-1] is None:
        return ProgramExit(1, "", f"Its model did not answer.\n{ended.output[-1500:]}")
    # Summaries and commit messages are asked for too, and are not printed as they were given.
    printed = _without_spaces(ended.output)
    shown = [
        text for text in replies if text and _without_spaces(text)[-_COMPARED_CHARS:] in printed
    ]
    words = shown[-1] if shown else replies[-1]
    if stop := _AIDER_STOPS.search(ended.output):
        # The model wrote its last words before the errors at which aider gave up.
        words += f"\n{stop[0]}\nSTATUS: failed"
    return ended._replace(output=words)


def mini_ending(ended: ProgramExit, replies: Sequence[str | None]) -> ProgramExit:
    found = _MINI_EXIT.match(ended.output)
    submission = found[1].strip() if found else ""
    if submission in _MINI_FAILURES:
        return ProgramExit(1, "", f"It stopped with {submission}.")
    words = replies[-1] if replies else None
    return ended._replace(output="\n".join(filter(None, [words, submission])))


def _without_spaces(text: str) -> str:
    return "".join(text.split())
