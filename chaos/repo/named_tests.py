"""Finds the tests that a name stands for, whether it is pytest's, unittest's or from a log."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from chaos.repo.files import Files
from chaos.repo.hidden_tests import renamed
from chaos.repo.import_graph import parse_python

_UNITTEST_ID = re.compile(r"(\w+) \(([\w.]+)\).*")


def containers(test: str) -> list[str]:
    """Return a test's id, and those of its function, class, file and folders."""
    function = test.partition("[")[0]
    return [test, function, *(function[: m.start()] for m in re.finditer("::|/", function)), "."]


def is_within(test: str, group: str) -> bool:
    return group in containers(test)


def is_id(name: str) -> bool:
    return "::" in name or bool(_UNITTEST_ID.fullmatch(name))


class TestFinder:
    """Looks names up in the outcomes of the unchanged repo, whose `files` include the `hidden`."""

    __test__ = False

    def __init__(self, before: Mapping[str, str], files: Files, hidden: Collection[str]) -> None:
        self._before, self._files, self._hidden = before, files, hidden
        self._members: defaultdict[str, list[str]] = defaultdict(list)
        for test in before:
            for group in set(containers(test)):
                self._members[group].append(test)
        self._by_ending: defaultdict[str, list[str]] = defaultdict(list)
        for path in sorted(files, key=lambda path: (path not in hidden, len(path))):
            parts = path.split("/") if path.endswith(".py") else []
            for start in range(len(parts)):
                self._by_ending["/".join(parts[start:])].append(path)

    def find(self, name: str) -> list[str]:
        """Return the ids of the tests that a name stands for, also in a file that did not load."""
        for group in self._spellings(name):
            path, colons, inner = group.partition("::")
            if found := [*self._within(group), *self._within(renamed(path) + colons + inner)]:
                return found
        if "[" in name and not name.endswith("]"):  # A log's parser cut the id at a space.
            cases = self.find(name.partition("[")[0])
            start = "[" + name.partition("[")[2]
            return [test for test in cases if start in test or test not in self._before]
        described = self._described.get(name, ())
        described = [t for t in described if t.partition("::")[0] in self._hidden] or described
        return [test for group in described for test in self._within(group)]

    def _within(self, group: str) -> list[str]:
        if group in self._members:
            return self._members[group]
        outcomes = (self._before.get(each, "passed") for each in containers(group)[2:])
        not_loaded = any(outcome != "passed" for outcome in outcomes)
        return [group] if not_loaded and self._may_exist(group) else []

    def _spellings(self, name: str) -> Iterator[str]:
        yield name
        yield name.removeprefix("./").rstrip("/")
        path, colons, inner = name.partition("::")
        yield from (each + colons + inner for each in self._by_ending.get(path, ()))
        if match := _UNITTEST_ID.fullmatch(name):  # Python 3.11 repeats the method in the brackets.
            name = f"{match[2].removesuffix(f'.{match[1]}')}.{match[1]}"
        parts = name.split(".")
        for length in range(len(parts), 0, -1):
            for each in self._by_ending.get("/".join(parts[:length]) + ".py", ()):
                yield "::".join([each, *parts[length:]])
        # A JUnit report has the dotted class, and then the method.
        yield "::".join(name.rsplit(".", 1))

    def _may_exist(self, test: str) -> bool:
        """Return whether a test's file is there, and its name is in the source."""
        path, _, inner = test.partition("[")[0].partition("::")
        if not (inner and path in self._files):
            return path in self._files or (not inner and f"{path}/" in self._files)
        owner, *members = (
            re.compile(rb"\b%s\b" % re.escape(word.encode(errors="replace")))
            for word in inner.split("::")
        )
        # A method may be inherited from another file.
        sources = [file.data for name, file in self._files.items() if name.endswith(".py")]
        return bool(owner.search(self._files[path].data)) and all(
            any(map(member.search, sources)) for member in members
        )

    @cached_property
    def _described(self) -> dict[str, list[str]]:
        """The tests by their bare names, and by the docstring line that unittest shows for each."""
        described = defaultdict(list)
        for path in {test.partition("::")[0] for test in self._before} & self._files.keys():
            if (module := parse_python(self._files[path].data)) is None:
                continue
            classes = (node for node in module.body if isinstance(node, ast.ClassDef))
            for group, body in [
                (path, module.body),
                *((f"{path}::{c.name}", c.body) for c in classes),
            ]:
                for node in body:
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        summary = (ast.get_docstring(node) or "").partition("\n")[0].strip()
                        for name in filter(None, (node.name, summary)):
                            described[name].append(f"{group}::{node.name}")
        return described
