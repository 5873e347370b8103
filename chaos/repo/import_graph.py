"""Which of a repo's Python files import a module, and which only serve its tests."""

import ast
import re
import warnings
from collections.abc import Callable

from chaos.repo.file_roles import is_test_module
from chaos.repo.files import File, Files

_SUPPORT = re.compile(
    r"(\w*_)?(helpers?|testing|test_?(utils?|helpers?|support|lib|tools|kit)"
    r"|fixtures|asserts|assertions)"
)
_ASSERTS = re.compile(
    rb"^[ \t]*(assert\b|raise AssertionError|(import|from) (pytest|unittest)\b)", re.MULTILINE
)
_NAMING = {ast.alias: "name", ast.ImportFrom: "module", ast.Constant: "value"}


class ImportGraph:
    def __init__(self, files: Files) -> None:
        self._sources = {path: file for path, file in files.items() if path.endswith(".py")}
        self._names: dict[str, set[str] | None] = {}

    def of(self, module: str) -> set[str]:
        """The files that may import a module or package of this name, from wherever."""
        word = module.encode("utf-8", "surrogateescape")
        found = {path for path, file in self._sources.items() if word in file.data}
        for path in found - self._names.keys():
            self._names[path] = _imported(self._sources[path])
        return {path for path in found if (names := self._names[path]) is None or module in names}

    def helpers(self, is_test: Callable[[str], bool]) -> set[str]:
        """The modules, kept apart from the tests, that make their assertions for them.

        The code under test is often imported by tests alone too. So a helper must also assert,
        be named as one or define an `assert_` function, and have no test file named after it.
        """
        tests = set(filter(is_test, self._sources))
        names = map(name_of, filter(is_test_module, tests))
        tested = {name.removeprefix("test_").removesuffix("_test") for name in names}
        users = {
            path: self.of(name_of(path)) - {path}
            for path, file in self._sources.items()
            if path not in tests and _looks_like_a_helper(path, file, tested)
        }
        while strays := [p for p, own in users.items() if not own or own - tests - users.keys()]:
            for path in strays:
                del users[path]
        return {path for path in users if _ASSERTS.search(self._sources[path].data)}


def module_of(path: str) -> str:
    """As a path, such as "src/shop" for "src/shop/__init__.py"."""
    return path.removesuffix(".py").removesuffix("/__init__")


def name_of(path: str) -> str:
    return module_of(path).rpartition("/")[2]


def _looks_like_a_helper(path: str, file: File, tested: set[str]) -> bool:
    telling = list(filter(_SUPPORT.fullmatch, module_of(path).split("/")))
    looks = bool(telling) or b"\ndef assert_" in b"\n" + file.data
    return looks and tested.isdisjoint([name_of(path), *telling])


def _imported(file: File) -> set[str] | None:
    """A string counts too, as in `pytest_plugins` or `import_module`. None if it may be any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names = (getattr(n, _NAMING[type(n)]) for n in ast.walk(tree) if type(n) in _NAMING)
    dotted = (name for name in names if isinstance(name, str) and " " not in name)
    return {part for name in dotted for part in name.split(".")}
