"""Tells the data files that tests compare with from those that the code under test reads."""

import posixpath
import re
from collections.abc import Callable, Collection
from functools import cached_property

from chaos.repo.command_result import FileRead
from chaos.repo.file_roles import is_source
from chaos.repo.files import Files, folders_of
from chaos.repo.import_graph import ImportGraph, name_of

_EXPECTED_WORD = re.compile(
    r"(?<![a-z])(expect(ed|ations?)?|goldens?|snap(shot)?s?|baselines?|approved|ambr)(?![a-z])"
)
_OUTPUT_WORD = re.compile(
    r"(?<![a-z])((expected|goldens?|approved)(?![a-z])|(snapshot|baseline)s/)"
)
# A test may check these against the code, as for a version number, and a fix then edits both.
_PROJECT_FILE = re.compile(
    r"(readme|change(s|log)|history|news|version|licen[cs]e)(\.(md|rst|txt))?|requirements.*\.txt"
    r"|pyproject\.toml|setup\.cfg|package\.json|.*\.lock",
    re.IGNORECASE,
)
_OTHER_CODE = (".py", ".pyi", ".pyx", ".c", ".h", ".cc", ".cpp", ".so", ".sh")
_READS = rb"(readFile|ReadFile|require\(|import |include_str|File\.read|readString).*"
_EDGE = rb"[\"'`/]"
_IMPORT = re.compile(rb"^\s*(?:from|import) .*", re.MULTILINE)
_RUNS_PROGRAMS = re.compile(rb"\b(subprocess|runpy|importlib|os\.system|os\.popen|pytester)\b")


class ExpectedData:
    """Classifies a repo's files by who opened them in test runs, and else by who names them."""

    def __init__(
        self, files: Files, is_test: Callable[[str], bool], imports: ImportGraph, test_command: str
    ) -> None:
        self._files, self._is_test, self._imports = files, is_test, imports
        self._command = set(re.findall(r"[\w.-]+", test_command))

    def includes(self, path: str, reads: Collection[FileRead]) -> bool:
        """Return whether the tests compare with a file that is kept outside their folders."""
        if self._is_test(path) or _PROJECT_FILE.fullmatch(posixpath.basename(path)):
            return False
        named_as_expected = bool(_EXPECTED_WORD.search(path.lower()))
        reads = [read for read in reads if read.path == path]
        by_code = any(read.reader and not self._is_test(read.reader) for read in reads)
        by_tests = bool(reads) and not by_code
        if _is_code(path):
            # A `snapshot.c` or a `baseline.sh` is more likely to be the code under test.
            is_output = _OUTPUT_WORD.search(path.lower()) and by_tests and self._is_never_run(path)
            return bool(is_output) or (named_as_expected and self._is_module_of_values(path))
        if named_as_expected:
            # A test may also hand it to a loader in the code, or to `diff`.
            folders = filter(_EXPECTED_WORD.search, path.split("/")[:-1])
            words = [posixpath.basename(path), *folders]
            given = reads or any(
                w in self._command or self._named_in(self._tests, w) for w in words
            )
            return by_tests or (bool(given) and not any(map(self._named_by_code, words)))
        name = posixpath.basename(path)
        # Nothing watches the tests of other languages, so go by a line that reads the file.
        others = [test for test in self._tests if not test.endswith(".py")]
        compared = (
            by_tests and any(map(self._compares, reads))
            if reads
            else self._named_in(others, name, _READS + _EDGE)
        )
        return bool(compared) and not self._named_by_code(name)

    @cached_property
    def _tests(self) -> list[str]:
        return [path for path in self._files if _is_code(path) and self._is_test(path)]

    @cached_property
    def _code(self) -> list[str]:
        return [path for path in self._files if _is_code(path) and not self._is_test(path)]

    def _compares(self, read: FileRead) -> bool:
        """Return whether a test that read a file did so to check code, and not the file itself."""
        if read.through_package:
            # A web framework serves the app's own files, with none of the app's code on the stack.
            folders = list(folders_of(read.path))
            in_app = any(
                f"{folder}__init__.py" in self._files or folder.endswith(("static/", "templates/"))
                for folder in folders
            )
            stem = name_of(read.path).partition(".")[0]
            words = [stem, *(folder.split("/")[-2] for folder in folders)]
            named = (self._named_in(self._tests, word, after=rb"[.\"'/]") for word in words)
            if in_app or not any(named):
                return False
        # A helper or a fixture reads on behalf of any test.
        is_own = posixpath.basename(read.reader).startswith("test_")
        conftests = [test for test in self._tests if name_of(test) == "conftest"]
        return self._runs_code([read.reader, *conftests] if is_own else self._tests)

    def _runs_code(self, tests: list[str]) -> bool:
        sources = [self._files[test].data for test in tests if test in self._files]
        if any(map(_RUNS_PROGRAMS.search, sources)):
            return True
        modules = {name_of(path) for path in self._files if path.endswith(".py")}
        modules |= {name_of(path).partition(".")[0] for path in self._code}
        modules |= {folder.split("/")[-2] for path in self._code for folder in folders_of(path)}
        lines = (line for source in sources for line in _IMPORT.findall(source))
        words = {word.decode() for line in lines for word in re.findall(rb"\w+", line)}
        return not modules.isdisjoint(words)

    def _named_by_code(self, name: str) -> bool:
        """Return whether code that is in use names a file. A script that regenerates it is not."""
        return any(map(self._is_used, self._named_in(self._code, name)))

    def _is_used(self, source: str) -> bool:
        name = posixpath.basename(source)
        if not name.endswith(".py") or name == "__main__.py":
            return True
        run_by_tests = self._named_in(self._tests, name, rb"[\"' /]", b"")
        return bool(run_by_tests or self._imports.importers_of(name_of(source)) - {source})

    def _named_in(
        self, sources: list[str], name: str, before: bytes = _EDGE, after: bytes = _EDGE
    ) -> list[str]:
        word = name.encode("utf-8", "surrogateescape")
        pattern = re.compile(before + re.escape(word) + after)
        found = (path for path in sources if word in self._files[path].data)
        return [path for path in found if pattern.search(self._files[path].data)]

    def _is_never_run(self, source: str) -> bool:
        """Return whether a source file is only text, like the output of a formatter or generator.

        A test may also read code that is in use, to check its style or its licence.
        """
        folder, name = posixpath.split(source)
        if posixpath.join(folder, "__init__.py") in self._files or self._named_by_code(name):
            return False
        stem = name.partition(".")[0].encode("utf-8", "surrogateescape")
        texts = (self._files[path].data for path in (*self._code, *self._tests))
        lines = (line for text in texts if stem in text for line in _IMPORT.findall(text))
        return not any(stem in re.findall(rb"\w+", line) for line in lines)

    def _is_module_of_values(self, path: str) -> bool:
        if not path.endswith(".py") or re.search(rb"(?m)^\s*(def|class) ", self._files[path].data):
            return False
        importers = self._imports.importers_of(name_of(path)) - {path}
        return bool(importers) and all(map(self._is_test, importers))


def _is_code(path: str) -> bool:
    return path.endswith(_OTHER_CODE) or is_source(path)
