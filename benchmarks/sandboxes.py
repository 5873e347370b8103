"""Our Docker sandbox against plain Docker and git.

Docker is driven by its SDK, which is faster than its command, and has no network to set up.
"""

import io
import itertools
import stat
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.comparison import Comparison, medians, timed
from chaos.repo.project import Project, prepare
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.scenario import RepoScenario
from chaos.repo.standalone import Repo
from chaos.sandbox.docker_client import connect
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.warm_pool import SandboxPool

_FILES_PER_FOLDER = 25


def measure(small: int = 200, large: int = 5000, rounds: int = 15) -> Iterator[Comparison]:
    """Measure each row. Those that take milliseconds get five times the rounds."""
    projects = {files: _project(files) for files in (small, large)}
    with closing(connect()) as client:
        yield _command(client, projects[small], 5 * rounds)
        for files, project in projects.items():
            yield _fresh_trial(client, project, files, rounds)
    yield _checkpoint(projects[large], large, 5 * rounds)


def _command(client: Any, project: Project, rounds: int) -> Comparison:
    with closing(project.open(project.clean)) as workspace, _container(client, project) as plain:
        repo = Repo(workspace)

        def ours() -> float:
            seconds, reply = timed(lambda: repo.shell("echo hello"))
            assert reply == {"exit_code": 0, "output": "hello\n"}, reply
            return seconds

        def baseline() -> float:
            seconds, reply = timed(lambda: plain.exec_run(["bash", "-c", "echo hello"]))
            assert reply == (0, b"hello\n"), reply
            return seconds

        mine, theirs = medians(ours, baseline, rounds=rounds)
    what = "A command, with its checkpoint"
    return Comparison(what, mine, "`docker exec`", theirs, Fraction(1, 8))


def _fresh_trial(client: Any, project: Project, files: int, rounds: int) -> Comparison:
    archive, last = _archive(project), _name(files - 1)
    # More are expected than are taken, so that the pool refills during each round, as in a run.
    with closing(SandboxPool(project.sandbox, expected=sys.maxsize)) as pool:

        def ours() -> float:
            pool.wait_until_warm()
            opening, workspace = timed(lambda: project.open(project.clean, pool))
            with closing(workspace):
                asking, reply = timed(lambda: Repo(workspace).shell(f"test -s {last}"))
            assert reply["exit_code"] == 0, reply
            return opening + asking

        def baseline() -> float:
            pool.wait_until_warm()
            with ExitStack() as cleanup:
                starting, plain = timed(lambda: cleanup.enter_context(_container(client, project)))
                copying, _ = timed(lambda: plain.put_archive("/tmp", archive))
                assert plain.exec_run(["test", "-s", f"/tmp/{PROJECT}{last}"]).exit_code == 0
            return starting + copying

        mine, theirs = medians(ours, baseline, rounds=rounds)
    what = f"A fresh trial from a warm pool, {files:,} files"
    return Comparison(what, mine, "`docker run` and a copy", theirs, Fraction(1, 4))


def _checkpoint(project: Project, files: int, rounds: int) -> Comparison:
    name, edits = _name(files // 2), itertools.count()
    with closing(project.open(project.clean)) as workspace:
        repo = Repo(workspace)

        def ours() -> float:
            repo.checkpoint()
            line = f"# edit {next(edits)}"
            workspace.shell(f"echo '{line}' >> {name}")
            seconds, checkpoint = timed(repo.checkpoint)
            assert len(checkpoint.changes) == 1, checkpoint.changes
            assert f"+++ b/{name}\n" in checkpoint.diff, checkpoint.diff
            assert checkpoint.diff.endswith(f"\n+{line}\n"), checkpoint.diff
            return seconds

        def status() -> float:
            workspace.shell("git update-index -q --refresh")
            seconds, ran = timed(lambda: workspace.shell("git status --porcelain"))
            assert ran.output == f" M {name}\n", ran.output
            return seconds

        def empty() -> float:
            return timed(lambda: workspace.shell(":"))[0]

        mine, theirs, overhead = medians(ours, status, empty, rounds=rounds)
    what = f"A checkpoint of one change, {files:,} files"
    return Comparison(what, mine, "`git status`", theirs - overhead, Fraction(2))


def _name(number: int) -> str:
    return f"package_{number // _FILES_PER_FOLDER}/module_{number}.py"


def write_modules(folder: Path, files: int) -> None:
    """Make distinct files of about 2 kB each."""
    for number in range(files):
        path = folder / _name(number)
        path.parent.mkdir(exist_ok=True)
        functions = (f"def add_{n}(x):\n    return x + {number * n}\n" for n in range(55))
        path.write_text("\n".join(functions))


def _project(files: int) -> Project:
    with tempfile.TemporaryDirectory() as folder:
        write_modules(Path(folder), files)
        scenario = RepoScenario(folder, "", sandbox="docker")
        return prepare(scenario, None, partial(print, file=sys.stderr))


def _archive(project: Project) -> bytes:
    """The repo with its git folder, as a trial gets it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, file in sorted(project.clean.tree.items()):
            if path.startswith(PROJECT):
                entry = tarfile.TarInfo(path)
                entry.type = tarfile.DIRTYPE if stat.S_ISDIR(file.mode) else tarfile.REGTYPE
                entry.mode, entry.mtime = stat.S_IMODE(file.mode), file.mtime
                entry.size, entry.uid, entry.gid = len(file.data), 1000, 1000
                archive.addfile(entry, io.BytesIO(file.data))
    return buffer.getvalue()


@contextmanager
def _container(client: Any, project: Project) -> Iterator[Any]:
    assert isinstance(project.sandbox, DockerSandbox)
    # The container exits by itself eventually, in case this process is killed.
    container = client.containers.create(
        project.sandbox.image, entrypoint=["sleep", "600"], network_mode="none", auto_remove=True
    )
    try:
        container.start()
        yield container
    finally:
        container.remove(force=True, v=True)
