"""One run of the fuzzer, from a subject to its report."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos.core import checks
from chaos.core.redaction import redact
from chaos.engine.host import current_host
from chaos.lab.fuzz.bench import Bench, Call, Problem
from chaos.lab.fuzz.contract import play_afresh
from chaos.lab.fuzz.local import has_reply_type
from chaos.lab.fuzz.options import Options
from chaos.lab.fuzz.pasting import Source
from chaos.lab.fuzz.report import Breach, Fuzzing, Gap, Tally, describe, short
from chaos.lab.fuzz.search import Search
from chaos.lab.fuzz.session import BrokenLink
from chaos.lab.fuzz.subject import Subject
from chaos.lab.schemas.dialect import standard
from chaos.lab.schemas.shapes import Shapes
from chaos.scoring.metric import Inconclusive

UNNAMED = (
    "not fuzzed, as a live server's tool without the read-only hint may write. Name it in "
    "writes= (--write) to call it for real, or in reads= (--read) if it changes nothing."
)
_STATE_CHECKS = "read_changes_state, refusal_changes_state, write_changes_nothing and idempotency"


def search(
    subject: Subject,
    options: Options,
    source: Source,
    *,
    singles: bool = True,
    sequences: bool = True,
) -> Fuzzing:
    bench = _bench(subject, options)
    chosen = list(dict.fromkeys(subject.tools if options.tools is None else options.tools))
    names = [name for name in chosen if subject.may_call(name)]
    with subject.running():
        found = Search(bench, "".join(source.target.split()))
        for name in names if singles else ():
            found.tool(name)
        if sequences:
            found.sequences(names)
        idle = found.idle_writes(names) if singles else []
        findings = [_finding(bench, source, each) for each in found.settled()]
        findings += (_finding(bench, source, each, one_case=False) for each in idle)
    gaps = [Gap(name, UNNAMED) for name in chosen if name not in names]
    gaps += found.gaps
    gaps += _gaps(bench, names if singles else [], {each.tool for each in findings})
    report = _report(bench, findings, gaps, names)
    if not report.tools:
        raise Inconclusive(f"No tool was called. {describe(gaps)}")
    return report


def replay(subject: Subject, options: Options, source: Source, given: Any) -> Fuzzing:
    bench = _bench(subject, options)
    with subject.running():
        calls = _parsed(subject, given)
        problems = play_afresh(bench, calls)
        findings = [_described(bench, source, each, each.calls, each.calls) for each in problems]
    names = list(dict.fromkeys(call.tool for call in calls))
    return _report(bench, findings, [], names)


def _bench(subject: Subject, options: Options) -> Bench:
    seed = current_host().seed() if options.seed is None else options.seed
    return Bench(subject, options, seed, options.seconds)


def _parsed(subject: Subject, given: Any) -> list[Call]:
    calls = []
    for each in given if isinstance(given, list | tuple) and given else [given]:
        match each:
            case [str(tool), dict(sent)] | [str(tool), dict(sent), dict()]:
                checks.one_of("A tool in calls", tool, subject.tools)
                if not subject.may_call(tool):
                    raise ValueError(f"{tool} is {UNNAMED}")
                calls.append(Call(tool, sent, *each[2:]))
            case _:
                raise TypeError(
                    f"calls must be a list of (tool, arguments), and {each!r:.80} is not one."
                )
    return calls


def _report(bench: Bench, findings: list[Breach], gaps: list[Gap], names: list[str]) -> Fuzzing:
    tools = {}
    for name in names:
        valid, near = bench.valid[name], bench.near[name]
        if valid.calls or near.calls:
            tools[name] = Tally(
                valid.accepted + near.accepted,
                valid.refused + near.refused,
                valid.broken + near.broken,
            )
    report = Fuzzing(findings, gaps, tools, bench.seed)
    current_host().recorder.study(lambda keep: report._for_report())
    return report


def _finding(bench: Bench, source: Source, problem: Problem, *, one_case: bool = True) -> Breach:
    """With plain values and no needless call, if the problem still shows that way."""
    linked = problem.calls
    calls = problem.literal
    if not one_case:
        return _described(bench, source, problem, calls[-1:], None)

    def shown_by(candidate: Sequence[Call]) -> Problem | None:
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


def _optional(bench: Bench, call: Call) -> list[str]:
    """Those that a schema plainly lets go."""
    schema = bench.subject.tools[call.tool].schema
    tied = {"anyOf", "oneOf", "allOf", "if", "$ref", "dependentRequired", "minProperties"}
    free = [name for name in call.sent if name not in schema.get("required", ())]
    return free if tied.isdisjoint(schema) else []


def _plainer(bench: Bench, calls: Sequence[Call], place: int, name: str) -> Iterator[list[Call]]:
    """With a smaller number, as one that was taken from the world was never shrunk."""
    if place >= len(calls) or (call := calls[place]).meant is not None:
        return
    if type(number := call.sent.get(name)) is int:
        shapes = Shapes(standard(bench.subject.tools[call.tool].schema))
        for small in range(min(abs(number), 2)):
            if shapes.accepts([shapes.root], sent := call.sent | {name: small}):
                yield [*calls[:place], Call(call.tool, sent), *calls[place + 1 :]]


def _without(call: Call, name: str) -> Call:
    sent = {key: value for key, value in call.sent.items() if key != name}
    meant = call.meant and {key: value for key, value in call.meant.items() if key != name}
    return Call(call.tool, sent, meant)


def _described(
    bench: Bench,
    source: Source,
    problem: Problem,
    shown: Sequence[Call],
    pasted: Sequence[Call] | None,
) -> Breach:
    tool, check, _ = problem.cause
    before = tuple((call.tool, call.sent) for call in shown[:-1])
    line = source.line(bench.options, bench.seed, check, pasted)
    return Breach(tool, check, shown[-1].sent, redact(problem.message), before, redact(line))


def _gaps(bench: Bench, names: Sequence[str], faulted: set[str]) -> Iterator[Gap]:
    subject, options = bench.subject, bench.options
    if options.skip:
        yield Gap(None, f"Switched off: {', '.join(options.skip)}.", _expected=True)
    if not subject.shows_state:
        cure = "function_world" if not any(map(subject.server_of, subject.tools)) else "mcp_world"
        why = f"There is no way to see state, so {_STATE_CHECKS} were not checked."
        yield Gap(None, f"{why} Give {cure} a snapshot=.", _expected=subject.is_function)
    if not subject.resets and any(map(subject.writes, names)):
        why = "With no reset= or restore=, each example began with what the others left behind."
        yield Gap(None, why, _expected=True)
    for name in names:
        tool, tally = subject.tools[name], bench.valid[name]
        if tally.broken and not tally.accepted and name not in faulted:
            yield Gap(name, "no valid input succeeded, and some crashed or hung.")
        elif tally.refused and not tally.accepted and not tally.broken:
            last = short(bench.refusals[name])
            yield Gap(name, f"every valid input was refused, so no success was checked: {last}")
        elif tally.accepted and subject.writes(name) and subject.shows_state:
            if name in bench.effective or name in faulted:
                pass
            elif name in bench.unseen:
                yield Gap(name, "no effect of it can be seen. Override the world's snapshot().")
            else:
                yield Gap(name, "it never changed anything, and things may have been already so.")
        if not tally.calls:
            continue
        if served := subject.server_of(name):
            typed = any(each.name == served[1] and each.output_schema for each in served[0].tools)
        else:
            typed = has_reply_type(tool)
            parameters = tool.signature.parameters.values()
            if bare := [p.name for p in parameters if p.annotation is inspect.Parameter.empty]:
                why = f"with no annotation on {', '.join(bare)}, any JSON value counts as valid."
                yield Gap(name, why, _expected=True)
        if not typed:
            why = "wrong_reply was not checked, for lack of a usable return type or output schema."
            yield Gap(name, why, _expected=True)
