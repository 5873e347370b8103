"""Options that several commands share."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from chaos.core.scenario import Scenario
from chaos.engine.config_checks import check_agent
from chaos.engine.import_by_name import load
from chaos.engine.live_progress import showing_progress
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.presets.by_name import find_agent
from chaos.repo.scenario import SANDBOXES, RepoScenario
from chaos.report.progress_display import MODES
from chaos.report.report_records import Report
from chaos.report.spend_records import SpendTotals
from chaos.report.trial_recorder import Files, ReportRecorder


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=at_least(0), help="fixes the data and the faults' choices")
    parser.add_argument(
        "--debrief", action="store_true", help="after a failed trial, ask the model what went wrong"
    )
    add_execution_options(parser)


def check_debrief(arguments: argparse.Namespace) -> None:
    if arguments.debrief and not arguments.model:
        raise ValueError("--debrief needs a model to ask. Pass --model.")


def add_execution_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--concurrency", type=at_least(1), help="how many trials run at once")
    parser.add_argument("--sandbox", choices=SANDBOXES, help="for repo scenarios")
    parser.add_argument("--report", type=Path, metavar="DIR", help="a folder to write a report in")
    parser.add_argument(
        "--progress", choices=MODES, help="auto: a live line in a terminal, plain lines elsewhere"
    )


def add_recording_options(parser: argparse.ArgumentParser, place: str = "FILE") -> None:
    add = parser.add_argument
    add("--record", type=Path, metavar=place, help="where to record the model calls")
    add("--replay", type=Path, metavar=place, help="where to answer them from")


def load_agent(named: str) -> Any:
    agent = find_agent(named, [Path.cwd()])
    try:
        check_agent(agent)
    except TypeError as error:
        raise ValueError(f"{named} is not an agent. {error}") from None
    return agent


def load_scenario(named: str) -> Scenario | RepoScenario:
    scenario = load(named, [Path.cwd()])
    if not isinstance(scenario, Scenario | RepoScenario):
        raise ValueError(f"{named} is {scenario!r:.80}, not a Scenario or a RepoScenario.")
    return scenario


@contextmanager
def with_run_options(arguments: argparse.Namespace) -> Iterator[RunHooks]:
    """Apply the options of `add_execution_options` to the runs in the block."""
    hooks = RunHooks()
    hooks.sandbox, hooks.concurrency = arguments.sandbox, arguments.concurrency
    spent = SpendTotals()
    with (
        reporting(arguments.report, getattr(arguments, "seed", None), spent) as recorder,
        showing_progress(arguments.progress, spent) as hooks.counter,
    ):
        hooks.recorder = replace(recorder, test=getattr(arguments, "scenario", ""))
        with using_hooks(hooks):
            yield hooks


@contextmanager
def reporting(
    path: Path | None,
    seed: int | None,
    spent: SpendTotals | None = None,
    left_out: Iterable[str] = (),
) -> Iterator[ReportRecorder]:
    """Write a report of the block. It is marked as cut short if the block raises."""
    totals = spent or SpendTotals()
    if path is None:
        yield ReportRecorder(on_charge=totals.add)
        return
    from chaos.report.folder import ReportFolder
    from chaos.report.selection import SuiteSelection

    folder, finished = ReportFolder(path, seed), False

    def add(part: Report, files: Files) -> None:
        folder.add(replace(part, spending=totals.take_changed()), files)

    try:
        yield ReportRecorder(add, seed=seed, files=True, on_charge=totals.add)
        finished = True
    finally:
        selected = SuiteSelection(deselected=tuple(sorted(left_out)))
        folder.finish(Report(finished=finished, spending=totals.all()), selected=selected)
        print(folder.note, file=sys.stderr)
