"""0 is a pass, 1 a failed check, 2 no verdict, and 130 an interrupt."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from chaos.cli.main import COMMANDS, main
from chaos.report.report_json import read_report
from tests.audit import transcripts
from tests.helpdesk import desk, diligent, play, trusting
from tests.report.builders import to_text, written

DESK = desk()
BUGGY = desk(goal=lambda world, answer: world.no_such_thing)
CALLS = []


def counted(env):
    CALLS.append(env.seed)
    return trusting(env)


def waiting(env):
    print("waiting", file=sys.stderr, flush=True)
    while True:
        env.sleep(1)
        threading.Event().wait(0.01)


def share(total: int, people: int) -> int:
    """Split a bill."""
    return total // people


def hours() -> str:
    """When the desk opens."""
    return "09:30"


TABLE = {
    0: [
        "run careful --only=a_brief_outage --trials=1",
        "init new.py",
        "explore @diligent @DESK --fault=SilentNoop",
        "fuzz @hours --examples=5 --seed=1",
        "rescue @trusting @DESK trial.json --fix=ReadBack --trials=1",
        "show bad",
        "compare good good",
        "merge good --report=out",
        "audit talk.json",
        "faults",
        "diff tools.json tools.json",
    ],
    1: [
        "run naive --only=a_charge_that_did_nothing --trials=1",
        "explore @trusting @DESK --fault=SilentNoop",
        "fuzz @share --examples=20 --seed=1",
        "compare good bad",
        "compare good alone.json",
        "merge alone.json --report=out",
        "diff tools.json renamed.json",
    ],
    2: [
        "no-such-command",
        "run",
        "run nowhere:agent",
        "run @counted --only=nothing",
        "run @counted --report=junk/out",
        "init junk/new.py",
        "explore @counted @counted",
        "explore @counted @DESK --fault=@DESK",
        "explore @counted @DESK --model=gpt",
        "explore @counted @DESK --report=junk",
        "fuzz nowhere:tool",
        "fuzz @hours --seconds=-1",
        "rescue @counted @DESK junk",
        "rescue @counted @DESK trial.json --report=junk/out",
        "show junk",
        "show .",
        "compare junk good",
        "accept junk",
        "compare good missing",
        "compare alone.json good",
        "merge good junk --report=out",
        "merge good --report=junk",
        "audit junk",
        "audit missing",
        "faults Nothing",
        "diff junk tools.json",
        "diff tools.json tools.json --prompt=missing",
        "doctor --nothing",
        "image --nothing",
        "mcp-bridge junk",
    ],
}


def words(line):
    return line.replace("@", f"{__name__}:").split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands")
    written(path / "good", diligent, 8)
    shutil.copy(
        path / "bad" / next(written(path / "bad", trusting, 8).rows()).file, path / "trial.json"
    )
    good = read_report(path / "good")
    (path / "alone.json").write_text(
        to_text(replace(good, runs=(replace(good.runs[0], alone=True),)))
    )
    (path / "junk").write_text("{junk")
    (path / "talk.json").write_text(json.dumps(transcripts.written()))
    for file, name in (("tools.json", "pay"), ("renamed.json", "refund")):
        (path / file).write_text(json.dumps([{"name": name, "inputSchema": {}}]))
    return path


@pytest.mark.parametrize(("code", "line"), [(code, line) for code in TABLE for line in TABLE[code]])
def test_a_commands_exit_code(folder, monkeypatch, capsys, code, line):
    monkeypatch.chdir(folder)
    CALLS.clear()
    try:
        exited = main(words(line))
    except SystemExit as refused:
        exited = refused.code

    err = capsys.readouterr().err
    assert (exited, CALLS, "Traceback" in err) == (code, [], False)
    assert code != 2 or "pytest-chaos" in err


def test_the_table_has_bad_input_for_every_command():
    assert {line.split()[0] for line in TABLE[2]} >= COMMANDS.keys()


def test_a_bug_in_a_scenario_shows_where_it_is_and_is_no_verdict(capsys):
    assert main(words("explore @trusting @BUGGY")) == 2
    assert "world.no_such_thing" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["run @waiting", "explore @waiting @DESK"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_its_exit_code_and_leaves_a_report_that_says_so(tmp_path, line, how):
    command = [sys.executable, "-m", "chaos", *words(line), f"--report={tmp_path}"]
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        text=True,
        # A shell has its background jobs ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "waiting\n" in process.stderr
        process.send_signal(how)
        err = process.stderr.read()

    assert (process.returncode, "Traceback" in err) == (128 + how, False)
    assert not read_report(tmp_path).finished
    assert (tmp_path / "index.html").exists()


def test_ctrl_c_ends_a_bridge_that_waits_for_input():
    def agent(env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(env.mcp_command, text=True, **pipes) as bridge:
            print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=bridge.stdin, flush=True)
            bridge.stdout.readline()
            bridge.send_signal(signal.SIGINT)
            return bridge.wait(60)

    assert play(agent).answer == 130


def interrupted(program, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", f"import signal, sys\n{program}", *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert "Traceback" not in done.stderr
    return done.returncode


def test_ctrl_c_while_the_script_imports_exits_with_130():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    module, _, function = project["scripts"]["pytest-chaos"].partition(":")
    program = (
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'chaos.core.actions'"
        " and signal.raise_signal(signal.SIGINT))\n"
        f"from {module} import {function}\nsys.exit({function}())"
    )
    assert interrupted(program, "faults") == 130


@pytest.mark.parametrize("presses", [1, 2])
@pytest.mark.parametrize("under_pytest", [False, True])
def test_one_ctrl_c_lets_the_report_be_written_to_its_end(tmp_path, under_pytest, presses):
    (tmp_path / "test_it.py").write_text("def test_it(): ...")
    options = ["-ppytest_chaos", f"--chaos-report={tmp_path}"]
    line = ["run", "careful", "--only=basics", "--trials=1", f"--report={tmp_path}"]
    program = (
        "import pytest, chaos.report.html as page, chaos.cli.main as cli\n"
        "write = page.write_page\n"
        f"page.write_page = lambda *given: [*map(signal.raise_signal, [2] * {presses}), write(*given)]\n"
        f"sys.exit({'pytest' if under_pytest else 'cli'}.main(sys.argv[1:]))"
    )

    code = interrupted(program, *([*options, tmp_path / "test_it.py"] if under_pytest else line))

    assert code == (2 if under_pytest else 130)
    assert read_report(tmp_path).complete
    assert (tmp_path / "index.html").exists() == (presses == 1)
