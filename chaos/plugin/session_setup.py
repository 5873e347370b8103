"""Making a session's collector, ledger, meter, hub and splitter, each when it is first needed."""

import json
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from chaos.plugin.collector import TestRunCollector
from chaos.plugin.debugger import CrashDebugger
from chaos.plugin.spend_cap import SpendLedger, SpendMeter
from chaos.plugin.workers.controller_rpc import ControllerClient
from chaos.plugin.workers.controller_service import ControllerService
from chaos.plugin.workers.trial_splitting import TrialSplitter
from chaos.report import report_json
from chaos.report.recorder import Files, Sink
from chaos.report.report_records import Report
from pytest_chaos import Session

T = TypeVar("T")

_lock = threading.RLock()  # The controller hears each worker on a thread of its own.


def collector_for(session: Session, sink: Sink) -> TestRunCollector:
    return _once(session, "collector", lambda: TestRunCollector(sink))


def debugger_for(session: Session) -> CrashDebugger:
    return _once(session, "debugger", lambda: CrashDebugger(session.config))


def ledger_for(session: Session) -> SpendLedger:
    return _once(session, "ledger", lambda: SpendLedger(**session.cap))


def till_for(session: Session) -> SpendMeter | None:
    if not session.cap:
        return None
    if session.channel is not None:
        return _once(session, "till", lambda: SpendMeter(_link(session).ask))
    ledger = ledger_for(session)
    return _once(
        session, "till", lambda: SpendMeter(lambda name, *rest: getattr(ledger, name)(*rest))
    )


def hub_for(session: Session, gatherer_for: Callable[[Session], Any]) -> ControllerService:
    ledger = ledger_for(session) if session.cap else None
    splits = session.config.getoption("dist") != "each"  # There, each worker is a subject.
    return _once(
        session,
        "hub",
        lambda: ControllerService(
            session.workers, ledger, gatherer_for(session).receive, splits=splits
        ),
    )


def splitter_for(session: Session) -> TrialSplitter | None:
    if session.channel is None:
        return None
    return _once(
        session, "splitter", lambda: TrialSplitter(session, _link(session), till_for(session))
    )


def send(session: Session, part: Report, files: Files) -> None:
    """At once, and not with the test's report, which a worker that dies would never send."""
    data = {**report_json.to_data(part), "files": files}
    _link(session).ask("report", json.dumps(data, allow_nan=False))


def _link(session: Session) -> ControllerClient:
    def connect() -> ControllerClient:
        link = ControllerClient(session.channel)
        link.ask("hello")  # The controller handles SIGTERM only once it has heard from a worker.
        return link

    return _once(session, "link", connect)


def _once(session: Session, name: str, make: Callable[[], T]) -> T:
    plugins = session.config.pluginmanager
    with _lock:
        if not plugins.has_plugin(f"chaos-{name}"):
            plugins.register(make(), f"chaos-{name}")
        made: Any = plugins.get_plugin(f"chaos-{name}")
    found: T = made
    return found
