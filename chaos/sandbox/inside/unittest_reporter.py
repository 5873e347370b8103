"""Exchanges unittest's results with the CI service.

Every Python loads this as it starts, so it imports nothing until unittest is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from . import report_client as service


class _ImportWatcher:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "unittest" or "_pytest" in sys.modules:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name)
        if spec is None or not str(spec.origin).startswith(os.path.dirname(os.__file__)):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            execute(module)
            _install(module)

        spec.loader.exec_module = exec_module
        return spec


def _install(unittest: Any) -> None:
    global service
    try:
        service = __import__("_ci_client")
    except Exception:  # The project has a module with the name of a standard one.
        return
    run, functions, opened = (
        unittest.TextTestRunner.run,
        service.functions_of(),
        service.watch_files(),
    )

    def reported_run(runner: Any, test: Any) -> Any:
        if service.is_nested() or "_ci_report" in sys.modules:
            return run(runner, test)
        session = _UnittestRun(runner, test)
        os.environ[service.IN_UNITTEST] = "1"
        try:
            result = run(runner, test)
        finally:
            os.environ.pop(service.IN_UNITTEST, None)
            vars(runner).pop("_makeResult", None)
        service.send(
            event="end",
            runner="unittest",
            results=session.outcomes(result),
            exit_code=int(not result.wasSuccessful()),
            matched=sorted(session.matched),
            modules=sorted({name.partition("::")[0] for name in session.tests if "::" in name}),
            patches=service.patches() if session.options.get("audit") else [],
            replaced=service.replaced(functions),
            opened=list(opened),
        )
        return result

    unittest.TextTestRunner.run = reported_run


class _UnittestRun:
    def __init__(self, runner: Any, suite: Any) -> None:
        self.options = service.send(event="start")
        self.tests = {_name(test): test.id() for test in _cases(suite)}
        self.passed: list[str] = []
        self.matched: set[str] = set()
        make_result = runner._makeResult
        runner._makeResult = lambda: self.watch(make_result())

    def watch(self, result: Any) -> Any:
        add_success = result.addSuccess

        def on_success(test: Any) -> None:
            name = _name(test)
            failing = self.options.get("failing", ())
            matched = [each for each in failing if f"{name}::".startswith(f"{each}::")]
            self.matched.update(matched)
            if matched:
                method = test._testMethodName
                error = service.last_assertion(getattr(type(test), method, None), method)
                result.addFailure(test, (AssertionError, error, error.__traceback__))
            else:
                self.passed.append(name)
                add_success(test)

        result.addSuccess = on_success
        return result

    def outcomes(self, result: Any) -> dict[str, str]:
        outcomes = dict.fromkeys(self.passed, "passed")
        for outcome, tests in (
            ("skipped", [test for test, _ in result.skipped]),
            ("marked", [test for test, _ in result.skipped if _has_skip_mark(test)]),
            ("marked", [test for test, _ in result.expectedFailures]),
            ("failed", [test for test, _ in (*result.failures, *result.errors)]),
            ("failed", result.unexpectedSuccesses),
        ):
            for test in tests:
                outcomes.update(dict.fromkeys(self.names(test), outcome))
        return outcomes

    def names(self, test: Any) -> list[str]:
        """Return the tests that a result is about: a subtest's own, or all of a failed set-up."""
        if type(test).__name__ != "_ErrorHolder":
            return [_name(getattr(test, "test_case", test) if hasattr(test, "params") else test)]
        group = test.id().partition("(")[2].rstrip(")") + "."
        names = [name for name, dotted in self.tests.items() if dotted.startswith(group)]
        return names or [test.id()]


def _cases(suite: Any) -> Iterator[Any]:
    if hasattr(suite, "id"):
        yield suite
    else:
        for each in getattr(suite, "_tests", ()):
            yield from _cases(each)


def _has_skip_mark(test: Any) -> bool:
    method = getattr(test, getattr(test, "_testMethodName", ""), None)
    return any(getattr(owner, "__unittest_skip__", False) for owner in (type(test), method))


def _name(test: Any) -> str:
    """Return the id that pytest gives a test, or that of its file if it did not load."""
    kind, method = type(test), getattr(test, "_testMethodName", "")
    if kind.__module__ == "unittest.loader":
        module = method.replace(".", os.sep) + ".py"
        files = [os.path.join(folder, module) for folder in sys.path]
        # Of a dotted name on the command line, unittest keeps only the last part.
        words = (word.replace(os.sep, ".").split(".") for word in sys.argv[1:])
        files += [os.path.join(*w[: w.index(method)], module) for w in words if method in w]
        return next(map(service.relative, filter(os.path.isfile, files)), method)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not file or service.relative(file).startswith(".."):
        return str(test.id())
    return f"{service.relative(file)}::{kind.__name__}::{method}"


if __name__ == "_ci_unittest":
    sys.meta_path.insert(0, _ImportWatcher())
