import dataclasses
import shutil

import pytest

from chaos.repo.project import prepare
from chaos.repo.standalone import open_repo
from chaos.sandbox.pool import SandboxPool
from scenarios.shop_task import SHOP, make_scenario
from tests.repo.steps import MEMORY


@pytest.fixture(scope="session")
def shop(tmp_path_factory, quick):
    """The bundled repo task, in a sandbox that is quickly filled."""
    scenario = make_scenario(tmp_path_factory.mktemp("wheels"))
    return dataclasses.replace(scenario, sandbox=quick, memory_mb=MEMORY)


@pytest.fixture(autouse=True)
def spare_sandboxes(monkeypatch):
    """None is started ahead, as most runs here have one trial, and work that was graded before."""
    monkeypatch.setattr(SandboxPool, "_top_up", lambda self: None)


@pytest.fixture(scope="module")
def open_boxes():
    boxes = {}
    yield boxes
    for each in boxes.values():
        each._workspace.close()


@pytest.fixture
def box(open_boxes, shop, sandbox):
    """The bundled repo in each sandbox. A file's tests share it, and each finds it restored."""
    if sandbox not in open_boxes:
        scenario = dataclasses.replace(shop, sandbox=sandbox, timeout=20)
        open_boxes[sandbox] = open_repo(prepare(scenario, None, print), scenario, ())
    open_boxes[sandbox]._workspace.quieten()
    open_boxes[sandbox].restore(0)
    return open_boxes[sandbox]


@pytest.fixture
def shop_with(shop, tmp_path):
    """The same with some files written, or removed if they are None, and other options."""

    def make(files, **options):
        repo = shutil.copytree(SHOP / "repo", tmp_path / "a repo é")
        for name, text in files.items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).unlink() if text is None else (repo / name).write_text(text)
        return dataclasses.replace(shop, **{"repo": repo, **options})

    return make
