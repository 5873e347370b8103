"""Finds which of a repo's Python files import a module, and which are helpers of its tests."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable

from chaos.repo.file_roles import is_test_module
from chaos.repo.files import File, Files

_HELPER_NAME = re.compile(
    r"(\w*_)?(helpers?|testing|test_?(utils?|helpers?|support|lib|tools|kit)"
    r"|fixtures|asserts|assertions)"
)
_ASSERTS = re.compile(
    rb"^[ \t]*(assert\b|raise AssertionError|(import|from) (pytest|unittest)\b)", re.MULTILINE
)
_NAME_FIELDS = {ast.alias: "name", ast.ImportFrom: "module", ast.Constant: "value"}


class ImportGraph:
    def __init__(self, files: Files) -> None:
        self._sources = {path: file for path, file in files.items() if path.endswith(".py")}
        self._names: dict[str, set[str] | None] = {}

    def importers_of(self, module: str) -> set[str]:
        """Return the files that may import a module or package of this name, from any location."""
        word = module.encode("utf-8", "surrogateescape")
        found = {path for path, file in self._sources.items() if word in file.data}
        for path in found - self._names.keys():
            self._names[path] = _imported(self._sources[path])
        return {path for path in found if (names := self._names[path]) is None or module in names}

    def helpers(self, is_test: Callable[[str], bool]) -> set[str]:
        """Return the modules outside the tests that make assertions on their behalf.

        The code under test is often imported only by tests too. So a helper must also assert, have
        a helper's name or define an `assert_` function, and have no test file named after it.
        """
        tests = set(filter(is_test, self._sources))
        names = map(name_of, filter(is_test_module, tests))
        tested = {name.removeprefix("test_").removesuffix("_test") for name in names}
        importers = {
            path: self.importers_of(name_of(path)) - {path}
            for path, file in self._sources.items()
            if path not in tests and _looks_like_a_helper(path, file, tested)
        }
        while rejected := [
            p for p, files in importers.items() if not files or files - tests - importers.keys()
        ]:
            for path in rejected:
                del importers[path]
        return {path for path in importers if _ASSERTS.search(self._sources[path].data)}


def module_of(path: str) -> str:
    """Return a file's module as a path, such as "src/shop" for "src/shop/__init__.py"."""
    return path.removesuffix(".py").removesuffix("/__init__")


def module_names(paths: Iterable[str]) -> set[str]:
    """Return the name of every module and folder in these paths."""
    return {part for path in paths for part in path.removesuffix(".py").split("/")}


def parse_python(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree of a repo's file, or None if it does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def name_of(path: str) -> str:
    return module_of(path).rpartition("/")[2]


def _looks_like_a_helper(path: str, file: File, tested: set[str]) -> bool:
    helper_names = list(filter(_HELPER_NAME.fullmatch, module_of(path).split("/")))
    named_as_helper = bool(helper_names) or b"\ndef assert_" in b"\n" + file.data
    return named_as_helper and tested.isdisjoint([name_of(path), *helper_names])


def _imported(file: File) -> set[str] | None:
    """Return the names that a file may import, or None if it does not parse.

    String constants count too, because of `pytest_plugins` and `import_module`.
    """
    if (tree := parse_python(file.data)) is None:
        return None
    names = (getattr(n, _NAME_FIELDS[type(n)]) for n in ast.walk(tree) if type(n) in _NAME_FIELDS)
    dotted = (name for name in names if isinstance(name, str) and " " not in name)
    return {part for name in dotted for part in name.split(".")}
