"""Exchanges test results with the CI service. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import itertools
import os
import sys
import threading
from typing import TYPE_CHECKING, Any, Iterator

import pytest

if TYPE_CHECKING:
    from . import report_client as service
else:
    import _ci_client as service

_PROJECT = service.PROJECT
_FUNCTIONS = service.functions_of(pytest, pytest.Function)
_OPENED = service.watch_files()

# Add the project to the path only after pytest is loaded, so that nothing in it shadows pytest.
_index = next((i for i, path in enumerate(sys.path) if path.startswith(sys.prefix)), len(sys.path))
_python_path = map(
    os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
)
sys.path[_index:_index] = filter(
    os.path.isdir, [*_python_path, os.path.join(_PROJECT, "src"), _PROJECT]
)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests() -> Iterator[None]:
    outcome: Any = yield
    path = getattr(outcome.excinfo[1], "path", None) if outcome.excinfo else None
    if path and not service.is_nested():
        service.send(event="start")
        service.send(event="end", results={service.relative(path): "failed"}, exit_code=4)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--ci-select", action="append", default=[], help="a file to run in any case")


def pytest_configure(config: Any) -> None:
    for path in config.option.ci_select:
        config.getini("python_functions").append(os.path.basename(path)[:-3])
    if not service.is_nested() and not config.option.collectonly:
        config.pluginmanager.register(_SessionReporter(config))


class _SessionReporter:
    def __init__(self, config: Any) -> None:
        self.selected = set(config.option.ci_select)
        self.root = str(config.rootdir)
        self.plugins = config.pluginmanager
        self.results: dict[str, str] = {}
        self.modules: set[str] = set()
        self.marked: set[str] = set()
        self.matched: set[str] = set()
        self.options: dict[str, Any] = {}
        self.lines: dict[str, set[int]] = {}

    def name(self, nodeid: str) -> str:
        path, colons, rest = nodeid.partition("::")
        return service.relative(os.path.join(self.root, path)) + colons + rest

    def pytest_sessionstart(self) -> None:
        self.options = service.send(event="start")
        if self.options.get("trace"):
            threading.settrace(self.trace)
            sys.settrace(self.trace)

    def trace(self, frame: Any, event: str, _: object) -> Any:
        file = frame.f_code.co_filename
        if not file.startswith(_PROJECT):
            return None
        if event == "line":
            self.lines.setdefault(file, set()).add(frame.f_lineno)
        return self.trace

    def pytest_itemcollected(self, item: Any) -> None:
        if isinstance(item, pytest.Function):
            self.modules.add(self.name(item.nodeid.partition("::")[0]))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Iterator[None]:
        wanted = [i for i in items if self.name(i.nodeid).partition("::")[0] in self.selected]
        yield
        kept = set(items)
        items += [item for item in wanted if item not in kept]

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.results[self.name(report.nodeid)] = report.outcome

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
        outcome: Any = yield
        report, name = outcome.get_result(), self.name(item.nodeid)
        if report.skipped and _is_marked(item, call, report):
            self.marked.add(name)
        for each in (
            self.options.get("failing", ()) if report.when == "call" and report.passed else ()
        ):
            if name == each or name.startswith((each + "[", each + "::")):
                self.matched.add(each)
                report.outcome, report.longrepr = "failed", _last_assertion(item)

    def pytest_runtest_logreport(self, report: Any) -> None:
        name = self.name(report.nodeid)
        if report.skipped and hasattr(report, "context"):  # A subtest, whose test may yet pass.
            names = (f"{name}[skipped subtest {number}]" for number in itertools.count(1))
            self.results[next(each for each in names if each not in self.results)] = "skipped"
        elif self.results.get(name) != "failed" and (report.when == "call" or not report.passed):
            marked = report.skipped and name in self.marked
            self.results[name] = "marked" if marked else report.outcome

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        service.send(
            event="end",
            results=self.results,
            exit_code=int(exitstatus),
            matched=sorted(self.matched),
            modules=sorted(self.modules),
            lines={
                service.relative(file): sorted(lines) for file, lines in list(self.lines.items())
            },
            patches=service.patches(self.hook_functions()) if self.options.get("audit") else [],
            replaced=service.replaced(_FUNCTIONS),
            opened=list(_OPENED),
        )

    def hook_functions(self) -> list[Any]:
        hooks = vars(self.plugins.hook).values()
        return [hook.function for each in hooks for hook in each.get_hookimpls()]


def _is_marked(item: Any, call: Any, report: Any) -> bool:
    """Return whether the test itself asked for this skip, and not the code under test."""
    owners = (getattr(item, "obj", None), getattr(item, "cls", None))
    flags = ("__unittest_skip__", "__unittest_expecting_failure__")
    if any(getattr(owner, flag, False) for owner in owners for flag in flags):
        return True
    if hasattr(report, "wasxfail") and item.get_closest_marker("xfail"):
        return True
    if report.when != "setup" or "empty parameter set" in str(report.longrepr):
        return False
    frames = call.excinfo.traceback if call.excinfo else ()
    files = {service.relative(each.path) for each in frames if str(each.path).startswith(_PROJECT)}
    own = (os.path.basename(item.nodeid.partition("::")[0]), "conftest.py")
    return all(os.path.basename(file) in own for file in files)


def _last_assertion(item: Any) -> Any:
    error = service.last_assertion(getattr(item, "function", None), item.name)
    if error.__traceback__ is None:
        return "AssertionError"
    try:
        raise error
    except AssertionError:
        return item.repr_failure(pytest.ExceptionInfo.from_current())
