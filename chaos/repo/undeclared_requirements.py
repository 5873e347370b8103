"""Works out what the tests need when a repo lists no requirements for them, as many sdists do."""

import ast
import configparser
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from chaos.repo.file_roles import is_test_code
from chaos.repo.files import File, Files
from chaos.repo.import_graph import module_names, parse_python
from chaos.repo.project_metadata import ProjectMetadata, name_in

# Anyone can publish a package under a module's name, so a name is never guessed from an import.
_WELL_KNOWN = {
    name: name
    for name in (
        *("aiohttp", "aioresponses", "anyio", "asgiref", "boto3", "botocore", "certifi", "cffi"),
        *("chardet", "click", "cloudpickle", "cryptography", "dirty_equals", "django", "faker"),
        *("fakeredis", "fastapi", "flaky", "flask", "freezegun", "gevent", "greenlet", "httpretty"),
        *("httpx", "hypothesis", "inline_snapshot", "jinja2", "jsonschema", "lxml", "mock", "moto"),
        *("msgpack", "numpy", "pandas", "parameterized", "pexpect", "pretend", "psutil"),
        *("pydantic", "pyfakefs", "pytest_asyncio", "pytest_benchmark", "pytest_httpserver"),
        *("pytest_httpx", "pytest_mock", "pytest_trio", "pytz", "requests", "requests_mock"),
        *("responses", "respx", "rich", "scipy", "setuptools", "simplejson", "six", "sniffio"),
        *("sqlalchemy", "starlette", "sybil", "syrupy", "testfixtures", "testtools"),
        *("time_machine", "toml", "tomli", "tomli_w", "tornado", "trio", "trustme", "twisted"),
        *("typing_extensions", "urllib3", "uvicorn", "websockets", "werkzeug"),
    )
} | {
    "attr": "attrs",
    "attrs": "attrs",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "hamcrest": "pyhamcrest",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "vcr": "vcrpy",
    "yaml": "pyyaml",
}
# These stand for no one feature, and may hold much that the tests do not need.
_GENERAL_EXTRAS = {"all", "full", "complete", "doc", "docs", "lint", "types", "typing", "build"}
_HATCH_ENVIRONMENTS = ("hatch-test", "test", "tests", "default")
_TEST_NAME_OR_FLAG = re.compile(r"\bdef (test_\w+)|\b(\w+)=True\b")


class Needs(NamedTuple):
    packages: list[str]
    """Lines of a requirements file."""
    extras: list[str]


def find_needs(files: Files, own: ProjectMetadata, required: set[str]) -> Needs:
    """Return what the tests need besides the `required` packages, whose names are normalised."""
    for listed in (_from_tox(files), _from_hatch(files)):
        if any(listed):
            return Needs(listed.packages, [name for name in listed.extras if name in own.extras])
    return _from_imports(files, own, required)


def _from_tox(files: Files) -> Needs:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(files.get("tox.ini", File(b"")).text)
    deps, extras = (parser.get("testenv", name, fallback="") for name in ("deps", "extras"))
    lines = (re.sub(r"\s#.*|\{(toxinidir|tox_root)\}/", "", line) for line in deps.splitlines())
    included = {
        f"-r{space}{path}" for space in ("", " ") for path in files if path.endswith(".txt")
    }
    return Needs(
        [line for line in lines if _is_requirement(line) or line in included],
        [canonicalize_name(name.strip()) for name in re.split("[,\n]", extras) if name.strip()],
    )


def _from_hatch(files: Files) -> Needs:
    toml = tomllib.loads(files.get("pyproject.toml", File(b"")).text)
    with suppress(KeyError, StopIteration, TypeError, AttributeError):
        environments = toml["tool"]["hatch"]["envs"]
        table = next(environments[name] for name in _HATCH_ENVIRONMENTS if name in environments)
        lines = [*table.get("dependencies", ()), *table.get("extra-dependencies", ())]
        extras = map(canonicalize_name, table.get("features", ()))
        return Needs([*filter(_is_requirement, lines)], [*extras])
    return Needs([], [])


def _is_requirement(line: str) -> bool:
    """Return False for a URL, a substitution or a condition, and for pytest, which we provide."""
    try:
        return not Requirement(line).url and name_in(line) != "pytest"
    except InvalidRequirement:
        return False


def _from_imports(files: Files, own: ProjectMetadata, required: set[str]) -> Needs:
    tests = [file for path, file in files.items() if path.endswith(".py") and is_test_code(path)]
    modules = {module for file in tests for module in _required_modules(file)}
    modules -= module_names(files) | sys.stdlib_module_names
    imported: dict[str, str] = {
        canonicalize_name(_WELL_KNOWN.get(module, module)): module for module in modules
    }
    missing = imported.keys() - required - {canonicalize_name(own.name), "pytest"}
    by_extra = {
        extra: {*map(name_in, lines)}
        for extra, lines in own.extras.items()
        if extra and extra not in _GENERAL_EXTRAS
    }
    declared = {name_in(line): line for lines in own.extras.values() for line in lines}
    extras: set[str] = set()
    packages = []
    for name in sorted(missing):
        if holders := [extra for extra, names in by_extra.items() if name in names]:
            extras.add(min(holders, key=lambda extra: len(by_extra[extra])))
        elif name in declared or imported[name] in _WELL_KNOWN:
            packages.append(declared.get(name, name))
    # An extra may be huge, so it is chosen by name only if the tests are seen to lack something.
    if extras or packages:
        names = (m[1] or m[2] for file in tests for m in _TEST_NAME_OR_FLAG.finditer(file.text))
        extras |= {word for name in names for word in name.split("_")} & by_extra.keys()
    return Needs(packages, sorted(extras))


def _required_modules(file: File) -> Iterator[str]:
    """Yield the top-level modules without which a file cannot be loaded."""
    tree = parse_python(file.data)
    for node in tree.body if tree else ():
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and (
            re.search(r"importorskip\(|allow_module_level", ast.unparse(node))
        ):
            return
