"""Reads a repo's files from a folder or from git."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from chaos.repo.files import File, host_name, read_tree
from chaos.repo.secret_files import is_dotenv, may_hold_secrets, states_a_secret
from chaos.repo.tag_versions import Tag
from chaos.sandbox.cache import Progress, cached_folder

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_VERSION_TAG = re.compile(r"(.*?)\d+(\.\d|$)")
_MAX_TAG_PREFIXES = 50


def read_repo(repo: Path | str, ref: str | None, progress: Progress) -> dict[str, File]:
    if isinstance(repo, Path) and ref is None:
        return _without_secrets(repo, read_tree(repo))
    url, ref = _url_and_ref(repo, ref)
    commit = _find_commit(url, ref)

    def fill(folder: Path) -> None:
        progress(f"Fetching {_without_credentials(url)} at {ref}. This happens once.")
        _check_out(url, commit, folder)

    key = hashlib.sha256(os.fsencode(f"{url} {commit}")).hexdigest()
    return read_tree(cached_folder(f"repo-{key[:16]}", fill))


def read_tags(repo: Path | str, ref: str | None) -> tuple[Tag, ...]:
    """Return the tags from which a build tool would work out the repo's version."""
    if isinstance(repo, Path):
        # A folder may lie in a repository that it is no part of.
        tracked = ref or _succeeds("-C", str(repo), "ls-files", "--error-unmatch", ".")
        return tuple(map(Tag.parse, _describe(str(repo), ref or "HEAD"))) if tracked else ()
    url, ref = _url_and_ref(repo, ref)
    commit = _find_commit(url, ref)

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as clone:
            _git("clone", "--quiet", "--bare", "--filter=tree:0", "--", url, clone)
            _succeeds("-C", clone, "fetch", "--quiet", "origin", commit)  # It may be on no branch.
            (folder / "tags").write_text("\n".join(_describe(clone, commit)), encoding="utf-8")

    listed = _git("ls-remote", "--tags", "--", url)
    key = hashlib.sha256(ascii((url, commit, listed)).encode()).hexdigest()
    stored = cached_folder(f"tags-{key[:16]}", fill) / "tags"
    return tuple(map(Tag.parse, stored.read_text(encoding="utf-8").splitlines()))


def _describe(folder: str, commit: str) -> list[str]:
    """Describe a commit by its nearest tag of each prefix, since a tool may accept only one."""
    if not _succeeds("-C", folder, "rev-parse", "--verify", "--end-of-options", commit):
        return []
    names = _git("-C", folder, "tag", "--sort=-creatordate", f"--merged={commit}").splitlines()
    prefixes = dict.fromkeys(found[1] for name in names if (found := _VERSION_TAG.match(name)))
    describe = ("-C", folder, "describe", "--tags", "--long")
    newest = list(prefixes)[:_MAX_TAG_PREFIXES]
    return [_git(*describe, f"--match={prefix}[0-9]*", commit).strip() for prefix in newest]


def _find_commit(url: str, ref: str) -> str:
    listed = _git("ls-remote", "--", url, ref, f"{ref}^{{}}").splitlines()
    commits = {name: commit for commit, name in map(str.split, listed)}
    names = (ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}")
    commit = next((commits[name] for name in names if name in commits), ref)
    if not _COMMIT.fullmatch(commit):
        raise ValueError(f"{_without_credentials(url)} has no branch, tag or commit {ref!r}.")
    return commit


def _url_and_ref(repo: Path | str, ref: str | None) -> tuple[str, str]:
    if isinstance(repo, Path):
        return str(repo), ref or "HEAD"
    url = repo.removeprefix("git+")
    ending = re.fullmatch(
        r"(\w+://[^/]*/[^@#]*|[^/:]+:[^/@#][^@#]*|[^/:]+:/[^/@#][^@#]*)[@#](.+)", url
    )
    if ending and ref is None and not os.path.exists(url.removeprefix("file://")):
        return ending[1], ending[2]
    return url, ref or "HEAD"


def _check_out(url: str, commit: str, folder: Path) -> None:
    in_folder = ("-C", str(folder))
    _git(*in_folder, "init", "--quiet")
    _git(*in_folder, "remote", "add", "origin", "--", url)
    try:
        _git(*in_folder, "fetch", "--quiet", "--depth=1", "origin", commit)
    except ValueError:  # An abbreviated id, or a server that gives only whole histories.
        _git(*in_folder, "fetch", "--quiet", "--tags", "origin")
    try:
        _git(*in_folder, "-c", "core.autocrlf=false", "checkout", "--quiet", commit, "--")
    except ValueError:
        raise ValueError(
            f"{_without_credentials(url)} has no branch, tag or commit {commit!r}."
        ) from None
    if (folder / ".gitmodules").exists():
        _git(*in_folder, "submodule", "update", "--quiet", "--init", "--recursive")
    for file in filter(Path.is_file, (folder / ".git").glob("**/objects/**/*")):
        file.chmod(0o600)  # Windows does not remove a read-only file.
    shutil.rmtree(folder / ".git")  # The URLs in it, a submodule's too, may hold a token.


def _without_secrets(folder: Path, files: dict[str, File]) -> dict[str, File]:
    """Drop the files of keys that are not part of the repo, as a model must not read them."""
    is_published = "PKG-INFO" in files

    def is_private(path: str, file: File) -> bool:
        name = host_name(path)
        if is_dotenv(path):
            has_key = not is_published and states_a_secret(path, file)
            return _is_ignored(folder, name) or (has_key and not _is_tracked(folder / name))
        if is_published or not may_hold_secrets(path, file):
            return False
        # A folder may lie in a repository that ignores all of it.
        return _is_ignored(folder, name) and not (
            _succeeds("-C", str(folder), "check-ignore", ".") and not (folder / ".git").exists()
        )

    return {path: file for path, file in files.items() if not is_private(path, file)}


def _is_tracked(file: Path) -> bool:
    return _succeeds("-C", str(file.parent), "ls-files", "--error-unmatch", "--", file.name)


def _is_ignored(folder: Path, path: str) -> bool:
    file = folder / path
    in_parent = ("-C", str(file.parent))  # Run there, so that a submodule's rules apply.
    if _succeeds(*in_parent, "rev-parse", "--git-dir"):
        return _succeeds(*in_parent, "check-ignore", "--", file.name)
    # A copy without its history still has its .gitignore.
    with tempfile.TemporaryDirectory() as empty:
        temporary_git = ("-C", str(folder), f"--git-dir={empty}/.git", "--work-tree=.")
        made = _succeeds("init", "--quiet", empty)
        return made and _succeeds(*temporary_git, "check-ignore", "--", path)


def _succeeds(*args: str) -> bool:
    try:
        _git(*args)
    except ValueError:
        return False
    return True


def _git(*args: str) -> str:
    # A git hook sets these, and they would point every command at the user's own repository.
    overrides = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in overrides}
    try:
        result = subprocess.run(
            ["git", *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**env, "GIT_TERMINAL_PROMPT": "0"},
            check=False,
        )
    except FileNotFoundError:
        raise ValueError("A git URL or ref needs git, which is not on PATH. Install it.") from None
    if result.returncode:
        raise ValueError(
            f"The repo could not be cloned: {_without_credentials(result.stderr.strip())}"
        )
    return result.stdout


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)
