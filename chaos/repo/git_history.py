"""Gives a repo a one-commit git history that does not reveal a planted fault."""

import time
from dataclasses import replace

from chaos.repo.files import CACHES, Files
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.snapshot import SandboxSnapshot, in_repo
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
git repack -adq
"""


def with_checkout_time(files: Files) -> Files:
    return {path: replace(file, mtime=_CHECKOUT_TIME) for path, file in files.items()}


def commit_and_snapshot(workspace: Workspace) -> SandboxSnapshot:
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
    workspace.shell(_COMMIT)
    workspace.put({PROJECT: repo[PROJECT]})
    return workspace.snapshot()
