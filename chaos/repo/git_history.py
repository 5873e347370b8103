"""Gives a repo a new git history that does not reveal a planted fault."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import replace

from chaos.repo.files import CACHES, Files
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.snapshot import SandboxSnapshot, in_repo
from chaos.repo.tag_versions import Tag
from chaos.repo.workspace import Workspace

_CHECKOUT_TIME = int(time.time()) - 3600
# A fixed date gives the same commit id in every run. The index compares only times and sizes, so it
# stays valid in a copy. ~/.local/bin is skipped, as a fault may have put a fake git there.
_COMMIT = """
PATH=${PATH#"$HOME/.local/bin:"}
command -v git || exit 0
set -e
chmod u+w .
export GIT_AUTHOR_DATE=2025-03-04T10:12:00Z GIT_COMMITTER_DATE=2025-03-04T10:12:00Z
git init -q --template= .
git symbolic-ref HEAD refs/heads/main
printf '[user]\\nname=dev\\nemail=dev@example.com\\n[gc]\\nauto=0\\n' >>.git/config
printf '[core]\\ncheckStat=minimal\\ntrustctime=false\\n[maintenance]\\nauto=false\\n' >>.git/config
git add -A
git commit -q --allow-empty -m 'Initial commit'
"""
# Empty commits put each tag as far back as it was. A `git commit` for each would take seconds.
_ADD_COMMITS = """
{{ printf 'reset refs/heads/main\\nfrom %s\\n\\n' "$(git rev-parse HEAD)"
for ((i = 0; i < {count}; i++)); do
printf 'commit refs/heads/main\\ncommitter dev <dev@example.com> 1741083120 +0000\\n'
printf 'data 7\\nUpdate\\n\\n'
done; }} | git fast-import --quiet
"""


def with_checkout_time(files: Files) -> Files:
    return {path: replace(file, mtime=_CHECKOUT_TIME) for path, file in files.items()}


def commit(workspace: Workspace, tags: Sequence[Tag]) -> None:
    count = max((tag.distance for tag in tags), default=0)
    lines = [_COMMIT, _ADD_COMMITS.format(count=count) if count else ""]
    for name, distance in tags:
        lines.append(f"git tag -am Release -- {shlex.quote(name)} HEAD~{distance} || true")
    workspace.shell("\n".join([*lines, "git repack -adq"]))


def commit_and_snapshot(workspace: Workspace, tags: Sequence[Tag]) -> SandboxSnapshot:
    """Commit the repo and snapshot it. Git, file times and caches show no recent change."""
    workspace.scan_files()
    tree = workspace.mirror.tree
    repo = {path: file for path, file in tree.items() if path.startswith(PROJECT)}
    fresh = {
        path: replace(file, mtime=_CHECKOUT_TIME) if in_repo(path) else None
        for path, file in repo.items()
        if not CACHES.isdisjoint(path.split("/"))
        or (path[-1] != "/" and not 0 < file.mtime <= _CHECKOUT_TIME)
    }
    workspace.put(fresh)
    commit(workspace, tags)
    workspace.put({PROJECT: repo[PROJECT]})
    return workspace.snapshot()
