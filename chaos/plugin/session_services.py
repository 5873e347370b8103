"""Creates each of a pytest session's services when it is first needed."""

import json
import threading
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import pytest

from chaos.plugin.assert_explanations import TestRunCollector
from chaos.plugin.debugger import CrashDebugger
from chaos.plugin.estimate_plugin import EstimatePlugin
from chaos.plugin.progress_plugin import ProgressPlugin, ProgressSender
from chaos.plugin.spend_cap import SpendLedger, SpendMeter
from chaos.plugin.workers.controller_rpc import ControllerClient
from chaos.plugin.workers.controller_service import ControllerService, Receiver
from chaos.plugin.workers.trial_splitting import TrialSplitter
from chaos.report import report_json
from chaos.report.progress_counts import TrialCounter
from chaos.report.progress_display import progress_mode
from chaos.report.report_records import Report
from chaos.report.spend_records import SpendRecord
from chaos.report.trial_recorder import Files, Sink
from pytest_chaos import Session

T = TypeVar("T")

_lock = threading.RLock()  # The controller handles each worker's calls on other threads.


def collector_for(session: Session, sink: Sink) -> TestRunCollector:
    return _get_or_register(session, "collector", lambda: TestRunCollector(sink))


def debugger_for(session: Session) -> CrashDebugger:
    return _get_or_register(session, "debugger", lambda: CrashDebugger(session.config))


def estimator_for(session: Session) -> EstimatePlugin:
    return _get_or_register(session, "estimate", lambda: EstimatePlugin(session))


def counter_for(session: Session, report_plugin_for: Callable[[Session], Any]) -> TrialCounter:
    def make() -> ProgressSender:
        if session.is_worker:
            return ProgressSender(session, partial(_client(session).ask, "progress"))
        progress = _progress_for(session, report_plugin_for(session))
        return ProgressSender(session, partial(progress.receive, ""))

    if _progress_mode(session) == "off":
        return TrialCounter()
    return _get_or_register(session, "counter", make).counter


def _progress_for(session: Session, report: Any) -> ProgressPlugin:
    return _get_or_register(
        session,
        "progress",
        lambda: ProgressPlugin(session, _progress_mode(session), report.spending),
    )


def _progress_mode(session: Session) -> str:
    try:
        return progress_mode(session.config.getoption("chaos_progress"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


def ledger_for(session: Session) -> SpendLedger:
    return _get_or_register(session, "ledger", lambda: SpendLedger(**session.cap))


def meter_for(session: Session) -> SpendMeter | None:
    if not session.cap:
        return None
    if session.channel is not None:
        return _get_or_register(session, "meter", lambda: SpendMeter(_client(session).ask))
    ledger = ledger_for(session)
    return _get_or_register(
        session, "meter", lambda: SpendMeter(lambda name, *rest: getattr(ledger, name)(*rest))
    )


def controller_service_for(
    session: Session, report_plugin_for: Callable[[Session], Any]
) -> ControllerService:
    ledger = ledger_for(session) if session.cap else None
    splits = session.config.getoption("dist") != "each"  # With each, every worker runs every test.

    def make() -> ControllerService:
        report = report_plugin_for(session)
        receivers: dict[str, Receiver] = {
            "hello": lambda worker: None,
            "report": lambda worker, part: report.receive(part),
            "report_charge": lambda worker, charge: report.receive_charge(charge),
            "progress": lambda *message: _progress_for(session, report).receive(*message),
        }
        return ControllerService(session.workers, ledger, receivers, splits=splits)

    return _get_or_register(session, "controller", make)


def splitter_for(session: Session) -> TrialSplitter | None:
    if session.channel is None or session.is_estimate:
        return None
    return _get_or_register(
        session, "splitter", lambda: TrialSplitter(session, _client(session), meter_for(session))
    )


def send(session: Session, part: Report, files: Files) -> None:
    """Send a report part to the controller at once, so that it survives if the worker dies."""
    data = {**report_json.to_data(part), "files": files}
    _client(session).ask("report", json.dumps(data, allow_nan=False))


def send_charge(session: Session, charge: SpendRecord) -> None:
    _client(session).ask("report_charge", asdict(charge))


def _client(session: Session) -> ControllerClient:
    def connect() -> ControllerClient:
        connection = ControllerClient(session.channel)
        # The controller handles SIGTERM only once it has heard from a worker.
        connection.ask("hello")
        return connection

    return _get_or_register(session, "client", connect)


def _get_or_register(session: Session, name: str, make: Callable[[], T]) -> T:
    plugins = session.config.pluginmanager
    with _lock:
        if not plugins.has_plugin(f"chaos-{name}"):
            plugins.register(make(), f"chaos-{name}")
        made: Any = plugins.get_plugin(f"chaos-{name}")
    found: T = made
    return found
