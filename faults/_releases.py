"""Generates package releases, as real wheels in a sandbox's index, for `DependencyBreak`."""

import ast
import base64
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from chaos import ToolError


def names_used(repo: Any, package: str, *, with_tests: bool = True) -> dict[str, set[str]]:
    """Return the names that the repo imports from a package, by the wheel file that has them."""
    if repo.packages[package] not in repo.versions(package):
        return {}
    with _installed_wheel(repo, package) as wheel:
        members = set(wheel.namelist())
    used: dict[str, set[str]] = {}
    tests = {test.partition("::")[0] for test in repo.tests if with_tests and ".py::" in test}
    for path in {*repo.files, *tests}:
        for module, name in _imports(_source(repo, path)) if path.endswith(".py") else ():
            stem = module.replace(".", "/")
            is_module = not members.isdisjoint(_files_of(f"{stem}/{name}"))
            if not (is_module or name.startswith("__") or name == "*"):
                for member in members.intersection(_files_of(stem)):
                    used.setdefault(member, set()).add(name)
    return used


def add_breaking_release(repo: Any, package: str) -> str:
    """Publish a next major version that renames what the repo uses. Return the version."""
    old = repo.packages[package]
    new = f"{int(re.split(r'[^0-9]', old)[0]) + 1}.0.0"
    with _installed_wheel(repo, package) as wheel:
        members = {name: wheel.read(name) for name in wheel.namelist() if name[-1] != "/"}
    for member, names in names_used(repo, package).items():
        lines = [f"\n\n# Renamed in {new}."]
        lines += (
            f"if {name!r} in globals():\n    {_renamed(name)} = {name}\n    del {name}"
            for name in sorted(names)
        )
        members[member] += "\n".join([*lines, ""]).encode()
    filename = repo.versions(package)[old].rpartition("/")[2]
    project, version, tags = filename.split("-", 2)
    release = {}
    for member, data in members.items():
        if member.endswith(".dist-info/METADATA"):
            data = re.sub(rb"(?m)^Version: .*", f"Version: {new}".encode(), data, count=1)
        top, slash, rest = member.partition("/")
        if top.endswith((".dist-info", ".data")):
            top = top.replace(f"-{version}.", f"-{new}.")
        release[top + slash + rest] = data
    _add_wheel(repo, f"{project}-{new}-{tags}", release)
    return new


def add_dependent(repo: Any, name: str, requirement: str) -> None:
    module = name.replace("-", "_")
    info = f"{module}-0.4.1.dist-info"
    texts = {
        f"{module}/__init__.py": '__version__ = "0.4.1"\n',
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.4.1\nRequires-Dist: {requirement}\n"
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members = {member: text.encode() for member, text in texts.items()}
    _add_wheel(repo, f"{module}-0.4.1-py3-none-any.whl", members)


def _renamed(name: str) -> str:
    return f"{name}V2" if name[0].isupper() and not name.isupper() else f"{name}_v2"


def _installed_wheel(repo: Any, package: str) -> zipfile.ZipFile:
    path = repo.versions(package)[repo.packages[package]]
    return zipfile.ZipFile(io.BytesIO(repo.read_bytes(path)))


def _files_of(stem: str) -> tuple[str, str]:
    return f"{stem}.py", f"{stem}/__init__.py"


def _source(repo: Any, path: str) -> bytes:
    """Return a file's bytes, or b"" if unreadable, as a test id may not be a path in the repo."""
    with suppress(ToolError, ValueError):
        return bytes(repo.read_bytes(path))
    return b""


@functools.lru_cache(maxsize=1024)
def _imports(source: bytes) -> frozenset[tuple[str, str]]:
    return frozenset(_walk_imports(source))


def _walk_imports(source: bytes) -> Iterator[tuple[str, str]]:
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = list(ast.walk(ast.parse(source)))
        aliases = (alias for node in nodes if isinstance(node, ast.Import) for alias in node.names)
        modules: dict[str, str] = {}
        for alias in aliases:
            top = alias.name.partition(".")[0]  # `import a.b` binds `a` too.
            modules |= (
                {alias.asname: alias.name} if alias.asname else {top: top, alias.name: alias.name}
            )
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from ((node.module, alias.name) for alias in node.names)
            elif isinstance(node, ast.Attribute) and (dotted := ast.unparse(node.value)) in modules:
                yield modules[dotted], node.attr


def _add_wheel(repo: Any, filename: str, members: Mapping[str, bytes]) -> None:
    info = next(name for name in members if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name))
    record = info.replace("/WHEEL", "/RECORD")
    contents = {name: data for name, data in members.items() if not name.startswith(record)}
    rows = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in contents.items()]
    contents[record] = "".join([*rows, f"{record},,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, data in contents.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    repo.write_bytes(f"~/wheels/{filename}", packed.getvalue())


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
