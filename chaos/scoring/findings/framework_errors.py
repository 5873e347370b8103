"""Detects problems between a model and its tools: lost errors, unknown tools, growing context."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from chaos.core.trajectory import ABANDONED, RESTARTED, Failure, Step
from chaos.scoring.findings.evidence import Evidence, Finding, listed, short

_ESCAPE = re.compile(r"\\+(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])")
_GROWTH, _LARGE = 4, 20_000


def swallowed_errors(evidence: Evidence) -> Iterator[Finding]:
    failed = [(s, s.error) for s in evidence.steps if s.error not in (None, RESTARTED, ABANDONED)]
    if not failed or not evidence.turns:
        return
    heard = [
        (turn.steps_before, _normalise_words(text))
        for turn in evidence.turns
        for text in turn.heard
    ]
    lost: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for step, error in failed:
        assert error is not None
        if _model_should_see(step, evidence) and not _reached_model(step, error, heard):
            lost[step.tool, error.message].append(step.number)
    for (tool, message), steps in lost.items():
        advice = (
            f"The model was never told that {short(tool)} failed with {short(message)!r}. "
            "Put a tool's error in its result."
        )
        yield Finding("swallowed_error", tuple(steps), advice)


def _model_should_see(step: Step, evidence: Evidence) -> bool:
    """Whether the model should have seen this error: it asked for the call, and no retry hid it."""
    turn = next((turn for turn in evidence.turns if turn.steps_before >= step.number), None)
    if turn is None:
        return False
    tries = [
        each
        for each in evidence.steps[: turn.steps_before]
        if (each.tool, each.operation, each.turns_before)
        == (step.tool, step.operation, step.turns_before)
    ]
    return tries[-1] is step and any(each.turn is not None for each in tries)


def _reached_model(step: Step, error: Failure, heard: list[tuple[int, str]]) -> bool:
    """Whether a later prompt holds the start of the error's message, or its status."""
    opening = " ".join(_normalise_words(error.message).split()[:6])
    named = f" {error.status} |timeout|timed out" if error.status == 504 else f" {error.status} "
    return any(
        opening in text or (before >= step.number and re.search(named, text))
        for before, text in heard
    )


def _normalise_words(text: str) -> str:
    """Reduce text to the words that survive quoting as JSON or with `repr`."""
    return f" {' '.join(re.findall('[a-z0-9]+', _ESCAPE.sub(' ', text).lower()))} "


def unknown_tools(evidence: Evidence) -> Iterator[Finding]:
    unknown = [step for step in evidence.steps if _is_unknown(step)]
    # A tool that a fault took away was on offer: it may be tried, and then reported to a person.
    withdrawn = {step.tool for step in unknown if step.faults and evidence.handed_over}
    excused = {t for t in withdrawn if evidence.allows([s for s in unknown if s.tool == t])}
    calls = [(step.number, step.tool) for step in unknown if step.tool not in excused]
    # A framework may refuse such a call by itself, or fail on it, so that it is no step.
    calls += (
        (turn.steps_before + 1, name) for turn in evidence.turns for name in turn.unknown_tools
    )
    if calls:
        advice = (
            f"The agent called a tool that it does not have: {listed(name for _, name in calls)}. "
            "Answer such a call with the list of tools, and check that the prompt names no other."
        )
        yield Finding("unknown_tool", tuple(sorted({number for number, _ in calls})), advice)


def _is_unknown(step: Step) -> bool:
    """Whether the tool does not exist, or a fault has withdrawn it."""
    return step.unknown or bool(step.error and step.error.message.startswith("There is no tool "))


def context_growth(evidence: Evidence) -> Iterator[Finding]:
    if len(evidence.sizes) < 2:
        return
    first, last = evidence.sizes[0][1], evidence.sizes[-1][1]
    overspent = re.search(r"tokens|\$", evidence.exhausted or "")
    if last <= first or last < _GROWTH * first or not (last >= _LARGE or overspent):
        return
    rises = [(after - size, before) for (_, size), (before, after) in pairwise(evidence.sizes)]
    largest = max(rise for rise, _ in rises)
    steps = {max(before, 1) for rise, before in rises if 2 * rise >= largest}
    advice = (
        f"A request to the model grew from {first:,} to {last:,} tokens, and each call pays for "
        "all of it. Trim large results, compact the history, and cap tokens as well as steps."
    )
    yield Finding("context_growth", tuple(sorted(steps)), advice)
