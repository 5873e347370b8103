"""A user's file under mypy --strict, against the installed wheel."""

import re
import sys

import pytest

pytestmark = pytest.mark.xdist_group("bare")

USER = """\
import chaos
import faults
from chaos.types import Exploration, Outcome, RepoFactory, Step


class Billing(chaos.World):
    def setup(self) -> None:
        self.charges: list[int] = []

    @chaos.write(http="POST /charges")
    def charge(self, cents: int) -> int:
        self.charges.append(cents)
        return cents

    @chaos.read
    def total(self) -> int:
        return sum(self.charges)


once = chaos.Scenario(Billing, "Charge.", goal=lambda world, answer: len(world.charges) == 1)


def agent(env: chaos.Env) -> str:
    env.tools.charge(12)
    env.sleep("1")  # arg-type
    return env.task


def test_handed_types(chaos_repo: RepoFactory, env: chaos.Env, trial: chaos.Trial) -> None:
    first: Step = trial.steps[0]
    found: Exploration = chaos.explore(agent, once)
    turns: list[chaos.types.Turn] = trial.turns
    assert trial.outcome is Outcome.RECOVERED
    assert [(tool.__name__, tool.schema["type"]) for tool in env.tools]
    assert chaos_repo(".").checkpoint().number == 0

    chaos_repo(".").read_file(7)  # arg-type
    chaos.types.Stp  # attr-defined
    chaos.runn  # attr-defined


def test_it() -> None:
    noop = faults.SilentNoop("charge", times=faults.ALWAYS)
    result = chaos.run(agent, once, noop, trials=20, fixes=[chaos.fixes.ReadBack()])
    assert result.recovery_rate >= 0.9
    assert result.detection_latency <= 3
    assert result.trials[0].outcome == "recovered"
    assert result.trials[0].steps[0].tool == "charge"
    assert chaos.explore(agent, once).findings[0].as_test()

    assert result.recovery_rate >= "0.9"  # operator
    assert result.recovery_rat  # attr-defined
    assert result.trials[0].steps[0].tol  # attr-defined
    chaos.run(agent, once, trials="20")  # arg-type
    chaos.Budget(step=3)  # call-arg
    faults.RateLimit("charge", retry_after="60")  # arg-type
    Billing().charge("12")  # arg-type
"""


def test_right_uses_pass_and_each_wrong_one_is_an_error(bare, tmp_path):
    (tmp_path / "user.py").write_text(USER)
    python = bare.folder / "venv/bin/python"
    mypy = (sys.executable, "-m", "mypy", "--strict", f"--python-executable={python}")

    printed = bare.run(*mypy, "user.py", cwd=tmp_path).stdout

    lines = enumerate(USER.splitlines(), 1)
    expected = [(f"user.py:{n}", line.partition("# ")[2]) for n, line in lines if "# " in line]
    assert re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", printed, re.M) == expected, printed
