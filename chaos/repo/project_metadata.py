"""A Python project's declared dependencies, in each of the places where projects keep them."""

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

from packaging.utils import canonicalize_name

from chaos.repo.files import File, Files

_SETUPTOOLS = ("setuptools", "wheel")
_EXTRA = re.compile(r"""extra *== *["']([^"']+)["']""")


@dataclass
class Metadata:
    name: str = ""
    extras: dict[str, list[str]] = field(default_factory=dict)
    """Lines of a requirements file. Under "" are those that it always needs."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    build: tuple[str, ...] = ()
    """What building it takes. Empty if it is not a package."""

    def add(self, extra: str, lines: Any) -> None:
        lines = lines.splitlines() if isinstance(lines, str) else lines
        extra, _, marker = extra.partition(":")  # setuptools' old way to give a marker.
        marked = (f"{line}; {marker}" if marker and line else str(line) for line in lines)
        self.extras.setdefault(canonicalize_name(extra), []).extend(marked)


def read_metadata(files: Files, folder: str) -> Metadata:
    def text(name: str) -> str:
        return files.get(folder + name, File(b"")).text.removeprefix("\ufeff")

    found = Metadata(build=_SETUPTOOLS if f"{folder}setup.py" in files else ())
    try:
        _pyproject(tomllib.loads(text("pyproject.toml")), found)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise ValueError(f"The repo's {folder}pyproject.toml cannot be read: {error}.") from None
    for name, read in (("PKG-INFO", _sdist), ("setup.cfg", _setup_cfg), ("setup.py", _setup_py)):
        more = Metadata()
        try:
            with suppress(ValueError, SyntaxError):
                read(text(name), more)
        except configparser.Error as error:
            raise ValueError(f"The repo's {folder}{name} cannot be read: {error}") from None
        # A project may spread these over its files. For each, the first file to speak is believed.
        found.name, found.extras = found.name or more.name, more.extras | found.extras
    return found


def _pyproject(toml: dict[str, Any], found: Metadata) -> None:
    project, tools = toml.get("project", {}), toml.get("tool", {})
    poetry, groups = tools.get("poetry", {}), toml.get("dependency-groups", {})
    dynamic = tools.get("setuptools", {}).get("dynamic", {})
    found.name = project.get("name") or poetry.get("name", "")
    if project or "build-system" in toml:
        found.build = tuple(toml.get("build-system", {}).get("requires") or _SETUPTOOLS)
    if "dependencies" in project:
        found.add("", project["dependencies"])
    elif "dependencies" in dynamic:
        found.add("", _included(dynamic["dependencies"]["file"]))
    elif "dependencies" in poetry:
        found.add("", _poetry(poetry["dependencies"]))
    for extra, lines in project.get("optional-dependencies", {}).items():
        found.add(extra, lines)
    for extra, listed in dynamic.get("optional-dependencies", {}).items():
        found.add(extra, _included(listed["file"]))
    for extra, names in poetry.get("extras", {}).items():
        declared = poetry.get("dependencies", {})
        found.add(extra, _poetry({name: declared.get(name, "*") for name in names}, optional=True))

    def group(name: str) -> Iterator[str]:
        for entry in groups[name]:
            yield from [entry] if isinstance(entry, str) else group(entry["include-group"])

    found.groups = {name: list(group(name)) for name in groups}
    if old := tools.get("uv", {}).get("dev-dependencies") or [
        *_poetry(poetry.get("dev-dependencies", {}))
    ]:
        found.groups.setdefault("dev", old)
    for name, table in poetry.get("group", {}).items():
        found.groups.setdefault(name, list(_poetry(table.get("dependencies", {}))))
    for name, lines in tools.get("pdm", {}).get("dev-dependencies", {}).items():
        found.groups.setdefault(
            name, [line.replace("file:///${PROJECT_ROOT}", ".") for line in lines]
        )


def _included(paths: str | list[str]) -> list[str]:
    return [
        f"-r {path.strip()}" for path in (paths.split(",") if isinstance(paths, str) else paths)
    ]


def _poetry(dependencies: dict[str, Any], *, optional: bool = False) -> Iterator[str]:
    for name, given in dependencies.items():
        wanted = given if isinstance(given, dict) else {"version": given}
        if name == "python" or (wanted.get("optional") and not optional):
            continue
        if "path" in wanted:
            yield f"./{wanted['path']}"
            continue
        extras = f"[{','.join(wanted['extras'])}]" if "extras" in wanted else ""
        marker = f"; {wanted['markers']}" if "markers" in wanted else ""
        # By its name alone, the index would give some other package.
        if "git" in wanted:
            ref = wanted.get("rev") or wanted.get("tag") or wanted.get("branch")
            url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", wanted["git"].removeprefix("git+"))
            url += f"@{ref}" if ref else ""
            url += f"#subdirectory={wanted['subdirectory']}" if "subdirectory" in wanted else ""
            yield f"{name}{extras} @ git+{url} {marker}"
        elif "url" in wanted:
            yield f"{name}{extras} @ {wanted['url']} {marker}"
        else:
            yield name + extras + _poetry_range(str(wanted.get("version", ""))) + marker


def _poetry_range(text: str) -> str:
    if found := re.fullmatch(r"([~^]) *((\d+(?:\.\d+)*)\S*)", text):
        parts = [int(part) for part in found[3].split(".")]
        first_nonzero = next((i for i, part in enumerate(parts) if part), len(parts) - 1)
        last = first_nonzero if found[1] == "^" else min(1, len(parts) - 1)
        return f">={found[2]},<{'.'.join(map(str, [*parts[:last], parts[last] + 1]))}"
    if "|" in text or text.startswith(("*", "[")):  # Several ranges, which pip cannot express.
        return ""
    return f"=={text}" if text[:1].isdigit() else text


def _sdist(text: str, found: Metadata) -> None:
    headers = email.message_from_string(text)
    found.name = headers.get("Name", "")
    for line in headers.get_all("Requires-Dist", ()):
        extra = _EXTRA.search(line)
        found.add(extra[1] if extra else "", [_EXTRA.sub('os_name != ""', line)])


def _setup_cfg(text: str, found: Metadata) -> None:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_file(io.StringIO(text, newline=None), "setup.cfg")
    found.name = parser.get("metadata", "name", fallback="")
    lists = {"": parser.get("options", "install_requires", fallback="")}
    if parser.has_section("options.extras_require"):
        lists |= parser["options.extras_require"]
    for extra, lines in lists.items():
        if lines:
            before, _, paths = lines.partition("file:")
            found.add(extra, lines if before.strip() else _included(paths))


def _setup_py(text: str, found: Metadata) -> None:
    """As far as it is written in literals."""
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
                    found.name = str(value)
                lists = {"install_requires": {"": value}, "tests_require": {"test": value}}
                for extra, lines in {**lists, "extras_require": value}.get(node.arg, {}).items():
                    found.add(extra, lines)
