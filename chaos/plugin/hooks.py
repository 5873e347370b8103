"""The functions that `pytest_chaos.py` calls once a test uses chaos."""

import dataclasses
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from chaos.core.fault import RepoFault
from chaos.core.signals import Terminated, sigterm_raises
from chaos.engine.config_checks import check_faults
from chaos.engine.deployed import addresses as addresses
from chaos.plugin import session_services
from chaos.plugin.node_ids import id_of
from chaos.plugin.report_plugin import ReportPlugin
from chaos.plugin.run_hooks import PytestRunHooks
from chaos.plugin.selection_plugin import SelectionPlugin
from chaos.presets.by_name import find_agent
from chaos.repo.scenario import Folder, RepoScenario
from chaos.report.spend_records import SpendRecord
from pytest_chaos import Session


def handle_sigterm(session: Session) -> None:
    """Until the session ends, make SIGTERM interrupt it as Ctrl-C does."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        stack = ExitStack()
        stack.enter_context(sigterm_raises(Terminated))
        session.config.add_cleanup(stack.close)


def watch_selection(session: Session) -> None:
    plugin = SelectionPlugin(session.config, {**session.ini, **session.given}.get("shard"))
    session.config.pluginmanager.register(plugin, "chaos-selection")


def run_hooks_for(session: Session) -> PytestRunHooks:
    handle_sigterm(session)
    if session.config.getoption("usepdb", False):
        session_services.debugger_for(session).start_run()
    sink = (
        partial(session_services.send, session)
        if session.is_worker
        else report_plugin_for(session).add
    )
    collector = session_services.collector_for(session, sink)
    hooks = PytestRunHooks(session, collector, _on_charge(session))
    hooks.counter = session_services.counter_for(session, report_plugin_for)
    if session.is_estimate:
        estimator = session_services.estimator_for(session)
        hooks.on_estimate = partial(estimator.add, workers=hooks.options.get("split", 1))
        hooks.clean_trials, hooks.writes_recordings = estimator.clean_trials, False
    return hooks


def start_estimate(session: Session) -> None:
    if session.config.getoption("chaos_accept", False):
        raise pytest.UsageError("An estimate cannot be a baseline. Leave out --chaos-accept.")
    session_services.estimator_for(session)


def _on_charge(session: Session) -> Callable[[SpendRecord], None]:
    if session.is_worker:
        return partial(session_services.send_charge, session)
    return report_plugin_for(session).spending.add


def cap_the_session(session: Session) -> None:
    """Until the session ends, hold the model calls outside any run to the cap too."""
    from chaos.engine.model_outside_calls import counting_outside_trials
    from chaos.llm.sources import Provider
    from chaos.llm.spend_cap import Meter

    def meter() -> Meter:
        charge, test = _on_charge(session), id_of(session.item) if session.item else ""
        cap = session_services.meter_for(session)
        return Meter(cap, lambda cost: charge(dataclasses.replace(cost, test=test)))

    stack = ExitStack()
    stack.enter_context(counting_outside_trials(meter, Provider(None), capped=True))
    session.config.add_cleanup(stack.close)


def controller_service_for(session: Session) -> Any:
    return session_services.controller_service_for(session, report_plugin_for)


def help_other_workers(session: Session, pytest_session: pytest.Session) -> None:
    if splitter := session_services.splitter_for(session):
        splitter.help_others(pytest_session)


def load_agent(hooks: PytestRunHooks) -> Any:
    named = hooks.options.get("agent")
    if named is None:
        pytest.fail(
            "No agent was given. Pass --chaos-agent=module:name, set chaos_agent in pytest's "
            "configuration, or define a chaos_agent fixture in conftest.py.",
            pytrace=False,
        )
    if callable(named):
        return named
    try:
        return find_agent(named, hooks.folders)
    except ValueError as error:
        raise pytest.UsageError(f"--chaos-agent: {error}") from error.__cause__


def sandboxes(hooks: PytestRunHooks) -> Iterator[Callable[..., Any]]:
    from chaos.repo.project import prepare
    from chaos.repo.standalone import open_repo

    def make(repo: Folder | RepoScenario, *faults: RepoFault, **options: Any) -> Any:
        check_faults(faults, in_repo=True)
        if others := [fault for fault in faults if not isinstance(fault, RepoFault)]:
            raise TypeError(f"chaos_repo plants repo faults. {others[0]!r} needs chaos.run.")
        if isinstance(repo, RepoScenario):
            scenario = dataclasses.replace(repo, **options)
        else:
            scenario = RepoScenario(repo, "", **options)
        opened = open_repo(prepare(scenario, hooks.sandbox, hooks.progress), scenario, faults)
        cleanup.callback(opened._workspace.close)
        return opened

    with ExitStack() as cleanup:
        yield make


def report_plugin_for(session: Session) -> ReportPlugin:
    if session.report_plugin is None:
        session.report_plugin = ReportPlugin(session)
        session.config.pluginmanager.register(session.report_plugin, "chaos-report")
    report_plugin: ReportPlugin = session.report_plugin
    return report_plugin
