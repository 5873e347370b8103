"""Reads hidden tests, and places them where they find the repo's fixtures, helpers and data."""

import posixpath
import stat
from collections.abc import Collection
from pathlib import Path

from chaos.core.errors import ToolError
from chaos.repo import patch_apply
from chaos.repo.file_roles import is_any_test, is_source, is_test_module
from chaos.repo.files import EXECUTABLE, Delta, File, Files, read_tree, sandbox_name
from chaos.repo.scenario import RepoScenario


def read_hidden_tests(scenario: RepoScenario, files: dict[str, File]) -> Delta:
    """Read the hidden tests, and remove them from `files` if they are inside the repo.

    The paths from `test_patch` start with a slash, as their place in the repo is fixed.
    """
    hidden = _read_folder(scenario, files)
    return {**hidden, **_patched(scenario.test_patch, files)} if scenario.test_patch else hidden


def _patched(patch: str, files: Files) -> Delta:
    def read(path: str) -> str | None:
        return files[path].data.decode("utf-8", "surrogateescape") if path in files else None

    try:
        results = patch_apply.apply(patch, read)
    except ToolError as error:
        raise ValueError(f"test_patch does not fit the repo. Check its ref. {error}") from None
    delta: dict[str, File | None] = {}
    for path, patched in results.items():
        if posixpath.isabs(path) or ".." in path.split("/"):
            raise ValueError(f"test_patch changes {path}, which is outside the repo.")
        delta[f"/{path}"] = None
        if patched:
            mode = (
                EXECUTABLE
                if patched.executable
                else files.get(patched.source or path, File(b"")).mode
            )
            data = patched.text.encode("utf-8", "surrogateescape")
            delta[f"/{path}"] = File(data, stat.S_IFLNK | 0o777 if patched.link else mode)
    return delta


def _read_folder(scenario: RepoScenario, files: dict[str, File]) -> Files:
    if scenario.hidden_tests is None:
        return {}
    path = Path(scenario.hidden_tests)
    if isinstance(scenario.repo, Path) and path.is_relative_to(scenario.repo):
        inside = sandbox_name(str(path.relative_to(scenario.repo)))
        for name in [name for name in files if Path(name).is_relative_to(inside)]:
            del files[name]
    if path.is_file():
        as_is = path.name.startswith("test_") or path.suffix != ".py"
        name = sandbox_name(path.name)
        return {name if as_is else f"test_{name}": File(path.read_bytes())}
    return read_tree(path) or {"__init__.py": File(b"")}


def renamed(path: str) -> str:
    """Return the path that a hidden test file gets if its name is taken."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}test_hidden_{name}"


def place_hidden_tests(
    given: Delta, repo: Files, test_modules: Collection[str], *, for_pytest: bool
) -> dict[str, File | None]:
    """Return the hidden files by their path in the repo, with None for one that a patch removes.

    They go in the folder that holds all the repo's tests, or at the root if their layout mirrors
    the repo's. There, each replaces the test or data file at its path.
    """
    hidden = {name: file for name, file in given.items() if file and not name.startswith("/")}
    if for_pytest and hidden and not any(map(is_test_module, hidden)):
        raise ValueError("hidden_tests holds no test. Name its files test_*.py.")
    folders = {posixpath.dirname(path) for path in test_modules}
    top_folders = {folder.partition("/")[0] for folder in folders}
    if not for_pytest:
        top_folders |= {path.partition("/")[0] for path in repo if "/" in path}
    same_layout = any("/" in path and path.partition("/")[0] in top_folders for path in hidden)
    destination = "" if same_layout or not folders else posixpath.commonpath(folders)
    # pytest cannot import two modules of one name, unless they are in packages.
    names = {posixpath.basename(path) for path in repo if not _in_package(path, repo)}
    placed: dict[str, File | None] = {}
    for name, file in hidden.items():
        path = posixpath.join(destination, name)
        existing = repo.get(path)
        is_code = name.endswith(".py") or is_source(name)
        if existing and posixpath.basename(name) in ("conftest.py", "__init__.py"):
            file = (
                existing if existing.data == file.data else File(existing.data + b"\n" + file.data)
            )
        elif (
            existing and path == name and (is_any_test(path) or path in test_modules or not is_code)
        ):
            pass
        elif is_test_module(name) and (
            existing or (posixpath.basename(name) in names and not _in_package(path, repo))
        ):
            path = renamed(path)
        elif existing and existing.data != file.data:
            raise ValueError(
                f"The hidden tests' {name} would replace the repo's {path}. Rename one."
            )
        placed[path] = file
    return placed | {name[1:]: file for name, file in given.items() if name.startswith("/")}


def _in_package(path: str, repo: Files) -> bool:
    return posixpath.join(posixpath.dirname(path), "__init__.py") in repo
