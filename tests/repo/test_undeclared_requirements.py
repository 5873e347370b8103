"""What the tests need is worked out when the repo lists no requirements for them."""

import pytest
from packaging.markers import default_environment

import chaos
from chaos.repo.files import File, overlay
from chaos.repo.requirements import find_requirements
from tests.helpdesk import play, script
from tests.repo.small_repos import write_files, write_wheel

PROJECT = """
[project]
name = "own"
dependencies = ["click<9"]
[project.optional-dependencies]
cli = ["typer", "colours"]
socks = ["socksio"]
http2 = ["h2"]
gpu = ["torch"]
all = ["typer", "colours", "socksio", "h2", "torch", "lxml<6"]
"""
FEATURES = "def test_all_socks_proxies():\n    connect(http2=True)\n"
TOX = """
[testenv]
extras = socks
deps =
    pytest<4
    pytest-mock>=3  # For mocker.
    py27: mock
    {[lint]deps}
    -r{toxinidir}/ci/more.txt
"""


def importing(text, **files):
    return {"tests/test_it.py": text, **files}


CASES = {
    "well-known packages": (importing("import trio.abc\nfrom yaml import load"), "pyyaml trio"),
    "a conftest.py": ({"conftest.py": "import trustme"}, "trustme"),
    "no name is guessed": (importing("import slugs"), ""),
    "the repo's own module": ({**importing("import responses"), "src/responses.py": ""}, ""),
    "an optional import": (importing("try:\n import numpy\nexcept ImportError: ..."), ""),
    "an import after a skip": (importing("pytest.importorskip('numpy')\nimport numpy"), ""),
    "the code's imports": ({"own.py": "import requests"}, ""),
    "the extra that has an import": (importing("import typer"), "colours typer"),
    "one package of a general extra": (importing("import lxml"), "lxml<6"),
    "extras that tests name": (importing(f"import trio\n{FEATURES}"), "h2 socksio trio"),
    "unless they lack nothing": (importing(f"import click\n{FEATURES}"), ""),
    "tox": ({"tox.ini": TOX, "ci/more.txt": "more"}, "more pytest-mock>=3 socksio"),
    "hatch": (
        {"pyproject.toml": PROJECT + '[tool.hatch.envs.test]\ndependencies = ["a"]\nfeatures = ["http2"]'},
        "a h2",
    ),
    "a list of the repo's own": ({**importing("import trio"), "requirements-test.txt": "a"}, "a"),
}  # fmt: skip


@pytest.mark.parametrize(("files", "added"), CASES.values(), ids=CASES)
def test_what_is_added_to_the_dependencies(files, added):
    data = {
        path: File(text.encode()) for path, text in {"pyproject.toml": PROJECT, **files}.items()
    }

    found = find_requirements(overlay({}, data), (), default_environment(), infer=True)

    assert sorted(map(str, found.packages)) == sorted(["click<9", *added.split()])


@pytest.mark.slow
@pytest.mark.parametrize(("deps", "outcome"), [("", "passed"), ("absent", "false_success")])
def test_they_are_installed_if_they_can_be_fetched(deps, outcome, tmp_path, quick, monkeypatch):
    write_wheel(tmp_path / "index", "chaos_test_tool", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    files = {
        "tox.ini": f"[testenv]\ndeps =\n chaos-test-tool\n {deps}",
        "test_it.py": "def test_other(): ...\ndef test_it():\n    import chaos_test_tool",
    }
    scenario = chaos.RepoScenario(write_files(tmp_path / "repo", files), "Look.", sandbox=quick)

    assert play(script(), scenario=scenario).outcome == outcome
