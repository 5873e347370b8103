"""`chaos.fuzz` and `chaos.fuzz_tests`. Hypothesis is imported only when one is called."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from chaos._fuzz.options import EXAMPLES, MAX_REPLY, SECONDS, Hook, Invariants, make_options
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
    values: Mapping[str, Sequence[Any]] | None = None,
    reset: Hook | None = None,
    snapshot: Hook | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    calls: Sequence[tuple[Any, ...]] | None = None,
) -> FuzzReport:
    """Check tools against their contracts. They are called for real.

    Args:
        target: A function, a World class, either as "module:name", or an MCP server's command
            or URL.
        examples: How many valid inputs to try for each tool, and how many near misses.
        seed: Makes the search reproducible.
        tools: The names of the tools to fuzz. By default, all of them.
        reads: Tools that change nothing, though they do not say so.
        writes: The writes of a live server that may be called.
        skip: Checks to switch off.
        invariants: Functions of the world that must give True after every call.
        seconds: The time after which a call counts as a hang.
        max_reply: The length, in characters, above which a reply counts as huge.
        values: Values that work, by "argument" or "tool.argument". Most calls take one of them.
        reset: For a function or a server, puts its state back before each example.
        snapshot: For a function or a server, gives its state. Either may be "module:name".
        env: Variables for a server that is started from its command.
        headers: HTTP headers for a server at a URL.
        calls: Make only these calls, with no search. A finding's `line` uses this.
    """
    options = make_options(
        examples=examples,
        seed=seed,
        tools=tools,
        reads=reads,
        writes=writes,
        skip=skip,
        invariants=invariants,
        seconds=seconds,
        max_reply=max_reply,
        values=values,
        reset=reset,
        snapshot=snapshot,
        env=env,
        headers=headers,
    )
    require_hypothesis()
    from chaos._fuzz import run
    from chaos._fuzz.reproducer import TargetSource
    from chaos._fuzz.target import FuzzTarget

    source = TargetSource.of(
        target, {"invariants": invariants, "reset": reset, "snapshot": snapshot}, sys._getframe(1)
    )
    fuzz_target = FuzzTarget(target, options)
    if calls is None:
        report = run.search(fuzz_target, options, source)
    else:
        report = run.replay(fuzz_target, options, source, calls)
    if "PYTEST_CURRENT_TEST" in os.environ:
        print(report)  # pytest cuts an assert's values short, but shows a failed test's output.
    _warn(report)
    return report


def fuzz_tests(target: Any, **given: Any) -> Callable[..., None]:
    """Return a pytest test with one item per tool: `test_tools = chaos.fuzz_tests(Billing)`.

    It takes the options of `fuzz`. Where there are writes, one more item tries sequences of calls.
    """
    options = make_options(**given)
    require_hypothesis()
    import pytest

    from chaos._fuzz import run
    from chaos._fuzz.reproducer import TargetSource
    from chaos._fuzz.target import FuzzTarget

    source = TargetSource.of(target, given, sys._getframe(1))
    fuzz_target = FuzzTarget(target, options)
    fuzz_target.close()
    names = list(fuzz_target.tools if options.tools is None else options.tools)
    allowed = [name for name in names if fuzz_target.may_call(name)]
    if allowed and (options.invariants or any(map(fuzz_target.writes, allowed))):
        names.append(_SEQUENCES)

    @cache
    def any_accepted() -> bool:
        return run.accepts_any(fuzz_target, options, allowed)

    @pytest.mark.chaos
    @pytest.mark.parametrize("tool", names)
    def test(tool: str) -> None:
        if allowed and tool not in (*allowed, _SEQUENCES):
            pytest.skip(f"{tool} is {run.WRITE_NOT_ALLOWED}")
        single = tool != _SEQUENCES
        chosen = replace(options, tools=(tool,)) if single else options
        try:
            report = run.search(fuzz_target, chosen, source, singles=single, sequences=not single)
        except run.InconclusiveSearch as inconclusive:
            if any_accepted():
                pytest.skip(str(inconclusive))
            raise
        if report.findings:
            pytest.fail(str(report), pytrace=False)
        _warn(report)

    return test


def _warn(report: FuzzReport) -> None:
    if gaps := [gap for gap in report.gaps if not gap._expected]:
        warnings.warn(describe(gaps), stacklevel=3)
