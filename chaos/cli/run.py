"""Score agents on the bundled suite of scenarios, or on AgentDojo."""

import argparse
import os
import secrets
import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.cli.options import (
    add_recording_options,
    add_run_options,
    at_least,
    check_debrief,
    load_agent,
    reporting,
)
from chaos.core.command_line import split_words
from chaos.engine.command import command
from chaos.engine.import_by_name import load_model
from chaos.engine.live_progress import showing_progress
from chaos.engine.preset import check_preset
from chaos.report.progress_display import TestsAhead
from chaos.report.spend_records import SpendTotals

if TYPE_CHECKING:
    from chaos.scoring.suite_score import SuiteScore
    from chaos.suite_runner import Suite, SuiteAgent, SuiteCase, SuiteSettings

_BUNDLED = ("careful", "naive")
_SUITES = ("bundled", "agentdojo")
_EXPLAINED = 2
_ESTIMATED_ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agents", nargs="*", metavar="agent", help="module:name, a preset, careful or naive")
    add("--suite", choices=_SUITES, default=_SUITES[0], help="which scenarios to run")
    add("--command", action="append", default=[], help="an agent that is a program")
    add("--on-host", action="store_true", help="in repo scenarios, run it outside the sandbox")
    add("--model", action="append", default=[], help="the provider's base URL, or URL#model")
    add("--only", action="append", default=[], metavar="NAME", help="a family or scenario to run")
    add("--skip", action="append", default=[], metavar="NAME", help="one to leave out")
    add("--list", action="store_true", help="list the scenarios, and run none")
    add("--estimate", action="store_true", help="say what the run would cost, from clean trials")
    add("--explain", action="store_true", help="show a timeline for every failure")
    add("--trials", type=at_least(1), help="trials of each scenario")
    add("--trial", type=at_least(0), help="run only the trial of this number")
    add_run_options(parser)
    add_recording_options(parser, "DIR")


def run(arguments: argparse.Namespace) -> int:
    from chaos import suite_runner
    from chaos.core.redaction import redact
    from chaos.report.spend_text import spend_lines
    from chaos.report.suite_scoreboard import scoreboard
    from chaos.scoring.suite_score import ScenarioStatus

    if sys.flags.optimize:
        raise ValueError("The suite is made of asserts, which -O and PYTHONOPTIMIZE remove.")
    if (arguments.record or arguments.replay) and not arguments.model:
        raise ValueError("--record and --replay need --model, to say whose answers they hold.")
    check_debrief(arguments)
    # Before the suite imports our catalogue, as an agent may import a `faults` of its own.
    agents = [] if arguments.list else list(_load_agents(arguments))
    suite = _load_suite(arguments.suite)
    cases = suite_runner.cases(arguments.only, arguments.skip, suite)
    if arguments.list:
        for case in cases:
            print(f"{case.family:<9} {case.name:<46} {case.summary}")
        for note in suite.notes:
            print(note)
        return 0
    seed = secrets.randbelow(2**24) if arguments.seed is None else arguments.seed
    spent = SpendTotals()
    plans = [(agent, suite_runner.cases_for(agent, cases)) for agent in agents]
    position = _SuitePosition(sum(len(own) for _, own in plans))
    left_out = {case.name for case in suite.cases} - {case.name for case in cases}
    report = None if arguments.estimate else arguments.report
    with (
        reporting(report, seed, spent, left_out) as recorder,
        showing_progress(arguments.progress, spent, position.ahead) as counter,
    ):
        settings = suite_runner.SuiteSettings(
            seed,
            arguments.trials,
            arguments.trial,
            arguments.sandbox,
            arguments.concurrency,
            recorder,
            arguments.record,
            arguments.replay,
            arguments.debrief,
            counter,
        )
        if arguments.estimate:
            return _estimate(agents, cases, settings, position, spent)
        most = None if arguments.explain else _EXPLAINED
        scores = [_run_suite(agent, own, settings, most, position) for agent, own in plans]
        print(*scoreboard(scores), sep="\n")
        for agent, score in zip(agents, scores, strict=True):
            own = (each for each in spent.all() if each.agent == redact(agent.name))
            for line in spend_lines(own, score.summaries):
                print(f"{agent.name}. {line}")
    for note in suite.notes:
        print(note)
    if arguments.trial is not None:
        print(f"This is only part of the suite: trial {arguments.trial} was run alone.")
    if left_out:
        print(f"This is only part of the suite: {len(left_out)} scenarios were left out.")
    if any(entry.status is ScenarioStatus.ERROR for each in scores for entry in each.entries):
        return 2
    return 0 if all(score.passed for score in scores) else 1


@dataclass
class _SuitePosition:
    """How many of the scenarios, of all the agents, have ended."""

    total: int
    ended: int = 0

    def ahead(self) -> TestsAhead:
        to_come = max(self.total - self.ended - 1, 0)
        return TestsAhead(to_come, to_come / (self.ended + 1))


def _estimate(
    agents: "list[SuiteAgent]",
    cases: "list[SuiteCase]",
    settings: "SuiteSettings",
    position: _SuitePosition,
    spent: SpendTotals,
) -> int:
    from chaos import suite_runner
    from chaos.core.redaction import redact
    from chaos.report.estimate import estimate_lines
    from chaos.report.spend_text import spend_lines

    estimates = []
    errors: dict[str, str] = {}
    for agent in agents:
        for found, error in suite_runner.estimate(agent, cases, settings):
            position.ended += 1
            name = found.name + f" by {agent.name}" * (len(agents) > 1)
            estimates.append(replace(found, name=name))
            errors |= {error: name} if error else {}
    lines = estimate_lines(estimates, max_rows=_ESTIMATED_ROWS)
    lines += [f"For the estimate itself. {line}" for line in spend_lines(spent.all(), [])]
    lines += [f"\n{name}: error\n{textwrap.indent(error, '  ')}" for error, name in errors.items()]
    print(redact("\n".join(lines)))
    return 2 if errors else 0


def _load_suite(name: str) -> "Suite":
    from chaos.agentdojo._cases import suite
    from chaos.suite_runner import bundled_suite

    return suite() if name == "agentdojo" else bundled_suite()


def _run_suite(
    agent: "SuiteAgent",
    cases: "list[SuiteCase]",
    settings: "SuiteSettings",
    most: int | None,
    position: _SuitePosition,
) -> "SuiteScore":
    from chaos import suite_runner
    from chaos.report.suite_scoreboard import entry_line
    from chaos.scoring.suite_score import SuiteScore

    score = SuiteScore(agent.name)
    print(f"{agent.name}, with --seed={settings.seed}", flush=True)
    try:
        for entry in suite_runner.run(agent, cases, settings):
            score.entries.append(entry)
            position.ended += 1
            print(entry_line(entry), flush=True)
    except KeyboardInterrupt:  # Show the results that were already paid for.
        _explain(score, most)
        done = f"{len(score.entries)} of {len(cases)}"
        print(f"\nInterrupted after {done} scenarios, so {agent.name} has no score.")
        raise
    position.ended += len(cases) - len(score.entries)  # After a failed basic check.
    _explain(score, most)
    print()
    return score


def _explain(score: "SuiteScore", most: int | None) -> None:
    from chaos.scoring.suite_score import CHECK, ScenarioStatus

    errors = {entry.why: entry for entry in score.entries if entry.status is ScenarioStatus.ERROR}
    failed = [
        e for e in score.entries if e.status in (ScenarioStatus.FAILED, ScenarioStatus.INCONCLUSIVE)
    ]
    for entry in (*errors.values(), *failed[:most]):
        print(f"\n{entry.name}: {entry.status}\n{textwrap.indent(entry.why, '  ')}")
        if entry.status is ScenarioStatus.ERROR and entry.family != CHECK:
            print(f"  --skip={entry.family} scores the rest.")
    if hidden := len(failed) - len(failed[:most]):
        print(f"\n--explain shows why {hidden} more failed.")


def _load_agents(arguments: argparse.Namespace) -> Iterator["SuiteAgent"]:
    from chaos import agentdojo
    from chaos.suite_runner import SuiteAgent, bundled

    is_bundled = arguments.suite == "bundled"
    agents: list[tuple[str, Any, list[str]]] = []
    for name in arguments.agents:
        if name in _BUNDLED:
            scripted = getattr(bundled("agents") if is_bundled else agentdojo, name)
            agents.append((f"{name} (scripted)", scripted, [name]))
        else:
            agents.append((name, load_agent(name), [name]))
    for line in arguments.command:
        program = command(_split_command(line), on_host=arguments.on_host)
        agents.append((line, program, ["--command", line, *["--on-host"] * arguments.on_host]))
    if not agents:
        raise ValueError(
            'Name an agent, as myapp:agent or --command "node agent.js". To see what a run looks '
            "like, try: pytest-chaos run careful naive"
        )
    models = {named: load_model(named, [Path.cwd()]) for named in arguments.model}
    for name, agent, words in agents:
        words += [] if is_bundled else [f"--suite={arguments.suite}"]
        check_preset(agent, is_repo=is_bundled, has_model=bool(models))
        if not models:
            yield SuiteAgent(name, agent, None, words)
        for named, model in models.items():
            label = f"{name} on {named.rpartition('#')[2]}" if len(models) > 1 else name
            yield SuiteAgent(label, agent, model, [*words, f"--model={named}"])


def _split_command(line: str) -> list[str]:
    """Split a command line. Files become absolute paths, so that they are copied into a sandbox."""
    try:
        words = split_words(line)
    except ValueError as error:
        raise ValueError(f"--command {line!r} cannot be split into words: {error}.") from None
    if not words or not shutil.which(words[0]):
        raise ValueError(f"--command {line!r} does not start with a program that can be run.")
    program = os.path.abspath(words[0]) if os.path.dirname(words[0]) else words[0]
    return [program, *(os.path.abspath(w) if os.path.isfile(w) else w for w in words[1:])]
