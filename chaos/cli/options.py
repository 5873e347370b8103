"""Options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chaos.engine.naming import load_function
from chaos.engine.planning import check_agent
from chaos.repo.scenario import SANDBOXES


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=at_least(0), help="fixes the data and the faults' choices")
    parser.add_argument("--concurrency", type=at_least(1), help="how many trials run at once")
    parser.add_argument("--sandbox", choices=SANDBOXES, help="for repo scenarios")


def load_agent(named: str) -> Any:
    agent = load_function(named, [Path.cwd()])
    try:
        check_agent(agent)
    except TypeError as error:
        raise ValueError(f"{named} is no agent. {error}") from None
    return agent
