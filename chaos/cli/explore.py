"""Search for the faults that break an agent in a scenario."""

import argparse
import sys
from pathlib import Path

from chaos.cli.options import (
    add_recording_options,
    add_run_options,
    at_least,
    check_debrief,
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
    add("--depth", type=at_least(1), default=1, help="how many faults a trial may have")
    add("--fault", action="append", metavar="NAME", help="a kind to try, or yours as module:name")
    add("--max-trials", type=at_least(2), help="how often the agent may be called in all")
    add("--model", help="the provider's base URL, or a scripted model as module:name")
    add("--skips", action="store_true", help="list every skip")
    add_run_options(parser)
    add_recording_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from chaos._explore.api import explore
    from chaos._explore.fault_kinds import catalogue, resolve_kinds

    check_debrief(arguments)
    agent, scenario = load_agent(arguments.agent), load_scenario(arguments.scenario)
    known, faults = catalogue(), []
    for name in arguments.fault or ():
        if ":" not in name:
            validation.one_of("--fault", name, known)
        faults.append(known.get(name) or load(name, [Path.cwd()]))
    try:
        resolve_kinds(faults or None)
    except TypeError as error:
        raise ValueError(f"--fault: {error}") from None
    model = arguments.model and load_model(arguments.model, [Path.cwd()])
    print(f"Exploring {arguments.agent} to depth {arguments.depth}.", file=sys.stderr, flush=True)
    with with_run_options(arguments):
        found = explore(
            agent,
            scenario,
            depth=arguments.depth,
            faults=faults or None,
            max_trials=arguments.max_trials,
            seed=arguments.seed,
            model=model,
            record=arguments.record,
            replay=arguments.replay,
            debrief=arguments.debrief,
        )
        # Print inside the block, so that the result is shown even if the report cannot be written.
        print(found._describe(every_skip=arguments.skips))
        for worst in found.findings[:1]:
            print(f"\nFinding 1 as a test:\n\n{worst.as_test()}")
    return int(not found)
