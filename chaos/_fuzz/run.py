"""Runs the fuzzer on a target, and builds the report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chaos._fuzz.contract_checks import check_calls_in_new_world
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem
from chaos._fuzz.gaps import guesses, unchecked
from chaos._fuzz.minimization import minimize
from chaos._fuzz.obstacles import describe_obstacle
from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.reproducer import TargetSource
from chaos._fuzz.result import CallCounts, FuzzFinding, FuzzGap, FuzzReport, describe
from chaos._fuzz.search import FuzzSearch
from chaos._fuzz.target import FuzzTarget
from chaos.core import validation
from chaos.core.redaction import redact
from chaos.engine.run_hooks import current_hooks
from chaos.scoring.metric import Inconclusive

WRITE_NOT_ALLOWED = (
    "not fuzzed, as a live server's tool without the read-only hint may write. Name it in "
    "writes= (--write) to call it for real, or in reads= (--read) if it changes nothing."
)


class InconclusiveSearch(Inconclusive):
    """No valid call was accepted, so the checks never reached the tools' code."""


def search(
    target: FuzzTarget,
    options: FuzzOptions,
    source: TargetSource,
    *,
    singles: bool = True,
    sequences: bool = True,
) -> FuzzReport:
    fuzz_state = _new_state(target, options)
    chosen = list(dict.fromkeys(target.tools if options.tools is None else options.tools))
    names = [name for name in chosen if target.may_call(name)]
    with target.running():
        found = FuzzSearch(fuzz_state, "".join(source.target.split()))
        for name in names if singles else ():
            found.single_calls(name)
        if sequences:
            found.sequences(names)
        no_ops = found.no_op_writes(names) if singles else []
        findings = [_finding(fuzz_state, source, each) for each in found.confirmed_problems()]
        findings += (_finding(fuzz_state, source, each, one_case=False) for each in no_ops)
    gaps = [FuzzGap(name, WRITE_NOT_ALLOWED) for name in chosen if name not in names]
    gaps += [*found.gaps, *guesses(fuzz_state, names, findings)]
    gaps += unchecked(fuzz_state, names if singles else [], {each.tool for each in findings})
    report = _report(fuzz_state, findings, gaps, names)
    if not report.tools:
        raise Inconclusive(f"No tool was called. {describe(gaps)}")
    if not findings and not any(fuzz_state.valid[name].accepted for name in names):
        why = f"No valid call was accepted. {describe_obstacle(fuzz_state, names)}"
        raise InconclusiveSearch(f"{why.strip()}\n\n{report}")
    return report


def accepts_any(target: FuzzTarget, options: FuzzOptions, names: Sequence[str]) -> bool:
    """Return whether a valid call of any of the tools is accepted."""
    fuzz_state = _new_state(target, replace(options, skip=(*options.skip, "near_miss")))
    with target.running():
        found = FuzzSearch(fuzz_state, "accepts")
        for name in names:
            found.single_calls(name)
            if fuzz_state.valid[name].accepted:
                return True
    return False


def replay(
    target: FuzzTarget, options: FuzzOptions, source: TargetSource, given: Any
) -> FuzzReport:
    fuzz_state = _new_state(target, options)
    with target.running():
        calls = _parse_calls(target, given)
        problems = check_calls_in_new_world(fuzz_state, calls)
        findings = [
            _build_finding(fuzz_state, source, each, each.calls, each.calls) for each in problems
        ]
    names = list(dict.fromkeys(call.tool for call in calls))
    return _report(fuzz_state, findings, list(guesses(fuzz_state, names, findings)), names)


def _new_state(target: FuzzTarget, options: FuzzOptions) -> FuzzState:
    seed = current_hooks().seed() if options.seed is None else options.seed
    return FuzzState(target, options, seed, options.seconds)


def _parse_calls(target: FuzzTarget, given: Any) -> list[FuzzCall]:
    calls = []
    for each in given if isinstance(given, list | tuple) and given else [given]:
        match each:
            case [str(tool), dict(sent)] | [str(tool), dict(sent), dict()]:
                validation.one_of("A tool in calls", tool, target.tools)
                if not target.may_call(tool):
                    raise ValueError(f"{tool} is {WRITE_NOT_ALLOWED}")
                calls.append(FuzzCall(tool, sent, *each[2:]))
            case _:
                raise TypeError(
                    f"calls must be a list of (tool, arguments), and {each!r:.80} is not one."
                )
    return calls


def _report(
    fuzz_state: FuzzState, findings: list[FuzzFinding], gaps: list[FuzzGap], names: list[str]
) -> FuzzReport:
    tools = {}
    for name in names:
        valid, near = fuzz_state.valid[name], fuzz_state.near[name]
        if valid.calls or near.calls:
            tools[name] = CallCounts(
                valid.accepted + near.accepted,
                valid.refused + near.refused,
                valid.broken + near.broken,
            )
    report = FuzzReport(findings, gaps, tools, fuzz_state.seed)
    current_hooks().recorder.study(lambda keep: report._for_report())
    return report


def _finding(
    fuzz_state: FuzzState, source: TargetSource, problem: Problem, *, one_case: bool = True
) -> FuzzFinding:
    if not one_case:
        return _build_finding(fuzz_state, source, problem, problem.resolved_calls[-1:], None)
    if smallest := minimize(fuzz_state, problem):
        return _build_finding(fuzz_state, source, smallest, smallest.resolved_calls, smallest.calls)
    flaky = f"{problem.message} (not when tried again: it needs chance, or state left behind)"
    return _build_finding(
        fuzz_state, source, replace(problem, message=flaky), problem.resolved_calls, None
    )


def _build_finding(
    fuzz_state: FuzzState,
    source: TargetSource,
    problem: Problem,
    shown: Sequence[FuzzCall],
    replayed: Sequence[FuzzCall] | None,
) -> FuzzFinding:
    tool, check, _ = problem.cause
    before = tuple((call.tool, call.sent) for call in shown[:-1])
    options, target = fuzz_state.options, fuzz_state.target
    text = repr([(call.sent, call.meant) for call in replayed or ()])
    if redact(text) != text:  # A redacted argument would not replay, so repeat the search.
        replayed = None
    if check == "write_changes_nothing" and target.resets:  # Other tools' findings must not count.
        options = replace(options, tools=(tool,))
    line = source.line(options, fuzz_state.seed, check, replayed, target.values)
    return FuzzFinding(tool, check, shown[-1].sent, redact(problem.message), before, line)
