"""Where hidden tests go in a repo, so that they find its fixtures, helpers and data."""

import posixpath
from collections.abc import Collection
from pathlib import PurePosixPath

from chaos.repo.file_roles import is_test_module
from chaos.repo.files import File, Files


def place(
    hidden: Files, repo: Files, test_modules: Collection[str], *, for_pytest: bool
) -> dict[str, File]:
    """In the folder that holds all the repo's tests, or from the root if laid out like the repo."""
    if for_pytest and hidden and not any(map(is_test_module, hidden)):
        raise ValueError("hidden_tests holds no test. Name its files test_*.py.")
    folders = {posixpath.dirname(path) for path in test_modules}
    tops = {folder.partition("/")[0] for folder in folders}
    if not for_pytest:
        tops |= {path.partition("/")[0] for path in repo if "/" in path}
    mirrors = any("/" in path and path.partition("/")[0] in tops for path in hidden)
    home = "" if mirrors or not folders else posixpath.commonpath(folders)
    names = {posixpath.basename(path) for path in repo}
    placed = {}
    for name, file in hidden.items():
        path = posixpath.join(home, name)
        own = repo.get(path)
        if is_test_module(name) and posixpath.basename(name) in names:
            path = str(PurePosixPath(path).with_stem(f"test_hidden_{PurePosixPath(path).stem}"))
        elif own and posixpath.basename(name) in ("conftest.py", "__init__.py"):
            file = own if own.data == file.data else File(own.data + b"\n" + file.data)
        elif own and own.data != file.data:
            raise ValueError(
                f"The hidden tests' {name} would replace the repo's {path}. Rename one."
            )
        placed[path] = file
    return placed
