"""The sandbox's history has the tags that a repo takes its version from."""

import pytest

import chaos
from chaos.repo.files import File
from chaos.repo.repo_source import read_tags
from chaos.repo.tag_versions import archived_tags
from tests.repo.small_repos import git, write_files


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("tagged"), {"setup.cfg": "[versioneer]\n"})
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    for tag in ("v1.0", "v1.2", "plugin-v3.0", "nightly"):
        git(folder, "commit", "-q", "--allow-empty", "-m", f"Prepare {tag}")
        git(folder, "tag", tag)
    return folder


def test_the_nearest_tag_of_each_prefix_is_found(checkout, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    for source in (checkout, checkout.as_uri()):
        assert sorted(read_tags(source, None)) == [("plugin-v3.0", 1), ("v1.2", 2)]
        assert read_tags(source, "v1.0") == (("v1.0", 0),)


def test_a_folder_does_not_get_the_tags_of_a_repository_that_it_only_lies_in(checkout, tmp_path):
    (checkout / "unpacked").mkdir()

    assert read_tags(checkout / "unpacked", None) == read_tags(tmp_path, None) == ()


@pytest.mark.parametrize(
    ("name", "tags"), [("v1.2-3-gabc123", (("v1.2", 3),)), ("$Format:%(describe)$", ())]
)
def test_an_export_has_the_tag_that_git_wrote_into_it(name, tags):
    assert archived_tags({".git_archival.txt": File(f"describe-name: {name}\n".encode())}) == tags


def test_git_describes_the_sandboxs_copy_as_it_does_the_checkout(chaos_repo, checkout, quick):
    repo = chaos_repo(chaos.RepoScenario(checkout, "Look.", sandbox=quick))

    output = repo.shell("git describe --dirty --match 'v*'; git log --format=%s")["output"]

    assert output.startswith("v1.2-2-g")
    assert "dirty" not in output
    assert "Prepare" not in output
