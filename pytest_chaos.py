"""The pytest entry point. It imports neither `chaos` nor `faults` until a test needs them.

Every pytest run loads this, so it holds only what must happen before then. It has no asserts, and
pytest need not look for any: PYTEST_DONT_REWRITE
"""

import math
import os
import re
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_OPTIONS = {
    "seed": "the seed that all runs derive theirs from (default: random)",
    "trials": "trials in each run, whatever trials= says",
    "trial": "run only the trial of this number",
    "agent": "the agent for the chaos_agent fixture, as module:name",
    "model": "for runs with no model=: the provider's base URL, or a script as module:name",
    "concurrency": "trials at once in each run, whatever concurrency= says",
    "split": "under xdist, the most workers that may share one test's trials",
    "sandbox": "for repos: auto (default), docker, bubblewrap or local",
    "record": "a folder to record model calls in",
    "replay": "a folder of recordings to answer model calls from",
    "report": "a folder to write a report in",
    "baseline": "an earlier report.json; a regression from it fails the run",
    "tolerance": "how far each metric may worsen from the baseline, as cost=50%,pass_rate=0",
    "shard": "run one of several equal parts of the tests, as 2/4",
}
_REPORTS = ("report", "baseline")
WHOLE_RUN = (*_REPORTS, "tolerance", "shard")
_CHOICES = {"sandbox": ("auto", "docker", "bubblewrap", "local")}
_MINIMUM = {"seed": 0, "trials": 1, "trial": 0, "concurrency": 1, "split": 1}
_FIXTURES = {"chaos_agent", "chaos_repo", "chaos_addresses"}
_CAPS = {"dollars": float, "tokens": int}
_sessions: list["Session"] = []  # More than one when pytest runs inside a test.


class Session:
    """Holds the options and state of one pytest run, and its early hooks."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.given, self.ini = (
            {n: check(n, v) for n in _OPTIONS if (v := get(f"chaos_{n}")) not in (None, "")}
            for get in (config.getoption, config.getini)
        )
        from_controller = getattr(config, "workerinput", {}).get("chaos_seed")
        self.seed = int.from_bytes(os.urandom(3)) if from_controller is None else from_controller
        self.is_estimate: bool = config.getoption("chaos_estimate")
        self.ended: set[str] = set()
        self.item: pytest.Item | None = None
        self.fixture: str | None = None
        self.request: Any = None
        self.report_plugin: Any = None
        self.is_worker = hasattr(config, "workerinput")
        self.cap = getattr(config, "workerinput", {}).get("chaos_cap") or _cap(config)
        # Removed, as other plugins may expect to find only plain data there.
        self.channel = getattr(config, "workerinput", {}).pop("chaos_channel", None)
        self.workers: dict[str, Any] = {}
        """On the controller, the channel to each worker that is alive."""

    def path(self, name: str) -> Path | None:
        """Resolve a path option: from the invocation directory, or if configured, from rootdir."""
        if self.config.getoption(f"chaos_{name}") == "":  # It turns off the configuration's.
            return None
        if self.is_estimate:  # It neither replaces a report nor is compared with one.
            return None
        if name in self.given:
            return self.config.invocation_params.dir / str(self.given[name])
        return self.config.rootpath / str(self.ini[name]) if name in self.ini else None

    def pytest_sessionstart(self) -> None:
        if self.is_estimate:
            _plugin().start_estimate(self)
        if self.cap and not self.config.pluginmanager.has_plugin("dsession"):  # xdist's controller.
            _plugin().cap_the_session(self)
        reports = any(map(self.path, _REPORTS)) or self.config.getoption("chaos_accept")
        if reports or "shard" in self.given or "shard" in self.ini:
            _plugin().watch_selection(self)
        if reports and not self.is_worker:
            _plugin().handle_sigterm(self)
            _plugin().report_plugin_for(self).open()

    def pytest_collection_finish(self) -> None:
        # The tests import chaos. Their runs may be on threads, which cannot set a handler.
        if "chaos.core.signals" in sys.modules:
            _plugin().handle_sigterm(self)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        worker, channel = node.gateway.id, node.gateway.newchannel()
        self.workers[worker] = channel
        channel.setcallback(
            lambda message: (
                _plugin().controller_service_for(self).on_message(worker, channel, message)
            )
        )
        node.workerinput.update(chaos_seed=self.seed, chaos_cap=self.cap, chaos_channel=channel)
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._sigterm_on_controller)

    def _sigterm_on_controller(self, *_: object) -> None:
        """Terminate as usual, unless a worker has reported that it uses chaos."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self.report_plugin is not None:
            _plugin().handle_sigterm(self)
        signal.raise_signal(signal.SIGTERM)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.workers.pop(node.gateway.id, None)
        if service := self.config.pluginmanager.get_plugin("chaos-controller"):
            service.on_worker_down(node.gateway.id)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        done = yield
        if self.channel is not None and not (session.shouldfail or session.shouldstop):
            marks = (mark.kwargs for item in session.items for mark in item.iter_markers("chaos"))
            if any("split" in options for options in (self.given, self.ini, *marks)):
                _plugin().help_other_workers(self, session)
        return done

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
            item.add_marker("chaos")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self.item = item

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.ended.add(nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        # Which test first needs a shared fixture varies under xdist. Its seed must not.
        outer = self.fixture, self.request
        if fixturedef.scope != "function":
            self.fixture = f"{fixturedef.func.__module__}::{fixturedef.argname}"
            self.request = request
        try:
            return (yield)
        finally:
            self.fixture, self.request = outer

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        return _note_shadowing((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        _redacted(report)  # Only now does a subtest's report have its captured output.
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        return _redacted(_note_shadowing((yield)))

    def pytest_unconfigure(self) -> None:
        _sessions.remove(self)
        if signal.getsignal(signal.SIGTERM) == self._sigterm_on_controller:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def check(name: str, value: Any) -> Any:
    """Validate an option's value from the command line, the configuration or a marker."""
    if name not in _OPTIONS:
        raise pytest.UsageError(
            f"chaos has no option {name!r}. Choose from: {', '.join(_OPTIONS)}."
        )
    if name in _MINIMUM:
        if not (str(value).isdecimal() and int(value) >= _MINIMUM[name]):
            wanted = f"a whole number from {_MINIMUM[name]}"
            raise pytest.UsageError(f"--chaos-{name} must be {wanted}, not {value!r}.")
        return int(value)
    if value not in _CHOICES.get(name, [value]):
        wanted = ", ".join(_CHOICES[name])
        raise pytest.UsageError(f"--chaos-{name} must be one of {wanted}, not {value!r}.")
    return value


def _cap(config: pytest.Config) -> dict[str, Any]:
    cap = {}
    for unit, kind in _CAPS.items():
        values = config.getoption(f"chaos_max_{unit}"), config.getini(f"chaos_max_{unit}")
        if (value := next((each for each in values if each not in (None, "")), None)) is not None:
            try:
                cap[unit] = kind(str(value))
            except ValueError:
                cap[unit] = -1
            if not 0 <= cap[unit] < math.inf:
                wanted = f"a {'whole ' * (kind is int)}number from 0"
                raise pytest.UsageError(f"--chaos-max-{unit} must be {wanted}, not {value!r}.")
    return cap


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("chaos", "fault injection for agents")
    number: Any = int | str if pytest.version_tuple >= (9, 2) else None
    for name, text in _OPTIONS.items():
        group.addoption(f"--chaos-{name}", metavar=name.upper(), help=text.replace("%", "%%"))
        parser.addini(f"chaos_{name}", text, type=number if name in _MINIMUM else None, default="")
    group.addoption("--chaos-accept", action="store_true", help="make this run the baseline")
    for unit, kind in _CAPS.items():
        text = f"the most {unit} that the whole pytest run may spend on model calls"
        group.addoption(f"--chaos-max-{unit}", metavar=unit.upper(), help=text)
        written: Any = number and number | kind
        parser.addini(f"chaos_max_{unit}", text, type=written, default="")
    text = "auto: a live line in a terminal, and plain lines elsewhere"
    group.addoption("--chaos-progress", choices=("auto", "plain", "off"), help=text)
    text = "run one clean trial of each scenario, and say what the whole run would cost"
    group.addoption("--chaos-estimate", action="store_true", help=text)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests() -> Generator[None, Any, Any]:
    try:
        return (yield)
    except Exception as error:
        if shadows := _shadowing_note(blamed_in=str(getattr(error, "cause", ""))):
            error.cause.add_note(shadows)  # type: ignore[attr-defined]
        raise


def pytest_configure(config: pytest.Config) -> None:
    names = ", ".join(name for name in _OPTIONS if name not in WHOLE_RUN)
    config.addinivalue_line("markers", f"chaos({names}): a chaos test, and its options")
    _sessions.append(Session(config))
    config.pluginmanager.register(_sessions[-1], "chaos-session")


@pytest.fixture
def chaos_agent() -> Any:
    """The agent named by --chaos-agent. Override it in a conftest.py to supply your own."""
    return _plugin().load_agent(run_hooks())


@pytest.fixture
def chaos_repo() -> Iterator[Any]:
    """chaos_repo(repo, *faults, **options) gives a sandbox with the six repo tools."""
    yield from _plugin().sandboxes(run_hooks())


@pytest.fixture(scope="session")
def chaos_addresses() -> Iterator[Any]:
    """URLs for a service's tools and model, which last for the run and reach the current trial."""
    with _plugin().addresses() as opened:
        yield opened


def run_hooks() -> Any:
    """Return the run hooks for the current test, or None outside pytest."""
    return _plugin().run_hooks_for(_sessions[-1]) if _sessions else None


def _plugin() -> Any:
    try:
        from chaos.plugin import hooks
    except ImportError:
        if shadows := _shadowing_note():
            raise pytest.UsageError(shadows) from None
        raise
    return hooks


def _shadowing_note(blamed_in: str | None = None) -> str:
    """Describe the user's modules that shadow our packages, if the error is about them."""
    lines = []
    for name in ("chaos", "faults"):
        file = getattr(sys.modules.get(name), "__file__", None)
        ours = os.path.join(os.path.dirname(__file__), name, "__init__.py")
        blamed = blamed_in is None or re.search(f"(module|from|named) '{name}", blamed_in)
        if file and blamed and os.path.realpath(file) != os.path.realpath(ours):
            lines.append(f"{file} shadows pytest-chaos's {name} package. To use that, rename it.")
    return "\n".join(lines)


def _redacted(report: Any) -> Any:
    """Redact a report, if this pytest run uses chaos at all."""
    has_text = report.longrepr or report.sections or getattr(report, "user_properties", None)
    if has_text and sys.modules.keys() >= {"chaos", "chaos.core.values"}:
        from chaos.plugin.report_redaction import redact_report

        redact_report(report)
    return report


def _note_shadowing(report: Any) -> Any:
    if report.failed and (shadows := _shadowing_note(blamed_in=str(report.longrepr))):
        report.sections.append(("chaos", shadows))
    return report
