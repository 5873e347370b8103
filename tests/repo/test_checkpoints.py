import os
import random
import subprocess

import pytest

from chaos.repo import workspace
from chaos.repo.diffs import file_changes
from chaos.repo.files import File, read_tree
from tests.helpdesk import play, refusal, script
from tests.repo.steps import FIX, RUN, THRESHOLD, sh

LISTING = "find . -path ./.git -prune -o -printf '%p %y %m %l\\0' -type f -exec cksum -z {} + | sort -z | base64"
ODD = ["é x.txt", "-rf", "new\nline", 'q"uote', os.fsdecode(b"latin\xe9"), "a" * 200]


@pytest.fixture
def odd_repo(tmp_path):
    for name in ODD:
        (tmp_path / name).write_bytes(bytes(range(256)))
    (tmp_path / "empty" / "folder").mkdir(parents=True, mode=0o750)
    (tmp_path / "run.sh").write_bytes(b"#!/bin/sh\r\n")
    (tmp_path / "run.sh").chmod(0o751)
    for link, target in (("near", "run.sh"), ("dangling", "/no/where"), ("loop", ".")):
        (tmp_path / link).symlink_to(target)
    return tmp_path


def test_binary_files_links_modes_and_odd_names_survive(chaos_repo, odd_repo, sandbox):
    repo = chaos_repo(odd_repo, sandbox=sandbox)
    repo._workspace.stop_processes()
    arrived = dict(repo._workspace.files)
    listing = repo.shell(LISTING)["output"]

    repo.shell("rm -r ./-rf new* near empty; mkdir near; chmod 600 run.sh; echo > latin*")
    changed = repo.shell(LISTING)["output"]
    repo.restore(0)

    assert arrived == read_tree(odd_repo)
    assert repo.shell("stat -c %a run.sh empty/folder; readlink dangling")["output"].split() == [
        "751",
        "750",
        "/no/where",
    ]
    assert repo.shell(LISTING)["output"] == listing != changed
    repo.restore(1)
    assert repo.shell(LISTING)["output"] == changed


def test_each_change_of_files_or_packages_leaves_a_checkpoint(chaos_repo, shop, sandbox):
    repo = chaos_repo(shop, sandbox=sandbox)
    repo.edit_file(*FIX[1:])
    repo.shell("git commit -qam Fix")
    fixed = repo.checkpoint()
    repo.shell("ls; pip install pricefmt==2.0")
    _, edit, _, upgrade = repo.checkpoints

    assert "-FREE_FROM = 5000\n+FREE_FROM = 4000\n" in edit.diff
    assert ([c.name for c in upgrade.changes], upgrade.packages) == (
        ["pricefmt"],
        {"pricefmt": "2.0"},
    )
    assert repo.diff() == edit.diff

    repo.restore(0)
    assert repo.run_tests()["failed"] == [THRESHOLD]
    assert repo.shell("git log --format=%s")["output"] == "Initial commit\n"
    repo.restore(fixed)
    assert repo.shell("git log -1 --format=%s; git status --short")["output"] == "Fix\n"
    repo.restore(upgrade)
    assert repo.shell("python -c 'from pricefmt import format_price'")["exit_code"] == 0
    with pytest.raises(ValueError, match="99 is not a checkpoint"):
        repo.restore(99)


def test_a_file_too_large_to_keep_is_named(chaos_repo, shop, monkeypatch):
    monkeypatch.setattr(workspace, "_MAX_FILE_BYTES", 2**18)
    repo = chaos_repo(shop)
    repo.shell("head -c 1000000 /dev/urandom > big")
    repo.restore(0)

    assert "differ by too much" in repo.checkpoints[1].diff
    assert repo.shell("ls big")["exit_code"]
    with pytest.raises(ValueError, match="project/big was unreadable or too large"):
        repo.restore(1)


def test_a_step_holds_its_diff(shop):
    trial = play(script(FIX, RUN, sh("chmod +x cart.py; printf '\\0' > blob")), scenario=shop)

    edit, run, command = (step.diff for step in trial.steps)
    assert edit.startswith("diff --git a/shipping.py b/shipping.py\n--- a/shipping.py\n")
    assert run == ""
    assert "Binary files /dev/null and b/blob differ\n" in command
    assert "old mode 100644\nnew mode 100755\n" in command


def test_a_patch_keeps_modes_and_links_and_is_all_or_nothing(chaos_repo, odd_repo, quick):
    repo = chaos_repo(odd_repo, sandbox=quick)
    change = "git mv run.sh go.sh; ln -sfn go.sh near; git mv dangling lost; echo a > b; chmod +x b; git add -A"
    patch = repo.shell(f"{change}; git diff --cached -M")["output"]
    wanted = repo.shell(LISTING)["output"]
    repo.restore(0)

    blocked = "--- /dev/null\n+++ b/-rf/inside\n@@ -0,0 +1 @@\n+x\n"
    assert refusal(lambda: repo.apply_patch(patch + blocked)).status == 400
    assert repo.diff() == ""
    repo.apply_patch(patch)
    assert repo.shell(LISTING)["output"] == wanted


def test_git_applies_our_diffs(tmp_path):
    rng = random.Random(0)

    def text():
        lines = [rng.choice(["a\n", "b\n", "c\r\n", "\n"]) for _ in range(rng.randrange(30))]
        return "".join(lines).encode() + rng.choice([b"", b"end"])

    files = {}
    for number in range(150):
        old = text()
        cut = sorted(rng.choices(range(len(old) + 1), k=2))
        new = old[: cut[0]] + text()[: rng.randrange(9)] + old[cut[1] :]
        name = f"{ODD[number % 5]}{number}"
        (tmp_path / name).write_bytes(old)
        if new != old:
            files[name] = (File(old), File(new) if number % 10 else None)
    patch = "".join(change.diff for change in file_changes(files))

    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True
    )

    now = read_tree(tmp_path)
    assert {name: now.get(name) for name in files} == {
        name: new for name, (_, new) in files.items()
    }
