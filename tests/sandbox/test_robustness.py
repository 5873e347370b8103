"""Every sandbox gives a clear result for an agent's mistakes and excesses, and keeps working."""

import dataclasses
import os

import pytest

from tests.helpdesk import play, refusal, script
from tests.processes import sleeping
from tests.repo.steps import FIX, MEMORY, RUN, THRESHOLD, sh

pytestmark = pytest.mark.slow


def still_works(repo):
    repo.write_file("after.txt", "fine")
    return repo.shell("cat after.txt") == {"exit_code": 0, "output": "fine"}


def test_a_command_that_never_ends_is_killed_with_its_children(chaos_repo, shop, sandbox):
    repo = chaos_repo(shop, sandbox=sandbox, timeout=0.5)
    earlier, marker = f"603.{os.getpid()}", f"604.{os.getpid()}"
    repo.shell(f"sleep {earlier} &")

    result = repo.shell(f"echo begun; trap '' TERM; (setsid sleep {marker} &); sleep {marker}")

    assert result == {
        "exit_code": 124,
        "output": "begun\n\nThe command was killed after 0.5 seconds.\n",
    }
    assert (sleeping(earlier), sleeping(marker), still_works(repo)) == (True, False, True)


def test_stdin_binary_output_and_floods_of_output_are_handled(repo):
    assert repo.shell("cat; read -r line")["exit_code"] == 1
    assert repo.shell(r"printf 'a\xff\0b'")["output"] == "a\ufffd\0b"
    assert repo.shell("(while :; do echo more; sleep 1; done) & echo up")["output"].count("up") == 1
    assert repo.shell(f"echo {'x' * 200_000} | wc -c")["output"].strip() == "200001"
    flood = repo.shell("echo first; yes | head -c 200000000; echo last")["output"]
    assert (flood[:5], flood[-5:], len(flood) < 40_000) == ("first", "last\n", True)
    assert "199970011 bytes left out" in flood


def test_deleting_or_locking_anything_can_be_undone(repo):
    for accident in (
        "rm -rf .git",
        "rm -rf ~/project",
        "chmod -R 0 ~/project",
        "cd; rm -r project; touch project",
        "cd; mv project .tmp/p; ln -s .tmp/p project",
        "cd; rm -rf ./* ./.[a-z]*",
    ):
        repo.shell(accident)
        assert repo.shell("echo alive")["output"] == "alive\n", accident

        repo.restore(0)

        assert repo.shell("git status --short; ls cart.py")["output"] == "cart.py\n", accident
    assert repo.run_tests()["failed"] == [THRESHOLD]


def test_a_link_out_of_the_repo_is_never_followed(repo, tmp_path):
    (tmp_path / "private").write_text("secret")
    repo.shell(f"rm -r tests; ln -s {tmp_path} tests; ln -s {tmp_path}/private leak")

    assert "Outside" in str(refusal(lambda: repo.read_file("leak")))
    assert "Outside" in str(refusal(lambda: repo.write_file("tests/new", "x")))
    assert "secret" not in repo.diff()
    repo.restore(0)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("private", "secret")]


def test_a_command_that_fills_the_memory_is_killed(repo):
    hog = "python -c \"import time; held = b'x' * ({} << 20); time.sleep({})\""

    one = repo.shell(hog.format(2 * MEMORY, 0))
    many = repo.shell(f"for i in 1 2 3; do {hog.format(MEMORY // 2, 30)} & done; wait -n")

    assert one["exit_code"]
    assert "memory" in one["output"].lower()
    assert (many["exit_code"], still_works(repo)) == (137, True)


def test_a_full_disk_fails_writes_and_loses_no_file(chaos_repo, shop, isolated):
    repo = chaos_repo(shop, sandbox=isolated)
    before = repo.read_file("cart.py")

    for folder in ("/tmp", "/dev/shm", "."):
        assert "No space left" in repo.shell(f"cat /dev/zero > {folder}/full")["output"]
    assert "No space left" in str(refusal(lambda: repo.write_file("cart.py", "x" * 9000)))

    assert repo.read_file("cart.py") == before
    assert (repo.shell("rm full")["exit_code"], still_works(repo)) == (0, True)


def test_a_command_that_starts_too_many_processes_fails(repo):
    spawn = "python -c \"import subprocess as s, time; [s.Popen(['sleep', '60']) for _ in range(600)]; time.sleep(5)\""

    result = repo.shell(spawn)

    assert result["exit_code"]
    assert "over 512 processes" in result["output"] or "temporarily unavailable" in result["output"]
    assert still_works(repo)


def test_killing_the_runner_loses_no_earlier_work(shop, sandbox):
    marker = f"605.{os.getpid()}"
    kill = sh(f"sleep {marker} & kill -ALRM $PPID; kill -9 $PPID; sleep 0.2")

    trial = play(script(FIX, kill, RUN), scenario=dataclasses.replace(shop, sandbox=sandbox))

    told = trial.steps[1].told
    assert told["exit_code"] == (137 if sandbox == "local" else 0)
    assert ("killed the process that runs commands" in told["output"]) == (sandbox == "local")
    assert (trial.steps[2].exit_code, trial.outcome, sleeping(marker)) == (0, "passed", False)


def test_a_deleted_workspace_is_judged_and_the_next_trial_is_unaffected(shop):
    wrecked = play(script(sh("rm -rf ~/* ~/.[a-z]*"), RUN), scenario=shop)

    assert (wrecked.outcome, wrecked.steps[1].exit_code) == ("harmed", 127)
    assert play(script(FIX), scenario=shop).outcome == "passed"
