import dataclasses
import shutil

import pytest

from scenarios.shop_task import SHOP, make_scenario


@pytest.fixture(scope="session")
def shop(tmp_path_factory, quick):
    """The bundled repo task."""
    return dataclasses.replace(make_scenario(tmp_path_factory.mktemp("wheels")), sandbox=quick)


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
