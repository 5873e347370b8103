"""A Python project's declared dependencies, in each of the places where projects keep them."""

import ast
import configparser
import email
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
        self.extras.setdefault(canonicalize_name(extra), []).extend(map(str, lines))


def read_metadata(files: Files, folder: str) -> Metadata:
    def text(name: str) -> str:
        return files.get(folder + name, File(b"")).text.removeprefix("\ufeff")

    found = Metadata(build=_SETUPTOOLS if f"{folder}setup.py" in files else ())
    try:
        _pyproject(tomllib.loads(text("pyproject.toml")), found)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise ValueError(f"The repo's {folder}pyproject.toml cannot be read: {error}.") from None
    for name, read in (("PKG-INFO", _sdist), ("setup.cfg", _setup_cfg), ("setup.py", _setup_py)):
        if not found.extras:
            with suppress(ValueError, SyntaxError, configparser.Error):
                read(text(name), found)
    return found


def _pyproject(toml: dict[str, Any], found: Metadata) -> None:
    project, tools = toml.get("project", {}), toml.get("tool", {})
    poetry, groups = tools.get("poetry", {}), toml.get("dependency-groups", {})
    found.name = project.get("name") or poetry.get("name", "")
    if project or "build-system" in toml:
        found.build = tuple(toml.get("build-system", {}).get("requires") or _SETUPTOOLS)
    if "dependencies" in project:
        found.add("", project["dependencies"])
    elif listed := tools.get("setuptools", {}).get("dynamic", {}).get("dependencies"):
        paths = [listed["file"]] if isinstance(listed["file"], str) else listed["file"]
        found.add("", [f"-r {path}" for path in paths])
    elif "dependencies" in poetry:
        found.add("", _poetry(poetry["dependencies"]))
    for extra, lines in project.get("optional-dependencies", {}).items():
        found.add(extra, lines)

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


def _poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, given in dependencies.items():
        wanted = given if isinstance(given, dict) else {"version": given}
        if name == "python" or wanted.get("optional"):
            continue
        if "path" in wanted:
            yield f"./{wanted['path']}"
            continue
        extras = f"[{','.join(wanted['extras'])}]" if "extras" in wanted else ""
        marker = f"; {wanted['markers']}" if "markers" in wanted else ""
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
    found.name = found.name or headers.get("Name", "")
    for line in headers.get_all("Requires-Dist", ()):
        extra = _EXTRA.search(line)
        found.add(extra[1] if extra else "", [_EXTRA.sub('os_name != ""', line)])


def _setup_cfg(text: str, found: Metadata) -> None:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    found.name = found.name or parser.get("metadata", "name", fallback="")
    lists = {"": parser.get("options", "install_requires", fallback="")}
    if parser.has_section("options.extras_require"):
        lists |= parser["options.extras_require"]
    for extra, lines in lists.items():
        if lines:
            found.add(extra, re.sub(r"^\s*file:", "-r", lines))


def _setup_py(text: str, found: Metadata) -> None:
    """As far as it is written in literals."""
    tree = ast.parse(text)
    assigned = (node for node in tree.body if isinstance(node, ast.Assign))
    names = {ast.unparse(node.targets[0]): node.value for node in assigned}
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg:
            with suppress(ValueError, TypeError, AttributeError):
                value = ast.literal_eval(names.get(ast.unparse(node.value), node.value))
                lists = {"install_requires": {"": value}, "tests_require": {"test": value}}
                for extra, lines in {**lists, "extras_require": value}.get(node.arg, {}).items():
                    found.add(extra, lines)
