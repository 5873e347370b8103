"""Reads a project's declared dependencies from pyproject.toml, PKG-INFO, setup.cfg and setup.py."""

import ast
import configparser
import email
import io
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name

from chaos.repo.files import File, Files

_SETUPTOOLS = ("setuptools", "wheel")
_EXTRA = re.compile(r"""extra *== *["']([^"']+)["']""")


@dataclass
class ProjectMetadata:
    name: str = ""
    extras: dict[str, list[str]] = field(default_factory=dict)
    """The requirement lines of each extra. The key "" holds the unconditional ones."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    build: tuple[str, ...] = ()
    """The build requirements. Empty if the project is not a package."""

    def add(self, extra: str, lines: Any) -> None:
        lines = lines.splitlines() if isinstance(lines, str) else lines
        extra, _, marker = extra.partition(":")  # setuptools' old way to give a marker.
        marked = (f"{line}; {marker}" if marker and line else str(line) for line in lines)
        self.extras.setdefault(canonicalize_name(extra), []).extend(marked)


def name_in(line: str) -> str:
    """Return the normalised name of the package in a line of a requirements file."""
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])


def read_metadata(files: Files, folder: str) -> ProjectMetadata:
    def text(name: str) -> str:
        return files.get(folder + name, File(b"")).text

    metadata = ProjectMetadata(build=_SETUPTOOLS if f"{folder}setup.py" in files else ())
    try:
        _read_pyproject(tomllib.loads(text("pyproject.toml")), metadata)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise ValueError(f"The repo's {folder}pyproject.toml cannot be read: {error}.") from None
    for name, read in (
        ("PKG-INFO", _read_pkg_info),
        ("setup.cfg", _read_setup_cfg),
        ("setup.py", _read_setup_py),
    ):
        more = ProjectMetadata()
        try:
            with suppress(ValueError, SyntaxError):
                read(text(name), more)
        except configparser.Error as error:
            raise ValueError(f"The repo's {folder}{name} cannot be read: {error}") from None
        # A project may spread these over several files. The first file to declare each one wins.
        metadata.name, metadata.extras = metadata.name or more.name, more.extras | metadata.extras
        if metadata.build:
            metadata.build += more.build
    return metadata


def _read_pyproject(toml: dict[str, Any], metadata: ProjectMetadata) -> None:
    project, tools = toml.get("project", {}), toml.get("tool", {})
    poetry, groups = tools.get("poetry", {}), toml.get("dependency-groups", {})
    dynamic = tools.get("setuptools", {}).get("dynamic", {})
    metadata.name = project.get("name") or poetry.get("name", "")
    if project or "build-system" in toml:
        metadata.build = tuple(toml.get("build-system", {}).get("requires") or _SETUPTOOLS)
    if "dependencies" in project:
        metadata.add("", project["dependencies"])
    elif "dependencies" in dynamic:
        metadata.add("", _included(dynamic["dependencies"]["file"]))
    elif "dependencies" in poetry:
        metadata.add("", poetry_lines(poetry["dependencies"]))
    for extra, lines in project.get("optional-dependencies", {}).items():
        metadata.add(extra, lines)
    for extra, listed in dynamic.get("optional-dependencies", {}).items():
        metadata.add(extra, _included(listed["file"]))
    for extra, names in poetry.get("extras", {}).items():
        declared = poetry.get("dependencies", {})
        metadata.add(
            extra, poetry_lines({name: declared.get(name, "*") for name in names}, optional=True)
        )

    def group(name: str) -> Iterator[str]:
        for entry in groups[name]:
            yield from [entry] if isinstance(entry, str) else group(entry["include-group"])

    metadata.groups = {canonicalize_name(name): list(group(name)) for name in groups}
    if old := tools.get("uv", {}).get("dev-dependencies") or [
        *poetry_lines(poetry.get("dev-dependencies", {}))
    ]:
        metadata.groups.setdefault("dev", old)
    for name, table in poetry.get("group", {}).items():
        metadata.groups.setdefault(name, list(poetry_lines(table.get("dependencies", {}))))
    for name, lines in tools.get("pdm", {}).get("dev-dependencies", {}).items():
        metadata.groups.setdefault(
            name, [line.replace("file:///${PROJECT_ROOT}", ".") for line in lines]
        )


def _lines(given: Any) -> tuple[str, ...]:
    return tuple(filter(None, given.splitlines() if isinstance(given, str) else map(str, given)))


def _included(paths: str | list[str]) -> list[str]:
    return [
        f"-r {path.strip()}" for path in (paths.split(",") if isinstance(paths, str) else paths)
    ]


def poetry_lines(dependencies: dict[str, Any], *, optional: bool = False) -> Iterator[str]:
    """Convert a table of Poetry's dependencies to lines of a requirements file."""
    for name, given in dependencies.items():
        for each in given if isinstance(given, list) else [given]:
            wanted = each if isinstance(each, dict) else {"version": each}
            if name != "python" and (optional or not wanted.get("optional")):
                yield _poetry_line(name, wanted)


def _poetry_line(name: str, wanted: dict[str, Any]) -> str:
    extras = f"[{','.join(wanted['extras'])}]" if "extras" in wanted else ""
    marker = _poetry_marker(wanted)
    if "path" in wanted:
        return f"./{wanted['path']}{extras}{marker}"
    # Keep the URL: by name alone, the index would supply a different package.
    if "git" in wanted:
        ref = wanted.get("rev") or wanted.get("tag") or wanted.get("branch")
        url = poetry_git_url(wanted["git"], ref)
        url += f"#subdirectory={wanted['subdirectory']}" if "subdirectory" in wanted else ""
        return f"{name}{extras} @ {url} {marker}"
    if "url" in wanted:
        return f"{name}{extras} @ {wanted['url']} {marker}"
    return name + extras + _poetry_range(str(wanted.get("version", ""))) + marker


def poetry_git_url(given: str, ref: str | None) -> str:
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", given.removeprefix("git+"))
    return f"git+{url}" + (f"@{ref}" if ref else "")


def _poetry_marker(wanted: dict[str, Any]) -> str:
    conditions = [wanted["markers"]] if "markers" in wanted else []
    if "platform" in wanted:
        conditions.append(f'sys_platform == "{wanted["platform"]}"')
    ranges = (_poetry_range(each.strip()) for each in re.split(r"\|+", wanted.get("python", "")))
    pythons = [" and ".join(map(_python_marker, SpecifierSet(each))) for each in ranges]
    if all(pythons):
        conditions.append(" or ".join(pythons))
    return "; " + " and ".join(f"({each})" for each in conditions) if conditions else ""


def _python_marker(bound: Specifier) -> str:
    name = "python_full_version" if bound.version.count(".") > 1 else "python_version"
    return f'{name} {bound.operator} "{bound.version}"'


def _poetry_range(text: str) -> str:
    if match := re.fullmatch(r"([~^]) *((\d+(?:\.\d+)*)\S*)", text):
        parts = [int(part) for part in match[3].split(".")]
        first_nonzero = next((i for i, part in enumerate(parts) if part), len(parts) - 1)
        last = first_nonzero if match[1] == "^" else min(1, len(parts) - 1)
        return f">={match[2]},<{'.'.join(map(str, [*parts[:last], parts[last] + 1]))}"
    if "|" in text or text.startswith("*"):  # Several ranges, which pip cannot express.
        return ""
    return f"=={text}" if text[:1].isdigit() else re.sub(r"(?<=[\w*]) +(?=[<>!=])", ",", text)


def _read_pkg_info(text: str, metadata: ProjectMetadata) -> None:
    headers = email.message_from_string(text)
    metadata.name = headers.get("Name", "")
    for line in headers.get_all("Requires-Dist", ()):
        extra = _EXTRA.search(line)
        metadata.add(extra[1] if extra else "", [_EXTRA.sub('os_name != ""', line)])


def _read_setup_cfg(text: str, metadata: ProjectMetadata) -> None:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_file(io.StringIO(text, newline=None), "setup.cfg")
    metadata.name = parser.get("metadata", "name", fallback="")
    metadata.build = _lines(parser.get("options", "setup_requires", fallback=""))
    lists = {"": parser.get("options", "install_requires", fallback="")}
    if parser.has_section("options.extras_require"):
        lists |= parser["options.extras_require"]
    for extra, lines in lists.items():
        if lines:
            before, _, paths = lines.partition("file:")
            metadata.add(extra, lines if before.strip() else _included(paths))


def _read_setup_py(text: str, metadata: ProjectMetadata) -> None:
    """Read the literal arguments of a setup.py, without running it."""
    tree = ast.parse(text)
    assigned = (node for node in tree.body if isinstance(node, ast.Assign))
    names = {ast.unparse(node.targets[0]): node.value for node in assigned}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    setups = (call for call in calls if ast.unparse(call.func).endswith("setup"))
    keywords_of_setup = [keyword for call in setups for keyword in call.keywords]
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg:
            with suppress(ValueError, TypeError, AttributeError):
                value = ast.literal_eval(names.get(ast.unparse(node.value), node.value))
                if node.arg == "name" and node in keywords_of_setup:
                    metadata.name = str(value)
                if node.arg == "setup_requires":
                    metadata.build = _lines(value)
                lists = {"install_requires": {"": value}, "tests_require": {"test": value}}
                for extra, lines in {**lists, "extras_require": value}.get(node.arg, {}).items():
                    metadata.add(extra, lines)
