"""Reads hidden tests, and places them where they find the repo's fixtures, helpers and data."""

import posixpath
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from chaos.repo.file_roles import is_test_module
from chaos.repo.files import File, Files, read_tree, sandbox_name
from chaos.repo.scenario import RepoScenario


def read_hidden_tests(scenario: RepoScenario, files: dict[str, File]) -> Files:
    """Read the hidden tests, and remove them from `files` if they are inside the repo."""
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


def place_hidden_tests(
    hidden: Files, repo: Files, test_modules: Collection[str], *, for_pytest: bool
) -> dict[str, File]:
    """Return the hidden files by their path in the repo.

    They go in the folder that holds all the repo's tests, or at the root if their layout mirrors
    the repo's.
    """
    if for_pytest and hidden and not any(map(is_test_module, hidden)):
        raise ValueError("hidden_tests holds no test. Name its files test_*.py.")
    folders = {posixpath.dirname(path) for path in test_modules}
    top_folders = {folder.partition("/")[0] for folder in folders}
    if not for_pytest:
        top_folders |= {path.partition("/")[0] for path in repo if "/" in path}
    same_layout = any("/" in path and path.partition("/")[0] in top_folders for path in hidden)
    destination = "" if same_layout or not folders else posixpath.commonpath(folders)
    names = {posixpath.basename(path) for path in repo}
    placed = {}
    for name, file in hidden.items():
        path = posixpath.join(destination, name)
        existing = repo.get(path)
        if is_test_module(name) and posixpath.basename(name) in names:
            path = str(PurePosixPath(path).with_stem(f"test_hidden_{PurePosixPath(path).stem}"))
        elif existing and posixpath.basename(name) in ("conftest.py", "__init__.py"):
            file = (
                existing if existing.data == file.data else File(existing.data + b"\n" + file.data)
            )
        elif existing and existing.data != file.data:
            raise ValueError(
                f"The hidden tests' {name} would replace the repo's {path}. Rename one."
            )
        placed[path] = file
    return placed
