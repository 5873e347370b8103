"""Builds a repo's compiled extension modules again, so that grading runs the agent's sources."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.repo.command_result import CommandResult
from chaos.repo.files import Delta, File, Files, folders_of
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.workspace import Workspace
from chaos.scoring.metric import Inconclusive

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "build.py", "hatch_build.py")
_DECLARATION = re.compile(
    r"ext[-_]modules|Extension\(|cythonize|cffi_modules|maturin|setuptools[-_]rust|mypyc"
    r"|scikit[-_]build|meson[-_]?py"
)
_SOURCE = re.compile(
    r".*\.([ch](c|h|pp|xx)?|inc|pyx|pxd|pxi|rs|f|f90|pyf|i|cu)(\.in)?"
    r"|(.*/)?(CMakeLists\.txt|meson\.build|Cargo\.toml)"
)
_C_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|pyx)")
_BINARY = re.compile(r".*\.so(\.\d+)*")
_MODULE = re.compile(r".*\.(cpython-[\w-]+|abi3)\.so")
_COMPILER_ERROR = re.compile(r"(\S+:\d+:\d+: (fatal )?error: .*|error\[E\d+\]: .*)")
_NOT_BUILT = ("docs/", "doc/", "examples/", "bench/", "benchmarks/")


def editable_install(folder: str) -> str:
    # Compile only the modules of the build tools that are actually imported.
    return (
        "unset PYTHONDONTWRITEBYTECODE; "
        f"PIP_COMPILE=0 python -I -m pip install -q --no-deps -e {shlex.quote(f'./{folder}')}"
    )


def declares_extension(files: Files, folder: str) -> bool:
    texts = (files[folder + name].text for name in _BUILD_FILES if folder + name in files)
    return any(map(_DECLARATION.search, texts))


def needs_compiler(files: Files) -> bool:
    """Return whether a project of the repo declares an extension in C, C++ or Cython."""
    sources = (path for path in files if _C_SOURCE.fullmatch(path) and _is_source(path))
    folders = {folder for path in sources for folder in ("", *folders_of(path))}
    return any(declares_extension(files, folder) for folder in folders)


def compiled_modules(files: Files, folder: str) -> dict[str, File]:
    """Return the extension modules that a build has left in a folder, by path from home."""
    paths = (path for path in files if path.startswith(folder) and _MODULE.fullmatch(path))
    return {PROJECT + path: files[path] for path in paths}


def binaries_since(workspace: Workspace, position: int) -> dict[str, File]:
    workspace.scan_files()
    tree = workspace.mirror.tree
    written = workspace.mirror.delta_to(position)
    return {path: tree[path] for path in written if path in tree and _BINARY.fullmatch(path)}


@dataclass(frozen=True)
class Extension:
    """A project of the repo that has compiled modules."""

    folder: str
    binaries: frozenset[str]
    """What its first installation built, by path from home. Empty if the build failed."""

    def changed_sources(self, edits: Delta) -> list[str]:
        # Cython and mypyc compile Python files too.
        compiled = {path.rpartition(".cpython-")[0] + ".py" for path in self.binaries}
        inside = (path for path in edits if path.startswith(self.folder))
        return sorted(
            path
            for path in inside
            if _is_source(path)
            or PROJECT + path in compiled
            or (self.binaries and path.removeprefix(self.folder) in _BUILD_FILES)
        )


def rebuild_extensions(
    extensions: Sequence[Extension], workspace: Workspace, edits: Delta, original: Files
) -> CommandResult | None:
    """Make the binaries in `workspace` match its sources. Return a failed result if they cannot.

    `edits` are the changes that were made to the `original` files.

    Raises:
        Inconclusive: If a source has changed, and the sandbox has never been able to build it.
    """
    for extension in extensions:
        # A binary that the agent left may be of sources that it has since changed or restored.
        left = (path for path in edits if path.startswith(extension.folder))
        if restored := {PROJECT + p: original.get(p) for p in left if _BINARY.fullmatch(p)}:
            workspace.merge(restored)
        if not (sources := extension.changed_sources(edits)):
            continue
        result, built = _build(extension, workspace, sources)
        declared = [declares_extension(f, extension.folder) for f in (original, workspace.files)]
        if declared == [True, False] and not result.exit_code:
            continue  # The agent did away with the extension, and the tests decide if it may.
        error = _COMPILER_ERROR.search(result.output)
        # setup.py may skip an optional module that does not compile, and report success.
        if built and (extension.binaries <= built.keys() or not error):
            continue
        if not extension.binaries:
            raise Inconclusive(
                f"There is no verdict: the agent changed {sources[0]}, and the sandbox cannot "
                "build the repo's extension, so no test would run that code. Give an image= "
                f"with its compiler and Python's headers.\n{result.output.strip()[-1000:]}".strip()
            )
        output = f"E   {error[1] if error else 'It no longer compiles.'}\n{result.output}"
        return CommandResult(1, output, {f"the build of {sources[0]}": "failed"}, finished=False)
    return None


def refuse_stale_binaries(edits: Delta, original: Files) -> None:
    """Raise `Inconclusive` if a source has changed whose library pip does not build."""
    sources = sorted(filter(_is_source, edits))
    if sources and (binary := next(filter(_BINARY.fullmatch, original), None)):
        raise Inconclusive(
            f"There is no verdict: the agent changed {sources[0]}, and nothing builds {binary} "
            "again. Give a test_command= that builds it and then runs the tests."
        )


def _is_source(path: str) -> bool:
    return bool(_SOURCE.fullmatch(path)) and not path.startswith(_NOT_BUILT)


def _written_by_hand(source: str, files: Files) -> str:
    """Return the Cython file from which a C file is generated, or else the file itself."""
    cython = re.sub(r"\.(c|cpp)$", ".pyx", source)
    return cython if cython in files else source


def _build(
    extension: Extension, workspace: Workspace, sources: Sequence[str]
) -> tuple[CommandResult, dict[str, File]]:
    """Build a project and keep only its binaries, as the build runs code that the agent wrote."""
    old = {*extension.binaries, *compiled_modules(workspace.files, extension.folder)}
    workspace.put(dict.fromkeys(old & workspace.mirror.tree.keys()))
    start = workspace.scan_files()
    # Build tools skip a source that is older than what they made from it.
    newest = {_written_by_hand(path, workspace.files) for path in sources}
    touch = f"touch -c -- {shlex.join(sorted(newest))}"
    result = workspace.shell(f"{touch}; {editable_install(extension.folder)} -vv")
    workspace.stop_processes()
    built = {} if result.exit_code else binaries_since(workspace, start)
    workspace.restore(start)
    workspace.merge(built)
    return result, built
