"""The versions in uv.lock, poetry.lock and pylock.toml are the ones that are installed."""

import functools
import hashlib
import http.server
import shutil
import subprocess
import sys
import threading

import pytest
from packaging.markers import default_environment
from uv import find_uv_bin

import chaos
from chaos.repo.files import read_tree
from chaos.repo.requirements import find_requirements
from chaos.repo.wheel_download import fetch_locked_wheels
from tests.repo.small_repos import write_files, write_wheel

ROOT = """
[project]
name = "own"
version = "1"
requires-python = ">=3.9"
dependencies = ["top[fast]", "member", "windows; sys_platform == 'win32'"]
optional-dependencies = {test = ["extra"], docs = ["unused"]}
[dependency-groups]
tests = ["forked<2; python_version < '3.10'", "forked>=2; python_version >= '3.10'"]
dev = ["unused"]
[tool.uv]
workspace.members = ["packages/*"]
sources.member.workspace = true
override-dependencies = ["deep==1"]
"""
MEMBER = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = [{}]\n'
LOCKED = "deep==1 extra==1 forked==2 inner==1 speedup==1 top==1"


def uv(folder, *arguments):
    options = ["--offline", "--no-config", "--no-cache", f"--python={sys.executable}"]
    subprocess.run([find_uv_bin(), *arguments, *options], cwd=folder, check=True)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A workspace that uv has locked. Its index has since gained newer releases."""
    folder = tmp_path_factory.mktemp("locked")
    index = folder / "index"
    write_wheel(index, "top", "1", "deep>=2", "speedup; extra == 'fast'", extras=["fast"])
    for name in ("deep", "speedup", "windows", "extra", "unused", "forked", "inner"):
        write_wheel(index, name, "1")
    write_wheel(index, "forked", "2")
    files = {
        "pyproject.toml": ROOT,
        "packages/member/pyproject.toml": MEMBER.format("member", '"inner"'),
        "packages/other/pyproject.toml": MEMBER.format("other", ""),
    }
    uv(write_files(folder / "repo", files), "lock", "--no-index", f"--find-links={index}")
    for name in ("top", "deep", "inner"):
        write_wheel(index, name, "3")
    return folder


@pytest.fixture
def repo(locked, tmp_path):
    return shutil.copytree(locked / "repo", tmp_path / "repo")


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that is pip's only index, and an empty cache."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "index"


def needs(repo, *given, python="3.11"):
    markers = {"python_version": python, "python_full_version": f"{python}.2"}
    return find_requirements(read_tree(repo), given, {**default_environment(), **markers})


def pins(found):
    return " ".join(sorted(map(str, found.locked)))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_uv_lock_gives_the_tests_packages_and_the_workspaces_members(repo):
    found = needs(repo)

    assert (pins(found), found.packages) == (LOCKED, [])
    assert sorted(found.projects) == ["", "packages/member/", "packages/other/"]
    assert pins(needs(repo, python="3.9")) == LOCKED.replace("forked==2", "forked==1")


def test_a_pylock_that_uv_exported_leaves_what_it_lacks_to_pip(repo):
    uv(repo, "export", "--frozen", "--no-dev", "--extra=test", "-q", "-o", "pylock.toml")
    (repo / "uv.lock").unlink()

    found = needs(repo)

    assert pins(found) == LOCKED.replace(" forked==2", "")
    assert [*map(str, found.packages)] == ["forked>=2"]
    assert sorted(found.projects) == ["", "packages/member/"]


def test_wheels_in_a_folder_of_the_repo_are_taken_from_there(tmp_path):
    wheel = write_wheel(tmp_path / "vendor", "kept", "1")
    project = MEMBER.format("own", '"kept"') + '[tool.uv]\nno-index = true\nfind-links = ["vendor"]'
    write_files(tmp_path, {"pyproject.toml": project})
    uv(tmp_path, "lock", "--no-index", "--find-links=vendor")
    wheels = f'[{{path = "vendor/{wheel.name}", hashes = {{}}}}]'
    lock = f'lock-version = "1.0"\npackages = [{{name = "kept", wheels = {wheels}}}]'
    write_files(tmp_path, {"pylock.toml": lock})

    for lock in ("uv.lock", "pylock.toml"):
        found = needs(tmp_path, f"-r {lock}")
        assert (pins(found), found.vendored) == ("kept==1", [f"vendor/{wheel.name}"])


def test_a_pylock_selects_by_extras_and_groups(tmp_path):
    markers = {
        "a": "'default' in dependency_groups",
        "b": "'test' in dependency_groups",
        "c": "'test' in extras",
        "d": "'docs' in extras or 'docs' in dependency_groups",
    }
    lock = 'lock-version = "1.0"\ndefault-groups = ["default"]\n' + "".join(
        f'[[packages]]\nname = "{name}"\nversion = "1"\nmarker = "{marker}"\n'
        for name, marker in markers.items()
    )
    project = '[project]\nname = "own"\noptional-dependencies.test = ["c"]\n[dependency-groups]\ntest = ["b"]'
    write_files(tmp_path, {"pylock.toml": lock, "pyproject.toml": project})

    assert pins(needs(tmp_path)) == "a==1 b==1 c==1"


POETRY = {
    "pyproject.toml": """
[tool.poetry]
name = "own"
[tool.poetry.dependencies]
python = "^3.9"
top = {version = "^1", extras = ["fast"]}
old = {version = "*", python = "<3.10"}
windows = {version = "*", platform = "win32"}
lib = {path = "libs/lib", develop = true}
[tool.poetry.group.test.dependencies]
forked = [{version = "<2", python = "~3.9"}, {version = ">=2", python = ">=3.10"}]
[tool.poetry.group.docs.dependencies]
unused = "*"
""",
    "libs/lib/pyproject.toml": '[tool.poetry]\nname = "lib"\ndependencies = {near = {path = "../near"}}\n[build-system]',
    "libs/near/pyproject.toml": MEMBER.format("near", '"inner"'),
    "poetry.lock": """
[[package]]
name = "top"
version = "1.5"
[package.dependencies]
Deep = ">=1,<2 || >2"
speedup = {version = "*", optional = true, markers = "extra == \\"fast\\""}
unused = {version = "*", optional = true}
windows = {version = "*", markers = "sys_platform == \\"win32\\""}
[package.extras]
fast = ["speedup (>=1)"]
slow = ["unused"]
[[package]]
name = "speedup"
version = "1"
source = {type = "git", url = "git@git.test:a/b.git", reference = "main", resolved_reference = "abc123"}
[[package]]
name = "lib"
version = "1"
source = {type = "directory", url = "libs/lib"}
"""
    + "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        for name, version in map(
            str.split,
            ("deep 1", "old 1", "windows 1", "forked 1", "forked 2", "unused 1", "inner 1"),
        )
    ),
}


def test_poetry_lock_is_followed_from_what_the_tests_need(tmp_path):
    found = needs(write_files(tmp_path, POETRY))

    assert pins(found).replace(" @", "@") == (
        "deep==1 forked==2 inner==1 speedup@ git+ssh://git@git.test/a/b.git@abc123 top==1.5"
    )
    assert sorted(found.projects) == ["libs/lib/", "libs/near/"]
    assert "forked==1 inner==1 old==1" in pins(needs(tmp_path, python="3.9"))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("pyproject.toml", '"top[fast]"', '"top>=2"', "out of date.*top>=2, and it has top==1.*`uv lock`"),
        ("pyproject.toml", '"top[fast]"', '"new"', "out of date.*needs new, which it lacks"),
        ("packages/member/pyproject.toml", "inner", "inner[more]", r"out of date.*inner\[more\]"),
        ("packages/member/pyproject.toml", "inner", "inner>1", "out of date.*inner>1"),
        ("uv.lock", "[[package]]", "<<<<<<< HEAD", "uv.lock cannot be read.*line.*requirements="),
        ("uv.lock", "\nsource =", "\nsauce =", "uv.lock cannot be read: it lacks 'source'"),
        ("uv.lock", "version = 1\n", "version = 99\n", "(?s)uv.lock cannot be read.*v99"),
    ],
)  # fmt: skip
def test_a_stale_or_broken_uv_lock_is_refused_with_the_fix(repo, file, old, new, message):
    edit(repo / file, old, new)

    with pytest.raises(ValueError, match=message):
        needs(repo)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({**POETRY, "poetry.lock": POETRY["poetry.lock"].replace("1.5", "0.9")}, "out of date.*`poetry lock`"),
        ({**POETRY, "poetry.lock": POETRY["poetry.lock"].replace('"deep"', '"x"')}, "lacks deep, which top needs"),
        ({"pylock.toml": 'lock-version = "2.0"'}, "pylock.toml cannot be read: its lock-version is 2.0"),
        ({"pylock.toml": 'lock-version = "1.0"\npackages = []', "pyproject.toml": MEMBER.format("own", '"a"')}, "needs a, which it lacks"),
        ({"pylock.toml": 'lock-version = "1.0"\nrequires-python = ">=3.30"\npackages = []', "pyproject.toml": MEMBER.format("own", '"a"')}, "for Python >=3.30.*image="),
        ({"pylock.toml": 'lock-version = "1.0"\npackages = [{name = "a", directory.path = "../a"}]'}, "../a/, which is not a folder of the repo"),
        ({"pylock.toml": 'lock-version = "1.0"\npackages = [{name = "a", directory.path = "/srv/a"}]'}, "/srv/a/, which is not a path from the repo"),
    ],
)  # fmt: skip
def test_other_stale_or_broken_locks_are_refused_with_the_fix(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        needs(write_files(tmp_path, files))


def test_given_requirements_replace_the_lock_or_add_to_it(repo):
    assert pins(needs(repo, "top")) == ""

    found = needs(repo, "-r uv.lock", "more", "inner==3")

    assert pins(found) == LOCKED.replace(" inner==1", "")
    assert {*map(str, found.packages)} == {"more", "inner", "inner==3"}


@pytest.fixture
def registry(tmp_path):
    """An index on loopback, as its folder, its URL and the paths that were asked of it."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "registry")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path / "registry", f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def fetch_pinned(repo, wheel, url):
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    lock = (
        f'lock-version = "1.0"\n[[packages]]\nname = "a"\nindex = "{url}"\n'
        f'wheels = [{{url = "{url}/a/{wheel.name}", hashes.sha256 = "{digest}"}}]'
    )
    found = needs(write_files(repo, {"pylock.toml": lock}))
    found.packages = found.locked
    return fetch_locked_wheels(found.lock, found, None, print)


@pytest.mark.slow
@pytest.mark.parametrize("in_own_index", [True, False])
def test_a_locks_registry_is_asked_only_for_what_pips_index_lacks(
    tmp_path, index, registry, in_own_index
):
    folder, url, asked = registry
    wheel = write_wheel(folder / "a", "a", "1")
    if in_own_index:
        shutil.copy(wheel, index)

    assert [*fetch_pinned(tmp_path / "repo", wheel, url)] == [wheel.name]
    assert bool(asked) != in_own_index


def test_another_package_of_the_same_name_and_version_is_refused(tmp_path, index, registry):
    write_wheel(index, "a", "1", "something")

    with pytest.raises(ValueError, match=r"a-1-py3-none-any.whl.*hash in pylock.toml"):
        fetch_pinned(tmp_path / "repo", write_wheel(tmp_path, "a", "1"), registry[1])


@pytest.mark.slow
def test_the_sandbox_has_the_locked_versions_and_a_vendored_wheel(
    chaos_repo, quick, tmp_path, index
):
    write_wheel(index, "top", "1", "deep>=2")
    write_wheel(index, "top", "2")
    write_wheel(index, "deep", "1")
    write_wheel(tmp_path / "repo/vendor", "kept", "4")
    lock = (
        'lock-version = "1.0"\npackages = [{name = "top", version = "1"}, {name = "deep", version = "1"},'
        '{name = "kept", archive.path = "vendor/kept-4-py3-none-any.whl"}]'
    )
    folder = write_files(tmp_path / "repo", {"pylock.toml": lock, "requirements.txt": "top"})

    repo = chaos_repo(chaos.RepoScenario(folder, "Look.", sandbox=quick))

    assert repo.checkpoint().packages == {"top": "1", "deep": "1", "kept": "4"}
