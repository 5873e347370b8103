"""The version that each real build tool gives in the sandbox, where the repo takes it from git."""

import re

import pytest

import chaos
from tests.repo.small_repos import git, write_files

VERSION = "python -c \"from importlib.metadata import version; print(version('own'))\""


def project(backend, *requires, settings=""):
    return (
        f'[build-system]\nrequires = {[*requires]}\nbuild-backend = "{backend}"\n'
        f'[project]\nname = "own"\ndynamic = ["version"]\n{settings}'
    )


# By tool: its files, and the version that it gives two commits after the tag v1.2.0.
TOOLS = {
    "setuptools-scm": (
        {"pyproject.toml": project("setuptools.build_meta", "setuptools", "setuptools-scm", settings="[tool.setuptools_scm]")},
        r"1\.2\.1\.dev2\+g[0-9a-f]+",
    ),
    "hatch-vcs": (
        {"pyproject.toml": project("hatchling.build", "hatchling", "hatch-vcs", settings='[tool.hatch.version]\nsource = "vcs"')},
        r"1\.2\.1\.dev2\+g[0-9a-f]+",
    ),
    "pdm-backend": (
        {"pyproject.toml": project("pdm.backend", "pdm-backend", settings='[tool.pdm.version]\nsource = "scm"')},
        r"1\.2\.1\.dev2\+g[0-9a-f]+",
    ),
    "poetry-dynamic-versioning": (
        {"pyproject.toml": project("poetry_dynamic_versioning.backend", "poetry-core", "poetry-dynamic-versioning", settings='[tool.poetry]\nversion = "0.0.0"\n[tool.poetry-dynamic-versioning]\nenable = true')},
        r"1\.2\.0\.post2\.dev0\+[0-9a-f]+",
    ),
    "versioneer": (
        {
            "pyproject.toml": project("setuptools.build_meta", "setuptools", "versioneer", settings='[tool.versioneer]\nVCS = "git"\nversionfile_source = "own/_version.py"\ntag_prefix = "v"'),
            "setup.py": "import setuptools, versioneer\nsetuptools.setup(version=versioneer.get_version())",
        },
        r"1\.2\.0\+2\.g[0-9a-f]+",
    ),
}  # fmt: skip


@pytest.mark.parametrize("tool", TOOLS)
def test_a_checkout_has_the_version_of_its_tag(tool, chaos_repo, quick_isolated, tmp_path):
    files, expected = TOOLS[tool]
    write_files(tmp_path, {**files, "own/__init__.py": ""})
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", "-A")
    for _ in range(3):
        git(tmp_path, "commit", "-q", "--allow-empty", "-m", "Change")
    git(tmp_path, "tag", "v1.2.0", "HEAD~2")

    repo = chaos_repo(chaos.RepoScenario(tmp_path, "Look.", sandbox=quick_isolated))

    assert re.fullmatch(expected, repo.shell(VERSION)["output"].strip())


def test_an_sdist_keeps_its_version_when_it_is_installed_again(
    chaos_repo, quick_isolated, tmp_path
):
    metadata = "Metadata-Version: 2.1\nName: own\nVersion: 3.4.dev5\n"
    files = {**TOOLS["setuptools-scm"][0], "own/__init__.py": "", "PKG-INFO": metadata}

    repo = chaos_repo(
        chaos.RepoScenario(write_files(tmp_path, files), "Look.", sandbox=quick_isolated)
    )

    output = repo.shell(f"{VERSION}; pip install -q -e . && {VERSION}")["output"]
    assert output.split() == ["3.4.dev5"] * 2
