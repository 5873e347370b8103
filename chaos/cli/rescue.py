"""Rewind a failed trial, and find out which fix helps."""

import argparse
from pathlib import Path
from typing import Any

from chaos import fixes
from chaos.cli.options import (
    add_execution_options,
    add_recording_options,
    at_least,
    load_agent,
    load_scenario,
    with_run_options,
)
from chaos.core import validation
from chaos.engine.import_by_name import load, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agent", help="module:name")
    add("scenario", help="module:name")
    add("trial", help="a stored trial, from the trials/ folder of a report")
    add("--fix", action="append", default=[], metavar="NAME", help="in chaos.fixes, or module:name")
    add("--nudge", action="append", default=[], metavar="TEXT", help="a nudge of your own")
    add(
        "--at",
        action="append",
        type=at_least(0),
        metavar="STEP",
        help="by default the critical step, or for a nudge, after the model has seen the fault",
    )
    add("--trials", type=at_least(1), default=20, help="for each fix at each step")
    add("--model", help="the provider's base URL, or a scripted model as module:name")
    add_execution_options(parser)
    add_recording_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from chaos._rescue.api import rescue
    from chaos.report.folder import check_outside
    from chaos.report.timeline import timeline
    from chaos.report.trial_json import load_trial

    agent, scenario = load_agent(arguments.agent), load_scenario(arguments.scenario)
    chosen = [fix for name in arguments.fix for fix in _named(name)]
    chosen += map(fixes.Nudge, arguments.nudge)
    model = arguments.model and load_model(arguments.model, [Path.cwd()])
    load_trial(arguments.trial)  # A bad file must not leave an empty report behind.
    if arguments.report:
        check_outside(arguments.trial, arguments.report)
    with with_run_options(arguments):
        found = rescue(
            agent,
            scenario,
            arguments.trial,
            chosen or fixes.NUDGES,
            at=arguments.at,
            trials=arguments.trials,
            model=model,
            record=arguments.record,
            replay=arguments.replay,
        )
        print(*timeline(found.trial), "", found, sep="\n")
    return 0


def _named(name: str) -> list[Any]:
    """Load the fixes that a name refers to. A class is instantiated with its defaults."""
    if ":" not in name:
        validation.one_of(
            "--fix", name, [each for each in fixes.__all__ if each not in ("Fix", "Guard")]
        )
    found = load(name, [Path.cwd()]) if ":" in name else getattr(fixes, name)
    try:
        found = found() if isinstance(found, type) else found
    except TypeError as error:
        raise ValueError(f"{name} needs settings ({error}). Give one as module:name.") from None
    members = list(found) if isinstance(found, list | tuple) else [found]
    if not all(isinstance(each, fixes.Fix) for each in members):
        raise ValueError(f"{name} is {found!r:.80}, not a fix or a list of them.")
    return members
