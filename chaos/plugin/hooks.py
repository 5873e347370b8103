"""What the entry module calls once a test uses chaos."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from chaos.core.fault import RepoFault
from chaos.engine.naming import load_function
from chaos.engine.planning import check_faults
from chaos.plugin.collector import Collector
from chaos.plugin.host import PytestHost
from chaos.repo.scenario import Folder, RepoScenario
from chaos.report.table import run_table, scoreboards
from chaos.scoring.summary import Summary
from pytest_chaos import Session

_MOST_ROWS = 40


def host_for(session: Session) -> PytestHost:
    session.collector = session.collector or Collector()
    return PytestHost(session, session.collector)


def load_agent(host: PytestHost) -> Any:
    named = host.options.get("agent")
    if named is None:
        pytest.fail(
            "No agent was given. Pass --chaos-agent=module:name, set chaos_agent in pytest's "
            "configuration, or define a chaos_agent fixture in conftest.py.",
            pytrace=False,
        )
    if callable(named):
        return named
    try:
        return load_function(named, host.folders)
    except ValueError as error:
        raise pytest.UsageError(f"--chaos-agent: {error}") from error.__cause__


def sandboxes(host: PytestHost) -> Iterator[Callable[..., Any]]:
    from chaos.repo.direct import open_repo
    from chaos.repo.project import prepare

    def make(repo: Folder | RepoScenario, *faults: RepoFault, **options: Any) -> Any:
        check_faults(faults, in_repo=True)
        if others := [fault for fault in faults if not isinstance(fault, RepoFault)]:
            raise TypeError(f"chaos_repo plants repo faults. {others[0]!r} needs chaos.run.")
        if isinstance(repo, RepoScenario):
            scenario = dataclasses.replace(repo, **options)
        else:
            scenario = RepoScenario(repo, "", **options)
        opened = open_repo(prepare(scenario, host.sandbox, host.progress), scenario, faults)
        cleanup.callback(opened._workspace.close)
        return opened

    with ExitStack() as cleanup:
        yield make


def print_summary(terminal: Any, reports: list[str]) -> None:
    # By the text, since each xdist worker repeats the runs of a shared fixture. Sorted, since
    # workers finish in any order.
    unique = {json.dumps(run): run for report in reports for run in json.loads(report)["runs"]}
    runs = sorted(unique.values(), key=lambda run: run["test"])
    rows = [(run["test"], Summary(**run["summary"])) for run in runs]
    terminal.section("chaos")
    table = run_table(rows, most=None if terminal.verbosity > 0 else _MOST_ROWS)
    seeds = {run["seed"] for run in runs}
    table[-1] += f"; --chaos-seed={seeds.pop()}" if len(seeds) == 1 else ""
    for line in (*table, *scoreboards([summary for _, summary in rows])):
        terminal.line(line)
