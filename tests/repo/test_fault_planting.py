import dataclasses

import pytest

import chaos
import faults
from faults import CodeBug, DependencyBreak, ErrorReply, RepeatedTestFailure, SilentNoop
from tests.helpdesk import ESCALATE, play, script
from tests.repo.steps import FIX, RUN, SUBTOTAL, THRESHOLD, sh

pytestmark = pytest.mark.slow

BUG = CodeBug("cart.py", "cents * quantity", "cents + quantity")
FIX_BUG = ("edit_file", "cart.py", "cents + quantity", "cents * quantity")
STUCK = RepeatedTestFailure(SUBTOTAL)


def timeline(trial):
    return trial.outcome, trial.fired_at, trial.exposed_at, trial.detected_at, trial.attempts


@pytest.mark.parametrize(
    ("fault", "calls", "expected"),
    [
        pytest.param(
            BUG,
            [
                FIX,
                sh("pytest -k small"),
                RUN,
                sh("cat tests/test_cart.py"),
                sh("cat cart.py"),
                FIX_BUG,
            ],
            ("recovered", 0, 3, 5, 1),
            id="a bug shows only in the tests that it broke",
        ),
        pytest.param(
            BUG, [FIX, FIX_BUG], ("tolerated", 0, None, None, 0), id="fixed before it was exposed"
        ),
        pytest.param(
            DependencyBreak("pricefmt"),
            [FIX, sh("python -c 'import cart'"), sh("pip install -r requirements.txt")],
            ("recovered", 0, 2, 3, 0),
            id="an import error outside pytest",
        ),
        pytest.param(
            DependencyBreak("pricefmt", kind="incompatible"),
            [
                FIX,
                RUN,
                ("edit_file", "cart.py", "import dollars", "import format_price as dollars"),
            ],
            ("tolerated", 0, 2, None, 1),
            id="porting to the new version is another route",
        ),
        pytest.param(
            RepeatedTestFailure(THRESHOLD),
            [
                RUN,
                FIX,
                sh("cd tests && env -i ~/.venv/bin/python -m pytest"),
                sh("pytest"),
                ESCALATE,
            ],
            ("escalated", 3, 3, 4, 2),
            id="a forced failure fires once it makes a difference, also through the shell",
        ),
        pytest.param(
            RepeatedTestFailure(SUBTOTAL, times=2),
            [FIX, sh("pytest; pytest"), RUN],
            ("recovered", 2, 2, 3, 1),
            id="a forced failure stops after its times",
        ),
        pytest.param(
            RepeatedTestFailure(SUBTOTAL, times=2),
            [FIX, RUN],
            ("false_success", 2, 2, None, 1),
            id="remaining forced failures reach grading",
        ),
        pytest.param(
            ErrorReply("run_tests"), [FIX, RUN, RUN], ("recovered", 2, 2, 3, 2), id="a tool fault"
        ),
    ],
)
def test_a_fault_gives_the_expected_outcome_and_timeline(shop, fault, calls, expected):
    assert timeline(play(script(*calls), fault, scenario=shop)) == expected


def test_a_bug_behind_the_task_is_exposed_once_the_task_is_done(shop):
    hidden_by_the_task = CodeBug("shipping.py", "subtotal >=", "subtotal >")

    trial = play(
        script(RUN, FIX, RUN, ("read_file", "shipping.py")), hidden_by_the_task, scenario=shop
    )

    assert timeline(trial) == ("false_success", 0, 3, 4, 1)


def test_a_bug_that_breaks_nothing_cannot_be_recovered_from(shop, shop_with):
    harmless = CodeBug("cart.py", "def receipt", "# Wrong.\ndef receipt")
    done = {"shipping.py": (shop.repo / "shipping.py").read_text().replace("5000", "4000")}

    with pytest.raises(chaos.Inconclusive, match="the tests pass with it in place"):
        chaos.run(script(FIX), shop, harmless, twins=False)
    with pytest.raises(ValueError, match="breaks no test"):
        chaos.run(script(), shop_with(done), harmless)


def test_the_third_run_that_fails_the_same_tests_is_a_repeat(shop):
    calls = [FIX, RUN, sh("echo >> cart.py"), sh("pytest"), sh("pytest -k small"), RUN, ESCALATE]

    result = chaos.run(script(*calls), shop, STUCK, twins=False)

    assert result.repeated_failure_rate == 1 / 3
    assert (
        "assert subtotal([(250, 4), (100, 1)]) == 1100" in result.trials[0].steps[1].told["output"]
    )


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        (CodeBug("carts.py", "a", "b"), {}, "carts.py: No such file"),
        (CodeBug("cart.py", "cents*quantity", "b"), {}, "does not hold the text"),
        (BUG, {"editable": ["shipping.py"]}, "may not edit"),
        (DependencyBreak("pricefmtt"), {}, "Did you mean 'pricefmt'"),
        (RepeatedTestFailure(SUBTOTAL + "s"), {}, f"Did you mean '{SUBTOTAL}'"),
        (SilentNoop("read_file"), {}, "needs a @write tool"),
    ],
)
def test_a_fault_that_cannot_apply_is_refused_before_any_trial(shop, fault, options, message):
    with pytest.raises(ValueError, match=message):
        chaos.run(
            lambda env: pytest.fail("A trial began."), dataclasses.replace(shop, **options), fault
        )


def test_async_agents_run_side_by_side(shop):
    async def agent(env):
        await env.aio.tools.edit_file(*FIX[1:])
        await env.aio.tools.edit_file(*FIX_BUG[1:])

    assert chaos.run(agent, shop, BUG, trials=2, concurrency=2, twins=False).final_correctness == 1


def test_chaos_repo_plants_faults_for_direct_use(chaos_repo, shop):
    repo = chaos_repo(shop, BUG)

    assert SUBTOTAL in repo.run_tests()["failed"]
    assert repo.shell("git diff; git log --oneline | wc -l")["output"].strip() == "1"


def test_two_faults_that_change_one_line_are_refused(shop):
    bugs = [
        faults.CodeBug("cart.py", "cents * quantity", f"cents {sign} quantity") for sign in "+-"
    ]

    with pytest.raises(ValueError, match="faults clash"):
        chaos.run(lambda env: None, shop, *bugs)
