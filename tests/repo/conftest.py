import dataclasses
import shutil

import pytest

from chaos.repo.project import prepare
from chaos.repo.standalone import open_repo
from chaos.sandbox.warm_pool import SandboxPool
from scenarios.shop_task import SHOP, make_scenario
from tests.repo.steps import MEMORY


@pytest.fixture(scope="session")
def shop(tmp_path_factory, quick):
    """The bundled repo task, with little memory so that a test can quickly fill it."""
    scenario = make_scenario(tmp_path_factory.mktemp("wheels"))
    return dataclasses.replace(scenario, sandbox=quick, memory_mb=MEMORY)


@pytest.fixture(autouse=True)
def no_prestarted_sandboxes(monkeypatch):
    """Start no sandbox in advance: most runs here have one trial, and its grading is cached."""
    monkeypatch.setattr(SandboxPool, "_top_up", lambda self: None)


@pytest.fixture(scope="module")
def open_repos():
    repos = {}
    yield repos
    for each in repos.values():
        each._workspace.close()


@pytest.fixture
def repo(open_repos, shop, sandbox):
    """The bundled repo in each sandbox. A module's tests share it, and it is reset for each."""
    if sandbox not in open_repos:
        scenario = dataclasses.replace(shop, sandbox=sandbox, timeout=20)
        open_repos[sandbox] = open_repo(prepare(scenario, None, print), scenario, ())
    open_repos[sandbox]._workspace.stop_processes()
    open_repos[sandbox].restore(0)
    return open_repos[sandbox]


@pytest.fixture
def shop_with(shop, tmp_path):
    """Make a variant of `shop` with other options, and with files written or, if None, removed."""

    def make(files, **options):
        folder = shutil.copytree(SHOP / "repo", tmp_path / "a repo é")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink() if text is None else (folder / name).write_text(text)
        return dataclasses.replace(shop, **{"repo": folder, **options})

    return make
