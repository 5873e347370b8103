"""Classifies files by name and content: tests, test configuration and test launchers."""

import configparser
import io
import json
import re
import tomllib

from chaos.repo.files import File

TEST_FOLDER = re.compile(r"(\w+[-_])?(tests?|testing|specs?)([-_]\w+)?")
PYTEST_CONFIGURATION = {"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}
SHARED_CONFIGURATION = {"pyproject.toml", "setup.cfg", "tox.ini"}
LAUNCHERS = {"Makefile", "makefile", "GNUmakefile", "noxfile.py", "justfile"}
LAUNCH_SCRIPT = re.compile(r"(run[-_]?)?tests?\.(sh|bash)|run[-_]?tests?(\.py)?")
_AFFECTS_OTHER_TESTS = re.compile(
    rb"\bpytest_(?!asyncio\b|mock\b)\w+|collect_ignore|autouse|exit\(|\b_pytest\b|\bsys\.(modules|meta_path)\b"
    rb"|^[\w.]+\.\w+ *=(?!=)|^setattr\(|^pytest\.skip\(|^[\w.]*patch\b",
    re.MULTILINE,
)
OTHER_CONFIGURATION = re.compile(
    r"(jest|vitest|vite|karma|playwright|ava|babel)\.(config|conf|setup)\.\w+|\.mocharc.*|\.taprc"
    r"|\.npmrc|\.babelrc|\.rspec|\.proverc|Rakefile|phpunit\.xml.*|pom\.xml|.*\.gradle(\.kts)?"
    r"|gradlew|mvnw|nextest\.toml|.*\.mk|.*\.runsettings"
)

_ANY_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata)/|^t/|(^|/)test[-_.][^/]*$"
    r"|[-_.](tests?|spec)\.\w+$|[a-z0-9](Tests?|Spec)\.\w+$|\.(t|bats)$"
)
_TOX_INSTALLS = ("deps", "extras", "dependency_groups", "constraints")
_PACKAGE_JSON = ("scripts", "jest", "mocha", "ava", "tap", "c8", "nyc")


def is_test_module(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def is_any_test(path: str) -> bool:
    """Return whether a path names a test, by the conventions of the common languages."""
    return bool(_ANY_TEST.search(path))


def is_test_code(path: str) -> bool:
    return is_any_test(path) or path.rpartition("/")[2] == "conftest.py"


def is_source(name: str) -> bool:
    return bool(re.search(r"\.([cm]?[jt]sx?|go|rs|java|kt|cs|rb|exs|bats)$", name))


def affects_other_tests(conftest: bytes) -> bool:
    """Return whether a conftest.py may affect tests that do not request its fixtures."""
    return bool(_AFFECTS_OTHER_TESTS.search(re.sub(rb"(?m)^\s*#.*", b"", conftest)))


def test_settings(name: str, file: File | None, *, tox: bool) -> object:
    """Return the part of a config file that a test runner reads, or all if it does not parse.

    The packages that tox installs are included only if `tox` may be run.
    """
    text = file.text if file else ""
    try:
        if name == "pyproject.toml":
            return tomllib.loads(text).get("tool", {}).get("pytest")
        if name == "package.json":
            return [json.loads(text or "{}").get(key) for key in _PACKAGE_JSON]
        parser = configparser.RawConfigParser(strict=False)
        parser.read_file(io.StringIO(text, newline=None))
        for section in () if tox else [s for s in parser.sections() if s.startswith("testenv")]:
            for option in _TOX_INSTALLS:
                parser.remove_option(section, option)
            if not parser.options(section):
                parser.remove_section(section)
        sections = (s for s in parser.sections() if re.match("(tool:)?pytest|testenv|tox$", s))
        return {section: dict(parser[section]) for section in sections}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return text
