"""`chaos.fuzz` and `chaos.fuzz_tests`. Hypothesis is imported only when one is called."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from chaos._fuzz.options import EXAMPLES, MAX_REPLY, SECONDS, Invariants, options
from chaos._fuzz.result import FuzzReport, describe
from chaos.core.extras import require_hypothesis

_SEQUENCES = "(sequences)"


def fuzz(
    target: Any,
    *,
    examples: int = EXAMPLES,
    seed: int | None = None,
    tools: Sequence[str] | None = None,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    skip: Sequence[str] = (),
    invariants: Invariants = (),
    seconds: float = SECONDS,
    max_reply: int = MAX_REPLY,
    calls: Sequence[tuple[Any, ...]] | None = None,
) -> FuzzReport:
    """Check tools against their contracts. They are called for real.

    Args:
        target: A function, a World class, either as "module:name", or an MCP server's command
            or URL.
        examples: How many valid inputs to try for each tool, and how many near misses.
        seed: Makes the search repeat.
        tools: Only these.
        reads: Tools that change nothing, though they do not say so.
        writes: The writes of a live server that may be called.
        skip: Checks to switch off.
        invariants: Functions of the world that must give True after every call.
        seconds: A call that takes longer hangs.
        max_reply: A reply of more characters is huge.
        calls: Make just these calls. A finding's `line` has them.
    """
    chosen = options(
        examples=examples,
        seed=seed,
        tools=tools,
        reads=reads,
        writes=writes,
        skip=skip,
        invariants=invariants,
        seconds=seconds,
        max_reply=max_reply,
    )
    require_hypothesis()
    from chaos._fuzz import run
    from chaos._fuzz.reproducer import SubjectSource
    from chaos._fuzz.target import FuzzTarget

    source = SubjectSource.of(target, invariants, sys._getframe(1))
    subject = FuzzTarget(target, chosen)
    if calls is None:
        report = run.search(subject, chosen, source)
    else:
        report = run.replay(subject, chosen, source, calls)
    if "PYTEST_CURRENT_TEST" in os.environ:
        print(report)  # pytest cuts an assert's values short, but shows a failed test's output.
    _warn(report)
    return report


def fuzz_tests(target: Any, **given: Any) -> Callable[..., None]:
    """A pytest test with one item for each tool: `test_tools = chaos.fuzz_tests(Billing)`.

    It takes the options of `fuzz`. Where there are writes, one more item tries sequences of calls.
    """
    chosen = options(**given)
    require_hypothesis()
    import pytest

    from chaos._fuzz import run
    from chaos._fuzz.reproducer import SubjectSource
    from chaos._fuzz.target import FuzzTarget

    source = SubjectSource.of(target, given.get("invariants", ()), sys._getframe(1))
    subject = FuzzTarget(target, chosen)
    subject.close()
    names = list(subject.tools if chosen.tools is None else chosen.tools)
    allowed = [name for name in names if subject.may_call(name)]
    if allowed and (chosen.invariants or any(map(subject.writes, allowed))):
        names.append(_SEQUENCES)

    @pytest.mark.chaos
    @pytest.mark.parametrize("tool", names)
    def test(tool: str) -> None:
        if tool == _SEQUENCES:
            report = run.search(subject, chosen, source, singles=False)
        elif allowed and tool not in allowed:
            pytest.skip(f"{tool} is {run.UNNAMED}")
        else:
            report = run.search(subject, replace(chosen, tools=(tool,)), source, sequences=False)
        if report.findings:
            pytest.fail(str(report), pytrace=False)
        if not any(each.accepted for each in report.tools.values()):
            pytest.skip(f"No call succeeded. {describe(report.gaps)}")
        _warn(report)

    return test


def _warn(report: FuzzReport) -> None:
    if gaps := [gap for gap in report.gaps if not gap._expected]:
        warnings.warn(describe(gaps), stacklevel=3)
