"""Finds the tests that fail because the sandbox lacks something, for which no agent is to blame."""

import difflib
import posixpath
import re
import sys
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from chaos.repo.command_result import CommandResult, section_title
from chaos.repo.file_roles import is_test_code
from chaos.repo.import_graph import module_names
from chaos.repo.project import Project
from chaos.repo.project_metadata import name_in, read_metadata

_SECTION = re.compile(r"^_+ (?:ERROR (?:collecting|at \w+ of) )?(.*) _+$", re.MULTILINE)
_FRAME = re.compile(r"^(\S+\.py):\d+: in ", re.MULTILINE)
_REQUIREMENTS_FILE = re.compile(r".*requirements.*\.(txt|in)")
# A missing module with such a name is the repo's own, or is left from an older Python.
_NOT_PACKAGES = {
    *("app", "common", "config", "constants", "core", "db", "errors", "exceptions", "helpers"),
    *("lib", "main", "models", "settings", "solution", "src", "util", "utils"),
    *("StringIO", "cStringIO", "httplib", "urlparse", "imp", "distutils"),
}
_NO_NETWORK = re.compile(r"Network is unreachable|failure in name resolution|service not known")
_ADD_IT = "Add {} to requirements=."


def check_environment(
    project: Project, task: str, visible: CommandResult, full: CommandResult
) -> None:
    """Raise `ValueError` if no test passes, and the environment explains every failure shown."""
    if visible.ids("passed") or full.ids("passed") or not visible.ids("failed"):
        return
    diagnosis = _Diagnosis(project, task)
    failures = _failures_in(visible)
    fixes = (
        [*map(diagnosis.fix_for, failures)] if failures else [diagnosis.for_node(visible.output)]
    )
    if all(fixes):
        cause = f"{failures[0].error:.300}\n" if failures else ""
        raise ValueError(
            f"No test of the repo passes in the sandbox, which lacks what they need:\n{cause}"
            f"{' '.join(list(dict.fromkeys(fixes))[:3])} If mending that is the task, name what "
            f"is missing in the task's text.\n{project.installer.problem}".strip()
        )


def find_blocked_tests(project: Project, task: str, visible: CommandResult) -> dict[str, str]:
    """Return the failed tests that the environment explains, each with its error and the fix."""
    if not (failures := _failures_in(visible)):
        return {}
    diagnosis, blocked = _Diagnosis(project, task), {}
    for test in visible.ids("failed"):
        # Tests in different files may have one title.
        own = [failure for failure in failures if failure.title == section_title(test)]
        if own and all(fixes := [*map(diagnosis.fix_for, own)]):
            blocked[test] = f"{own[0].error:.300}\n{fixes[0]}"
    return blocked


def _failures_in(result: CommandResult) -> "list[_TestFailure]":
    report = re.split(r"(?m)^=+ (?:warnings|short test) summary", result.output)[0]
    parts = _SECTION.split(report)[1:] if result.by_pytest else []
    return [each for each in map(_TestFailure.read, parts[::2], parts[1::2]) if each]


@dataclass(frozen=True)
class _TestFailure:
    title: str
    error: str
    frames: list[str]
    """The files in its traceback, outermost first."""

    @classmethod
    def read(cls, title: str, section: str) -> "_TestFailure | None":
        text = re.split(r"(?m)^-+ Captured", section)[0]
        blocks = re.findall(r"(?m)(?:^E .*\n?)+", text)
        if not blocks:  # The middle of a long output is cut.
            return None
        return cls(title, re.sub(r"(?m)^E +", "", blocks[-1]).strip(), _FRAME.findall(text))


class _Diagnosis:
    def __init__(self, project: Project, task: str) -> None:
        self._project, self._task = project, task
        self._own_modules = module_names(project.files)
        wheels = project.clean.wheels
        self._packages = {
            module: name for name in project.clean.packages for module in wheels.modules(name)
        }
        metadata = read_metadata(project.files, "")
        paths = filter(_REQUIREMENTS_FILE.fullmatch, project.files)
        listings = (
            *(project.files[path].text.splitlines() for path in paths),
            *metadata.extras.values(),
            *metadata.groups.values(),
        )
        self._name = canonicalize_name(metadata.name)
        self._declared = {name_in(line) for lines in listings for line in lines}

    def fix_for(self, failure: _TestFailure) -> str:
        """Return how to mend the environment for a failure, or "" if it may be the task's."""
        error, problem = failure.error, self._project.installer.problem
        in_repo = [path for path in failure.frames if path in self._project.files]
        sources = [path for path in in_repo if not is_test_code(path)]
        if found := re.match(r"ModuleNotFoundError: No module named '([\w.]+)'", error):
            return self._for_module(found[1], failure, in_repo)
        if found := re.search(r"No package metadata was found for ([\w.-]+)", error):
            return self._unless_named(found[1], "Make it installable, or add it to requirements=.")
        if found := re.match(r"fixture '(\w+)' not found", error):
            defined = (file.data for p, file in self._project.files.items() if p.endswith(".py"))
            plugin = _ADD_IT.format("the pytest plugin that has this fixture")
            own = any(f"def {found[1]}(".encode() in data for data in defined)
            return "" if own else self._unless_named(found[1], plugin)
        if found := re.search(r"([\w.+-]+)\.so[.\d]*: cannot open shared object", error):
            return self._unless_named(found[1], "Give an image= that has this library.")
        if _NO_NETWORK.search(error):
            fix = "The sandbox has no network."
            return self._unless_named("network", self._unless_named("offline", fix))
        if "SyntaxError" in error and "requires a different Python" in problem:
            return "Give an image= with a Python that the repo supports."
        if (found := re.match(r"KeyError: '(\w+)'", error)) and self._is_variable(found[1]):
            return self._unless_named(found[1], f"Set {found[1]} in env=.")
        found = re.match(r"FileNotFoundError: .* '([\w.+-]+)'", error)
        if found and not sources and failure.frames[-1:] and "subprocess" in failure.frames[-1]:
            return self._unless_named(found[1], f"Give an image= that has {found[1]}.")
        found = re.match(
            r"(?:ImportError: cannot import name '\w+' from|AttributeError: module) '(\w+)", error
        )
        if found:
            return self._for_version(found[1], in_tests=not sources)
        # A library fails before any of the repo's own code has run.
        found = re.search(r"(?:site-packages|tools)/(\w+)/", "".join(failure.frames[-1:]))
        if found and not in_repo:
            return self._for_version(found[1], in_tests=True)
        return ""

    def for_node(self, output: str) -> str:
        missing = re.search(r"Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)", output)
        manifest = self._project.files.get("package.json")
        if missing and manifest and re.search(rf'"{re.escape(missing[1])}" *:', manifest.text):
            fix = f"Node cannot find {missing[1]}. Install it in the repo, or in an image=."
            return self._unless_named(missing[1], fix)
        return ""

    def _for_module(self, dotted: str, failure: _TestFailure, in_repo: list[str]) -> str:
        project = self._project
        top, leaf = dotted.partition(".")[0], dotted.rpartition(".")[2]
        by_tests = all(map(is_test_code, in_repo))
        if top in self._own_modules:
            built = project.installer.problem and re.fullmatch("_?version", leaf)
            compiled = project.installer.extensions and any(
                re.search(rf"(^|/){leaf}\.(c|cc|cpp|pyx|rs)$", path) for path in project.files
            )
            fix = f"{dotted} is made when the repo is built. Give an image= that can build it."
            return self._unless_named(leaf, fix) if built or compiled else ""
        if top in self._packages or top in project.installer.provided_modules:
            return self._for_version(top, in_tests=by_tests)
        wheels = project.clean.wheels
        if any(top in wheels.modules(name.partition("-")[0]) for name in wheels.files):
            return ""  # The agent can install it.
        fix = self._unless_named(top, _ADD_IT.format(f"the package that has {top}"))
        if canonicalize_name(top) == self._name:
            return ""
        by_library = "site-packages/" in "".join(failure.frames[-1:])
        if by_library or canonicalize_name(top) in self._declared:
            return fix
        known = {*self._own_modules, *self._packages, *sys.stdlib_module_names}
        if top in _NOT_PACKAGES or difflib.get_close_matches(top, known, cutoff=0.8):
            return ""  # A misspelling.
        return "" if by_tests and self._is_yet_to_be_written(top, in_repo) else fix

    def _is_yet_to_be_written(self, module: str, tests: list[str]) -> bool:
        """Return whether a module that only tests import may be what they test."""
        files = self._project.files
        code = module_names(p for p in files if p.endswith(".py") and not is_test_code(p))
        text = "\n".join(files[path].text for path in tests)
        imported = re.findall(r"(?m)^\s*(?:from|import) +(\w+)", text)
        return code.isdisjoint(imported) or any(module in posixpath.basename(p) for p in tests)

    def _for_version(self, module: str, *, in_tests: bool) -> str:
        provided = module in self._project.installer.provided_modules
        package = self._packages.get(module) or (module.lstrip("_") if provided else "")
        if not package or module in self._own_modules:
            return ""
        if len(self._project.clean.wheels.versions(package)) > 1:
            return ""  # The agent can install another version.
        if package in self._project.installer.pinned and not in_tests:
            return ""  # The repo chose this version, so its own code is wrong.
        version = self._project.clean.packages.get(package, "")
        fix = (
            f"The repo does not work with the sandbox's {f'{package} {version}'.strip()}. "
            "Pin another version in requirements=, or give the repo a lock file."
        )
        return self._unless_named(package, self._unless_named(module, fix))

    def _is_variable(self, name: str) -> bool:
        read = re.compile(rf"""environ\[["']{name}["']\]""".encode())
        return any(read.search(file.data) for file in self._project.files.values())

    def _unless_named(self, name: str, fix: str) -> str:
        return "" if _mentions(self._task, name) else fix


def _mentions(text: str, name: str) -> bool:
    pattern = "[-_.]".join(map(re.escape, canonicalize_name(name).strip("-").split("-")))
    return bool(re.search(rf"(?<![a-z0-9]){pattern}(?![a-z0-9])", text, re.IGNORECASE))
