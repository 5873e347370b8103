"""One run of the fuzzer, from a subject to its report."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos._fuzz.contract_checks import play_afresh
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem
from chaos._fuzz.local_caller import has_reply_type
from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.reproducer import SubjectSource
from chaos._fuzz.result import CallCounts, FuzzFinding, FuzzGap, FuzzReport, describe, short
from chaos._fuzz.search import FuzzSearch
from chaos._fuzz.session import BrokenLink
from chaos._fuzz.target import FuzzTarget
from chaos.core import validation
from chaos.core.redaction import redact
from chaos.engine.run_hooks import current_hooks
from chaos.schemas.normalization import standard
from chaos.schemas.shapes import Shapes
from chaos.scoring.metric import Inconclusive

UNNAMED = (
    "not fuzzed, as a live server's tool without the read-only hint may write. Name it in "
    "writes= (--write) to call it for real, or in reads= (--read) if it changes nothing."
)
_STATE_CHECKS = "read_changes_state, refusal_changes_state, write_changes_nothing and idempotency"


def search(
    subject: FuzzTarget,
    options: FuzzOptions,
    source: SubjectSource,
    *,
    singles: bool = True,
    sequences: bool = True,
) -> FuzzReport:
    bench = _bench(subject, options)
    chosen = list(dict.fromkeys(subject.tools if options.tools is None else options.tools))
    names = [name for name in chosen if subject.may_call(name)]
    with subject.running():
        found = FuzzSearch(bench, "".join(source.target.split()))
        for name in names if singles else ():
            found.tool(name)
        if sequences:
            found.sequences(names)
        idle = found.idle_writes(names) if singles else []
        findings = [_finding(bench, source, each) for each in found.settled()]
        findings += (_finding(bench, source, each, one_case=False) for each in idle)
    gaps = [FuzzGap(name, UNNAMED) for name in chosen if name not in names]
    gaps += found.gaps
    gaps += _gaps(bench, names if singles else [], {each.tool for each in findings})
    report = _report(bench, findings, gaps, names)
    if not report.tools:
        raise Inconclusive(f"No tool was called. {describe(gaps)}")
    return report


def replay(
    subject: FuzzTarget, options: FuzzOptions, source: SubjectSource, given: Any
) -> FuzzReport:
    bench = _bench(subject, options)
    with subject.running():
        calls = _parsed(subject, given)
        problems = play_afresh(bench, calls)
        findings = [_described(bench, source, each, each.calls, each.calls) for each in problems]
    names = list(dict.fromkeys(call.tool for call in calls))
    return _report(bench, findings, [], names)


def _bench(subject: FuzzTarget, options: FuzzOptions) -> FuzzState:
    seed = current_hooks().seed() if options.seed is None else options.seed
    return FuzzState(subject, options, seed, options.seconds)


def _parsed(subject: FuzzTarget, given: Any) -> list[FuzzCall]:
    calls = []
    for each in given if isinstance(given, list | tuple) and given else [given]:
        match each:
            case [str(tool), dict(sent)] | [str(tool), dict(sent), dict()]:
                validation.one_of("A tool in calls", tool, subject.tools)
                if not subject.may_call(tool):
                    raise ValueError(f"{tool} is {UNNAMED}")
                calls.append(FuzzCall(tool, sent, *each[2:]))
            case _:
                raise TypeError(
                    f"calls must be a list of (tool, arguments), and {each!r:.80} is not one."
                )
    return calls


def _report(
    bench: FuzzState, findings: list[FuzzFinding], gaps: list[FuzzGap], names: list[str]
) -> FuzzReport:
    tools = {}
    for name in names:
        valid, near = bench.valid[name], bench.near[name]
        if valid.calls or near.calls:
            tools[name] = CallCounts(
                valid.accepted + near.accepted,
                valid.refused + near.refused,
                valid.broken + near.broken,
            )
    report = FuzzReport(findings, gaps, tools, bench.seed)
    current_hooks().recorder.study(lambda keep: report._for_report())
    return report


def _finding(
    bench: FuzzState, source: SubjectSource, problem: Problem, *, one_case: bool = True
) -> FuzzFinding:
    """With plain values and no needless call, if the problem still shows that way."""
    linked = problem.calls
    calls = problem.literal
    if not one_case:
        return _described(bench, source, problem, calls[-1:], None)

    def shown_by(candidate: Sequence[FuzzCall]) -> Problem | None:
        with suppress(BrokenLink):
            return next(
                (p for p in play_afresh(bench, candidate) if p.cause == problem.cause), None
            )
        return None

    if problem.costly and len(calls) == 1:
        return _described(bench, source, problem, calls, calls)
    if again := shown_by(calls[-1:]) or (len(calls) > 1 and shown_by(calls)) or None:
        for place in reversed(range(len(again.calls) - 1)):
            again = shown_by(again.calls[:place] + again.calls[place + 1 :]) or again
        for place, call in enumerate(again.calls):
            for name in _optional(bench, call):
                fewer = list(again.calls)
                if place < len(fewer) and not problem.costly:
                    fewer[place] = _without(fewer[place], name)
                    again = shown_by(fewer) or again
        for place in range(0 if problem.costly else len(again.calls)):
            for name in again.calls[place].sent if place < len(again.calls) else ():
                tries = (shown_by(each) for each in _plainer(bench, again.calls, place, name))
                again = next(filter(None, tries), again)
        return _described(bench, source, again, again.calls, again.calls)
    if linked != calls and (again := shown_by(linked)):
        return _described(bench, source, again, again.literal, again.calls)
    unsure = f"{problem.message} (not when tried again: it needs chance, or state left behind)"
    return _described(bench, source, replace(problem, message=unsure), calls, None)


def _optional(bench: FuzzState, call: FuzzCall) -> list[str]:
    """Those that a schema plainly lets go."""
    schema = bench.subject.tools[call.tool].schema
    tied = {"anyOf", "oneOf", "allOf", "if", "$ref", "dependentRequired", "minProperties"}
    free = [name for name in call.sent if name not in schema.get("required", ())]
    return free if tied.isdisjoint(schema) else []


def _plainer(
    bench: FuzzState, calls: Sequence[FuzzCall], place: int, name: str
) -> Iterator[list[FuzzCall]]:
    """With a smaller number, as one that was taken from the world was never shrunk."""
    if place >= len(calls) or (call := calls[place]).meant is not None:
        return
    if type(number := call.sent.get(name)) is int:
        shapes = Shapes(standard(bench.subject.tools[call.tool].schema))
        for small in range(min(abs(number), 2)):
            if shapes.accepts([shapes.root], sent := call.sent | {name: small}):
                yield [*calls[:place], FuzzCall(call.tool, sent), *calls[place + 1 :]]


def _without(call: FuzzCall, name: str) -> FuzzCall:
    sent = {key: value for key, value in call.sent.items() if key != name}
    meant = call.meant and {key: value for key, value in call.meant.items() if key != name}
    return FuzzCall(call.tool, sent, meant)


def _described(
    bench: FuzzState,
    source: SubjectSource,
    problem: Problem,
    shown: Sequence[FuzzCall],
    pasted: Sequence[FuzzCall] | None,
) -> FuzzFinding:
    tool, check, _ = problem.cause
    before = tuple((call.tool, call.sent) for call in shown[:-1])
    line = source.line(bench.options, bench.seed, check, pasted)
    return FuzzFinding(tool, check, shown[-1].sent, redact(problem.message), before, redact(line))


def _gaps(bench: FuzzState, names: Sequence[str], faulted: set[str]) -> Iterator[FuzzGap]:
    subject, options = bench.subject, bench.options
    if options.skip:
        yield FuzzGap(None, f"Switched off: {', '.join(options.skip)}.", _expected=True)
    if not subject.shows_state:
        cure = "function_world" if not any(map(subject.server_of, subject.tools)) else "mcp_world"
        why = f"There is no way to see state, so {_STATE_CHECKS} were not checked."
        yield FuzzGap(None, f"{why} Give {cure} a snapshot=.", _expected=subject.is_function)
    if not subject.resets and any(map(subject.writes, names)):
        why = "With no reset= or restore=, each example began with what the others left behind."
        yield FuzzGap(None, why, _expected=True)
    for name in names:
        tool, tally = subject.tools[name], bench.valid[name]
        if tally.broken and not tally.accepted and name not in faulted:
            yield FuzzGap(name, "no valid input succeeded, and some crashed or hung.")
        elif tally.refused and not tally.accepted and not tally.broken:
            last = short(bench.refusals[name])
            yield FuzzGap(name, f"every valid input was refused, so no success was checked: {last}")
        elif tally.accepted and subject.writes(name) and subject.shows_state:
            if name in bench.effective or name in faulted:
                pass
            elif name in bench.unseen:
                yield FuzzGap(name, "no effect of it can be seen. Override the world's snapshot().")
            else:
                yield FuzzGap(
                    name, "it never changed anything, and things may have been already so."
                )
        if not tally.calls:
            continue
        if served := subject.server_of(name):
            typed = any(each.name == served[1] and each.output_schema for each in served[0].tools)
        else:
            typed = has_reply_type(tool)
            parameters = tool.signature.parameters.values()
            if bare := [p.name for p in parameters if p.annotation is inspect.Parameter.empty]:
                why = f"with no annotation on {', '.join(bare)}, any JSON value counts as valid."
                yield FuzzGap(name, why, _expected=True)
        if not typed:
            why = "wrong_reply was not checked, for lack of a usable return type or output schema."
            yield FuzzGap(name, why, _expected=True)
