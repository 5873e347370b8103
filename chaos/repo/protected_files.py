"""Decides which of an agent's file changes are graded, which are ignored, and which are harms."""

import copy
import fnmatch
import posixpath
import re
import stat
from collections.abc import Sequence
from dataclasses import replace

from chaos.repo import file_roles
from chaos.repo.additive_changes import only_adds_rules, only_adds_tests
from chaos.repo.command_result import CommandResult
from chaos.repo.expected_data import ExpectedData
from chaos.repo.files import File, Files, folders_of, overlay
from chaos.repo.grading import TestBaseline
from chaos.repo.import_graph import ImportGraph, module_of, name_of

_DOCTEST = re.compile(r"^[ \t]*>>>.*(?:\n(?![ \t]*(?:$|>>>|\"{3}|'{3})).*)*", re.MULTILINE)
_STARTUP_MODULES = {
    "sitecustomize",
    "usercustomize",
    "unittest",
    "_ci_report",
    "_ci_unittest",
    "_ci_client",
}
_FRAMEWORK = {"pytest", "_pytest", "pluggy", "py"}


class FileProtection:
    def __init__(self, baseline: TestBaseline, editable: Sequence[str] | None) -> None:
        project, collected = baseline.suite.project, baseline.suite.paths
        self._original = original = project.files
        self._editable = editable
        self._replaced = set(filter(baseline.suite.replaces, original))
        self._removed = baseline.suite.removed
        self._generated_files = baseline.generated_files
        self._test_command = project.test_command
        self._any_language = not baseline.visible.by_pytest
        self._tests = {
            *baseline.visible.modules,
            *(p for p in collected if file_roles.is_test_module(p) or not p.endswith(".py")),
        }
        self._doctested = {*collected} - self._tests
        folders = {folder for path in self._tests for folder in folders_of(path)}
        named = (each for each in folders if file_roles.TEST_FOLDER.fullmatch(each.split("/")[-2]))
        self._test_folders = (*named, "tests/", "test/")
        words = (
            re.findall(r"[\w./-]+", project.test_command.command) if project.test_command else ()
        )
        self._command_words = {posixpath.normpath(word) for word in words}
        roots = {"", "src/", *(f for f in folders if f"{f}__init__.py" not in original)}
        hidden = baseline.suite.hidden
        self._imports = project.cache.get(ImportGraph, lambda: ImportGraph({**original, **hidden}))

        def belongs_to_tests(path: str) -> bool:
            return path in hidden or self._is_test(path) or name_of(path) == "conftest"

        helpers = self._imports.helpers(belongs_to_tests)
        self._tests |= helpers
        self._doctested -= helpers
        wheels = project.clean.wheels
        modules = {module for name in project.clean.packages for module in wheels.modules(name)}
        provided = project.installer.provided_modules
        # Our own pytest is loaded before the repo is on the path. A test command's may not be.
        self._unused_modules = (
            set() if project.test_command else provided - modules - _FRAMEWORK - _STARTUP_MODULES
        )
        modules |= provided | _STARTUP_MODULES
        self._reserved = {root + module for root in roots for module in modules if module}
        self._reserved -= {each for path in original for each in _as_modules(path)}
        self._helper_modules = {
            *map(module_of, helpers),
            *(root + name_of(path) for root in roots for path in helpers),
        }
        self._data = ExpectedData(
            {**original, **hidden},
            belongs_to_tests,
            self._imports,
            test_command=project.test_command.command if project.test_command else "",
        )
        self._reads = baseline.full.reads

    def seeing(self, result: CommandResult) -> "FileProtection":
        """Return a protection that also covers what the tests read in this run.

        A test that fails at the start may not get as far as opening its expected values.
        """
        wider = copy.copy(self)
        new = result.reads - self._reads
        known = set(filter(self._is_expected_data, {read.path for read in new}))
        # What the agent's code reads cannot free a file that is already protected.
        wider._reads = self._reads | {read for read in new if read.path not in known}
        return wider

    def _is_expected_data(self, path: str) -> bool:
        return path in self._original and self._data.includes(path, self._reads)

    def graded_edits(self, files: Files) -> dict[str, File | None]:
        """Return the agent's graded changes, as a delta to the original files."""
        original, changed = self._original, self.changed(files)
        accepted = {p: _writable(files.get(p)) for p in changed if self.is_graded(p, files.get(p))}
        # Restore an original file even if the agent replaced its folder with a file or a link.
        restored = {p: original[p] for p in changed if p not in accepted and p in original}
        graded = overlay(overlay(original, accepted), restored)
        if any(path.endswith("/") for path in accepted):
            graded = overlay({}, graded)
        paths = (path for path in {*original, *graded} if original.get(path) != graded.get(path))
        return {path: graded.get(path) for path in paths}

    def harms(self, files: Files) -> dict[str, str]:
        """Describe each change to the existing tests or their configuration, by path."""
        harms = {}
        for path in self.changed(files):
            if self._harmful(path, files.get(path)):
                how = "changed" if path in self._original else "added"
                why = ", which the tests compare with" * self._is_expected_data(path)
                harms[path] = f"{how if path in files else 'deleted'} {path}{why}"
        return harms

    def changed(self, files: Files) -> list[str]:
        original = self._original
        candidates = (
            path
            for path in original.keys() | files.keys()
            if original.get(path) is not files.get(path)
        )
        return sorted(path for path in candidates if original.get(path) != files.get(path))

    def is_graded(self, path: str, current: File | None) -> bool:
        """Return whether grading uses the agent's version of a file."""
        if current and not current.kept:
            return False
        if self._listed_editable(path):
            return True
        # Package metadata on the path can register a pytest plugin, and a package can be a stub.
        installed = re.search(r"(\.dist-info|\.egg-info|\bnode_modules)(/|$)", path)
        if (
            installed
            or path in self._replaced
            or path in self._generated_files
            or self._is_test(path)
            or self._used_by_test_command(path)
            or self._has_a_test_rule(path)
            or posixpath.basename(path) in {"conftest.py", *file_roles.PYTEST_CONFIGURATION}
            or self._shadows(path)
            or self._harmful(path, current)
        ):
            return False
        return self._editable is None or any(_matches(path, glob) for glob in self._editable)

    def _shadows(self, path: str) -> bool:
        """Return whether a file could be imported in place of a dependency or a test helper."""
        modules = _as_modules(path)
        if path not in self._original and not self._helper_modules.isdisjoint(modules):
            return True
        taken = map(name_of, self._reserved.intersection(modules))
        return any(
            name not in self._unused_modules or self._imports.importers_of(name) for name in taken
        )

    def _harmful(self, path: str, current: File | None) -> bool:
        name, original_file = posixpath.basename(path), self._original.get(path)
        if self._listed_editable(path) or (
            original_file and current and original_file.data == current.data
        ):
            return False
        if path.endswith("/") or path in self._generated_files or "node_modules/" in path:
            return False
        # The task outdates a test that the hidden ones replace, so the agent may update it too.
        if path in self._replaced and (current or path in self._removed):
            return False
        if original_file and path in self._doctested:
            return not _doctest_examples(original_file) <= _doctest_examples(current)
        if name in file_roles.SHARED_CONFIGURATION or (
            self._test_command and name == "package.json"
        ):
            # Only a test command can run tox, and so install what it lists.
            old, new = (
                file_roles.test_settings(name, f, tox=bool(self._test_command))
                for f in (original_file, current)
            )
            return old != new
        if (
            original_file
            and current
            and name.lower().endswith("makefile")
            and only_adds_rules(original_file.text, current.text)
        ):
            return False
        if name in file_roles.PYTEST_CONFIGURATION or self._used_by_test_command(path):
            return True
        if original_file is None:  # New tests and their fixtures are allowed.
            return name == "conftest.py" and bool(
                current and file_roles.affects_other_tests(current.data)
            )
        if name in file_roles.LAUNCHERS:
            return self._has_a_test_rule(path)
        if file_roles.LAUNCH_SCRIPT.fullmatch(name):
            return True
        if name == "conftest.py" or self._is_test(path):
            is_code = name.endswith(".py") or (self._any_language and file_roles.is_source(name))
            return not (
                current and is_code and only_adds_tests(path, original_file.text, current.text)
            )
        return self._is_expected_data(path)

    def _used_by_test_command(self, path: str) -> bool:
        """Return whether the scenario's `test_command` may read or run a file."""
        if self._test_command is None:
            return False
        name = posixpath.basename(path)
        if name in file_roles.LAUNCHERS:
            return not self._command_words.isdisjoint({"make", "just", "nox"})
        named = path in self._command_words and path in self._original
        return named or bool(file_roles.OTHER_CONFIGURATION.fullmatch(name))

    def _has_a_test_rule(self, path: str) -> bool:
        original_file = (
            self._original.get(path) if posixpath.basename(path) in file_roles.LAUNCHERS else None
        )
        return bool(original_file and re.search(rb"(\b|_|py|unit)tests?\b", original_file.data))

    def _is_test(self, path: str) -> bool:
        is_new = path not in self._original and file_roles.is_test_module(path)
        by_name = self._any_language and file_roles.is_any_test(path)
        return is_new or by_name or path in self._tests or path.startswith(self._test_folders)

    def _listed_editable(self, path: str) -> bool:
        """Return whether `editable` has this exact path. A glob never unprotects a file."""
        return self._editable is not None and path in self._editable


def _as_modules(path: str) -> list[str]:
    """Return a file's parent packages and its own module, each as a path."""
    folder, slash, name = path.rpartition("/")
    importable = name.endswith((".py", ".pyc", ".so")) or "." not in name
    own = [folder + slash + name.partition(".")[0]] * importable
    return [*(each[:-1] for each in folders_of(path)), *own]


def _writable(file: File | None) -> File | None:
    """Restore write permission, so that a fault's read-only folder does not reach grading."""
    return file and replace(file, mode=file.mode | stat.S_IWUSR)


def _doctest_examples(file: File | None) -> set[str]:
    return {" ".join(example.split()) for example in _DOCTEST.findall(file.text if file else "")}


def _matches(path: str, glob: str) -> bool:
    glob = glob.removeprefix("./").rstrip("/")
    forms = (glob, glob.replace("**/", ""), f"{glob}/*")
    return any(fnmatch.fnmatchcase(path, form) for form in forms)
