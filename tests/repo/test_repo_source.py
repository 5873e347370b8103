"""Reading a repo from a folder or from git. Every repository here is local."""

import os
import shutil
import subprocess
import sys

import pytest

from chaos.repo.repo_source import read_repo
from tests.repo.small_repos import write_files


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    settings = tmp_path / "gitconfig"
    # By default, git takes no submodule from a folder.
    settings.write_text('[user]\nname=a\nemail=a@example.com\n[protocol "file"]\nallow=always\n')
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def git(folder, *args):
    return subprocess.check_output(["git", "-C", folder, *args], text=True).strip()


def commit(folder, files):
    if not folder.exists():
        folder.mkdir()
        git(folder, "init", "-q", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return folder


@pytest.fixture
def origin(tmp_path):
    folder = commit(tmp_path / "origin", {"which": "first"})
    commit(folder, {"which": "tagged"})
    git(folder, "tag", "-am", "Release", "v1")
    commit(folder, {"which": "branched"})
    git(folder, "branch", "topic/one")
    commit(folder, {"which": "latest"})
    (folder / "which").write_text("uncommitted")
    return folder


def which(repo, ref=None):
    return read_repo(repo, ref, print)["which"].text


@pytest.mark.parametrize("form", ["folder", "url", "url@ref"])
def test_a_ref_may_be_a_branch_a_tag_or_a_commit(origin, form):
    first = git(origin, "rev-parse", "HEAD~3")

    def at(ref):
        if form == "url@ref":
            return which(f"git+{origin.as_uri()}@{ref}")
        return which(origin if form == "folder" else origin.as_uri(), ref)

    found = [at(ref) for ref in ("topic/one", "v1", first, first[:7])]

    assert found == ["branched", "tagged", "first", "first"]


def test_with_no_ref_a_folder_is_taken_as_it_is_and_a_url_at_its_head(origin):
    assert (which(origin), which(origin.as_uri())) == ("uncommitted", "latest")


def test_a_commit_is_fetched_once_and_a_branch_again_when_it_moves(origin):
    messages = []
    for _ in range(2):
        read_repo(origin, "main", messages.append)
    commit(origin, {"which": "moved"})

    assert (len(messages), which(origin, "main")) == (1, "moved")


@pytest.mark.parametrize("ref", ["mian", "one", "0123abc", "0" * 40])
def test_a_bad_ref_is_refused_by_name(origin, ref):
    with pytest.raises(ValueError, match=f"has no branch, tag or commit '{ref}'"):
        which(origin.as_uri(), ref)


def test_a_ref_of_a_folder_that_is_no_repository_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"could not be cloned.*git repository"):
        which(tmp_path, "main")


@pytest.fixture
def parent(origin, tmp_path):
    library = commit(tmp_path / "library", {"lib.py": "pinned", ".gitignore": ".env"})
    git(origin, "submodule", "add", "-q", "../library", "vendor")
    commit(origin, {})
    commit(library, {"lib.py": "later"})
    return origin


def test_a_submodule_comes_at_its_pinned_commit_and_no_url_is_kept(parent, tmp_path):
    files = read_repo(parent.as_uri(), None, print)

    assert files["vendor/lib.py"].text == "pinned"
    cached = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert not [path for path in cached if b"file://" in path.read_bytes()]


@pytest.mark.parametrize("history", [True, False])
def test_an_env_file_that_git_ignores_is_left_out(parent, history):
    commit(parent, {".gitignore": ".env\n.env.local\nbuilt", ".env.example": "KEY="})
    for name in (".env", ".env.local", "vendor/.env", "built"):
        (parent / name).write_text("KEY=made-up")
    if not history:
        shutil.rmtree(parent / ".git")
        (parent / "vendor/.git").unlink()

    files = read_repo(parent, None, print)

    assert [path for path in files if ".env" in path] == [".env.example"]
    assert "built" in files


MADE_UP_KEY = "sk-" + "aB3dE6gH9jK2mN5pQ8sT1vW4"


def test_other_credentials_that_git_ignores_are_left_out(tmp_path):
    private = ["deploy.key", ".aws/config", "client_secret_1.json", "prod.env", "a/secrets.toml"]
    needed = ["secrets_store.py", "tests/server.key", "node_modules/a/b.key", "built.json"]
    files = dict.fromkeys(private + needed, "x") | {"local_settings.py": f"A = '{MADE_UP_KEY}'"}
    repo = commit(tmp_path / "repo", {".gitignore": "*\n!tracked.key", "tracked.key": "x"})

    copied = read_repo(write_files(repo, files), None, print)

    assert {path for path in copied if path[-1] != "/"} == {*needed, ".gitignore", "tracked.key"}


def test_a_folder_that_another_repository_ignores_keeps_its_keys(tmp_path):
    outer = commit(tmp_path / "outer", {".gitignore": "downloads/"})
    repo = write_files(outer / "downloads/project", {"server.key": "x", ".env": "A=1"})

    assert set(read_repo(repo, None, print)) == {"server.key"}


@pytest.mark.parametrize("history", [True, False])
def test_an_env_file_with_a_key_is_left_out_unless_it_is_committed(tmp_path, history):
    repo = commit(tmp_path / "repo", {".env.shared": "DB_PASSWORD=hq2Vn-made-up"})
    files = {".env": f"A={MADE_UP_KEY}", ".env.example": "API_KEY=your-key-1", ".envrc": "DEBUG=1"}
    if not history:
        shutil.rmtree(repo / ".git")

    copied = read_repo(write_files(repo, files), None, print)

    assert set(copied) == {".env.example", ".envrc", *[".env.shared"] * history}


@pytest.mark.slow
def test_names_with_accents_work_where_the_hosts_locale_is_not_utf_8(tmp_path):
    files = {
        "prix_é.py": "PRIX = 1\n",
        "tests/test_é x.py": "import prix_é\ndef test_é(): assert prix_é.PRIX\n",
        "caché x/test_à.py": "import os, prix_é\ndef test_à(): assert (prix_é.PRIX, os.environ['A']) == (2, 'é')\n",
        ".gitignore": "clés/.env\n",
        "clés/.env": "KEY=1\n",
    }
    for name, text in files.items():
        (tmp_path / "dépôt x" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "dépôt x" / name).write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "play.py").write_text(
        "import sys, chaos\n"
        "def agent(env):\n"
        "    assert env.tools.shell('find . -name .env -o -name test_à.py')['output'] == ''\n"
        "    env.tools.edit_file('prix_é.py', '1', '2')\n"
        "task = chaos.RepoScenario(sys.argv[1], 'Do.', hidden_tests=sys.argv[2], env={'A': 'é'}, sandbox='local')\n"
        "print(chaos.run(agent, task).trials[0].outcome)\n",
        "utf-8",
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        tmp_path / "play.py",
        tmp_path / "dépôt x",
        tmp_path / "dépôt x/caché x",
    ]

    assert subprocess.check_output(command, env=os.environ | ascii_only) == b"passed\n"
