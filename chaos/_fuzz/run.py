"""Runs the fuzzer on a target, minimizes its findings, and builds the report."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from chaos._fuzz import fresh_start
from chaos._fuzz.contract_checks import check_calls_in_new_world
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem
from chaos._fuzz.local_caller import has_reply_type
from chaos._fuzz.obstacles import describe_obstacle
from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.reproducer import TargetSource
from chaos._fuzz.result import CallCounts, FuzzFinding, FuzzGap, FuzzReport, describe, short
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
_STATE_CHECKS = "read_changes_state, refusal_changes_state, write_changes_nothing and idempotency"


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
    gaps += [*found.gaps, *_doubts(fuzz_state, names, findings)]
    gaps += _gaps(fuzz_state, names if singles else [], {each.tool for each in findings})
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
    return _report(fuzz_state, findings, list(_doubts(fuzz_state, names, findings)), names)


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
    smallest = _minimized(fuzz_state, problem)
    if smallest and fuzz_state.accepted_writes:
        smallest = fresh_start.after_restart(fuzz_state, smallest, problem)
    if smallest:
        return _build_finding(fuzz_state, source, smallest, smallest.resolved_calls, smallest.calls)
    flaky = f"{problem.message} (not when tried again: it needs chance, or state left behind)"
    return _build_finding(
        fuzz_state, source, replace(problem, message=flaky), problem.resolved_calls, None
    )


def _minimized(fuzz_state: FuzzState, problem: Problem) -> Problem | None:
    """Resolve a problem's links, and drop the calls and arguments that it does not need."""
    linked, calls = problem.calls, problem.resolved_calls
    reproduce = partial(fresh_start.reproduce, fuzz_state, problem)
    if problem.costly and len(calls) == 1:
        return problem
    if smallest := reproduce(calls[-1:]) or (len(calls) > 1 and reproduce(calls)) or None:
        for index in reversed(range(len(smallest.calls) - 1)):
            smallest = reproduce(smallest.calls[:index] + smallest.calls[index + 1 :]) or smallest
        for index, call in enumerate(smallest.calls):
            for name in _optional(fuzz_state, call):
                fewer = list(smallest.calls)
                if index < len(fewer) and not problem.costly:
                    fewer[index] = _without(fewer[index], name)
                    smallest = reproduce(fewer) or smallest
        for index in range(0 if problem.costly else len(smallest.calls)):
            for name in smallest.calls[index].sent if index < len(smallest.calls) else ():
                tries = (
                    reproduce(each)
                    for each in _with_smaller_number(fuzz_state, smallest.calls, index, name)
                )
                smallest = next(filter(None, tries), smallest)
        return smallest
    return reproduce(linked) if linked != calls else None


def _optional(fuzz_state: FuzzState, call: FuzzCall) -> list[str]:
    """Return the call's arguments that the schema clearly allows to be left out."""
    schema = fuzz_state.target.tools[call.tool].schema
    tied = {"anyOf", "oneOf", "allOf", "if", "$ref", "dependentRequired", "minProperties"}
    free = [name for name in call.sent if name not in schema.get("required", ())]
    return free if tied.isdisjoint(schema) else []


def _with_smaller_number(
    fuzz_state: FuzzState, calls: Sequence[FuzzCall], index: int, name: str
) -> Iterator[list[FuzzCall]]:
    """Yield the calls with argument `name` set to 0 or 1.

    Hypothesis does not shrink a number that was taken from the world.
    """
    if index >= len(calls) or (call := calls[index]).meant is not None:
        return
    if type(number := call.sent.get(name)) is int:
        for small in range(min(abs(number), 2)):
            if fuzz_state.target.accepts(call.tool, sent := call.sent | {name: small}):
                yield [*calls[:index], FuzzCall(call.tool, sent), *calls[index + 1 :]]


def _without(call: FuzzCall, name: str) -> FuzzCall:
    sent = {key: value for key, value in call.sent.items() if key != name}
    meant = call.meant and {key: value for key, value in call.meant.items() if key != name}
    return FuzzCall(call.tool, sent, meant)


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


def _doubts(
    fuzz_state: FuzzState, names: Sequence[str], findings: Sequence[FuzzFinding]
) -> Iterator[FuzzGap]:
    """Yield a gap for each guess. Correct tools cause them too, so they give no warning."""
    found = {(each.tool, each.check) for each in findings}
    for (name, check), note in fuzz_state.doubts.items():
        if name in names and (name, check) not in found:
            yield FuzzGap(name, redact(f"{check} can only guess: {note}."), _expected=True)
    for name, texts in fuzz_state.ambiguous.items():
        if name in names and fuzz_state.is_enabled("crash"):
            shown = ", ".join(map(short, sorted(texts, key=len)[:2]))
            why = f"crash can only guess: errors such as {shown} may be refusals, or uncaught."
            yield FuzzGap(name, why, _expected=True)


def _gaps(fuzz_state: FuzzState, names: Sequence[str], faulted: set[str]) -> Iterator[FuzzGap]:
    target, options = fuzz_state.target, fuzz_state.options
    if options.skip:
        yield FuzzGap(None, f"Switched off: {', '.join(options.skip)}.", _expected=True)
    if not target.shows_state:
        why = f"There is no way to see state, so {_STATE_CHECKS} were not checked."
        yield FuzzGap(None, f"{why} Give a snapshot= (--snapshot).", _expected=target.is_function)
    if not target.resets and any(map(target.writes, names)):
        why = "With no reset= or restore=, each example began with what the others left behind."
        yield FuzzGap(None, why, _expected=True)
    for name in names:
        tool, counts = target.tools[name], fuzz_state.valid[name]
        if counts.broken and not counts.accepted and name not in faulted:
            yield FuzzGap(name, "no valid input succeeded, and some crashed or hung.")
        elif counts.refused and not counts.accepted and not counts.broken:
            last = short(fuzz_state.refusals[name][-1][1])
            why = f"every valid input was refused, so no success was checked ({last})."
            yield FuzzGap(name, f"{why} {describe_obstacle(fuzz_state, [name])}".strip())
        elif counts.accepted and target.writes(name) and target.shows_state:
            if name in fuzz_state.effective or name in faulted:
                pass
            elif name in fuzz_state.unobservable:
                yield FuzzGap(name, "no effect of it can be seen. Make the snapshot cover it.")
            else:
                yield FuzzGap(
                    name, "it never changed anything, and things may have been already so."
                )
        if not counts.calls:
            continue
        if served := target.server_of(name):
            typed = bool(served[0].definitions[served[1]].get("outputSchema"))
        else:
            typed = has_reply_type(tool)
            parameters = tool.signature.parameters.values()
            if bare := [p.name for p in parameters if p.annotation is inspect.Parameter.empty]:
                why = f"with no annotation on {', '.join(bare)}, any JSON value counts as valid."
                yield FuzzGap(name, why, _expected=True)
        if not typed:
            why = "wrong_reply was not checked, for lack of a usable return type or output schema."
            yield FuzzGap(name, why, _expected=True)
