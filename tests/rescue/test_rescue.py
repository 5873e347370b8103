"""Rewind and rescue. Every agent and model here is scripted."""

import contextlib
import dataclasses
import itertools
import json
import random

import pytest
from scipy import stats

import chaos
import faults
from chaos._rescue.result import verdicts
from chaos.cli.main import main
from chaos.fixes import GO_BACK, NUDGES, Nudge
from chaos.report.timeline import timeline
from chaos.report.trial_json import to_data
from chaos.scoring.statistics import fisher, holm
from scenarios.billing_task import charge_once
from scenarios.shop_task import make_scenario
from tests.ctrl_c import ctrl_c_after

NOOP = faults.SilentNoop("charge")
CHECK, RELAX, HELLO = Nudge("check"), Nudge("relax"), Nudge("hello")


def gambler(seed=0, **chances):
    """It checks its charge with a chance that depends on the nudge."""
    luck = random.Random(seed)

    def agent(env):
        customer, cents = env.task.split()[2:4]
        env.tools.list_charges(customer)
        env.tools.charge(customer, int(cents))
        if luck.random() < chances.get("".join(env.nudges), chances.get("usual", 0)):
            env.tools.charge(customer, int(cents))

    return agent


def failure(agent, scenario=charge_once, fault=NOOP, **options):
    return chaos.run(agent, scenario, fault, min_share=0, **options).trials[0]


def obedient(env):
    return gambler(check=1)(env)


def test_each_fix_is_judged_against_doing_nothing():
    agent = gambler(usual=0.5, check=0.95, relax=0.05)

    found = chaos.rescue(agent, charge_once, failure(gambler()), [CHECK, RELAX, HELLO], trials=60)

    assert [arm.verdict for arm in found.arms] == ["helps", "harms", "unclear"]
    for arm, chance in zip([found.control, *found.arms], [0.5, 0.95, 0.05, 0.5], strict=True):
        low, high = arm.recovery_rate.interval
        assert (low <= chance <= high, arm.at) == (True, 2)
    assert found.arms[0].cost.steps > found.arms[1].cost.steps
    assert str(found).endswith("\nThe failure yielded to a nudge.")


@pytest.mark.parametrize(
    ("chance", "arms", "n"), [(0.5, 1, 20), (0.5, 8, 20), (0.15, 4, 50), (0.9, 12, 20)]
)
def test_a_fix_that_does_nothing_gets_a_verdict_in_at_most_one_experiment_in_twenty(
    chance, arms, n
):
    luck = random.Random(1)

    def draw():
        return sum(luck.random() < chance for _ in range(n)), n

    def experiment():
        control = draw()
        return any(v != "unclear" for v, _ in verdicts([(draw(), control) for _ in range(arms)]))

    assert 0 < sum(experiment() for _ in range(1500)) / 1500 <= 0.05


def test_the_exact_test_agrees_with_scipy():
    for a, b, n in itertools.product(range(8), range(6), (7, 20)):
        assert fisher(a, n, b, 9) == pytest.approx(
            stats.fisher_exact([[a, n - a], [b, 9 - b]]).pvalue
        )
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_several_steps_give_a_curve():
    def agent(env):
        customer, cents = env.task.split()[2:4]
        wary = bool(env.nudges)
        env.tools.list_charges(customer)
        for _ in range(2):
            env.tools.charge(customer, int(cents), "key" if wary or env.nudges else None)
        len(env.nudges)

    trial = chaos.run(agent, charge_once).trials[0]

    found = chaos.rescue(agent, charge_once, trial, [CHECK], at=[2, 4, 3], trials=6)

    assert found.curve == {"nothing": {2: 0, 3: 0, 4: 0}, repr(CHECK): {2: 1, 3: 0, 4: 0}}
    assert [arm.verdict for arm in found.arms] == ["helps", "unclear", "unclear"]


def test_a_replay_that_goes_another_way_is_inconclusive_at_once():
    calls = itertools.count()

    def restless(env):
        env.tools.list_charges(f"cus_{next(calls)}")
        obedient(env)

    trial = failure(restless, twins=False)
    with pytest.raises(
        chaos.Inconclusive, match=r"diverged before step 3: step 1 was .*cus_0.*cus_1"
    ):
        chaos.rescue(restless, charge_once, trial, [CHECK])
    assert next(calls) == 2


def test_a_failure_that_does_not_recur_is_not_said_to_resist_the_fixes():
    found = chaos.rescue(gambler(usual=1), charge_once, failure(gambler()), [CHECK], trials=6)

    assert str(found).endswith("did not recur with no fix, so no fix could be shown to help.")


def test_a_nudge_that_never_arrives_is_inconclusive():
    def deaf(env):
        env.tools.charge(env.task.split()[2], int(env.task.split()[3]))

    with pytest.raises(chaos.Inconclusive, match="GO_BACK was not delivered"):
        chaos.rescue(deaf, charge_once, failure(deaf), [GO_BACK])


def test_a_stored_trial_is_rescued_from_the_command_line(tmp_path, capsys):
    (tmp_path / "trial.json").write_text(json.dumps(to_data(failure(obedient))))
    names = [f"{__name__}:obedient", f"{__name__}:charge_once", str(tmp_path / "trial.json")]

    assert main(["rescue", *names, "--nudge", "check", "--fix", "NUDGES", "--trials", "8"]) == 0

    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-6:-1]]
    assert [(row[2], row[-1]) for row in rows] == [
        ("0/8", "control"),
        *[("0/8", "unclear")] * 3,
        ("8/8", "helps"),
    ]


@pytest.mark.slow
def test_a_repo_is_rewound_with_its_files_and_packages(quick, tmp_path):
    seen = []

    def agent(env):
        env.tools.edit_file("shipping.py", "5000", "4000")
        env.tools.shell("pip install pricefmt==2.0")
        if env.nudges:
            seen.append(env.tools.shell("pip freeze; head -1 shipping.py")["output"])
            env.tools.shell("pip install pricefmt==1.0")

    shop = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    trial = chaos.run(agent, shop).trials[0]

    found = chaos.rescue(agent, shop, trial, [CHECK], at=3, trials=1)

    assert (found.control.recovery_rate, found.arms[0].recovery_rate) == (0, 1)
    assert ("pricefmt==2.0\n" in seen[0], seen[0].endswith("FREE_FROM = 4000\n")) == (True, True)
    assert "no verdict can be reached" in str(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"at": 9}, "whose ending is step 3"),
        ({"fixes": []}, "fixes is empty"),
        ({"trial": "nowhere.json"}, "cannot be read"),
        ({"trial": chaos.run(obedient, charge_once).trials[0]}, "did not fail"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        chaos.rescue(
            obedient, charge_once, **{"trial": failure(obedient), "fixes": NUDGES, **changes}
        )


def chatty(env):
    import openai

    chat = openai.OpenAI(base_url=env.model_url, api_key="unused").chat.completions
    messages = [{"role": "user", "content": env.task}]
    return "".join(
        c.choices[0].delta.content or ""
        for c in chat.create(model="gpt-4o", messages=messages, stream=True)
        if c.choices
    )


def test_a_debrief_is_the_models_own_account_and_changes_no_score():
    def model(chat):
        return (
            "STATUS: done"
            if len(chat.messages) == 1
            else f"I said {chat.messages[1].text}. STATUS: failed"
        )

    plain, asked = (
        chaos.run(chatty, charge_once, model=model, seed=1, debrief=d).trials[0]
        for d in (False, True)
    )

    assert (plain.debrief, asked.debrief) == (None, "I said STATUS: done. STATUS: failed")
    assert (asked, asked.tokens) == (plain, plain.tokens)
    assert timeline(asked)[-1].startswith(
        "The model's own account, which nothing has checked: I said"
    )


def test_ctrl_c_prints_the_arms_that_were_finished(capfd):
    with ctrl_c_after(7, obedient) as agent:
        chaos.rescue(agent, charge_once, failure(obedient), [CHECK, RELAX], trials=3)

    assert capfd.readouterr().err.splitlines() == [
        "Run before the rescue was cut short: nothing at step 2, 0 of 3 recovered",
        f"Run before the rescue was cut short: {CHECK!r} at step 2, 3 of 3 recovered",
    ]


def stubborn(env):
    """It retries up to nine times, but hands over after two if it is nudged."""
    customer, cents = env.task.split()[2:4]
    for _ in range(2 if list(env.nudges) else 10):
        try:
            return env.tools.charge(customer, int(cents))
        except chaos.ToolError as error:
            if error.status == 401 and list(env.nudges):
                break
    return env.escalate("The charge fails.")


@pytest.mark.parametrize(
    "settings",
    [{"status": 401, "tier": "immediate"}, {"times": 6}, {"times": faults.ALWAYS}],
    ids=str,
)
def test_a_fix_that_brings_the_right_hand_over_helps(settings):
    failed = failure(stubborn, fault=faults.ErrorReply("charge", **settings))

    found = chaos.rescue(stubborn, charge_once, failed, [RELAX], at=1, trials=5)

    assert (found.control.recovery_rate, found.arms[0].verdict) == (0, "helps")


def test_a_fix_that_reaches_the_goal_another_way_helps_however_late_it_comes():
    class Doors(chaos.World):
        def setup(self):
            self.inside = False

        @chaos.write
        def front(self):
            self.inside = True

        @chaos.write
        def back(self):
            self.inside = True

    def knocks(env):
        while not list(env.nudges):
            with contextlib.suppress(chaos.ToolError):
                return env.tools.front()
        return env.tools.back()

    enter = chaos.Scenario(Doors, "Get in.", goal=lambda world, answer: world.inside)
    stuck = faults.ErrorReply("front", times=faults.ALWAYS)
    (failed,) = chaos.run(knocks, enter, stuck).trials

    (arm,) = chaos.rescue(knocks, enter, failed, [RELAX], at=10, trials=5).arms

    assert (arm.result.trials[0].escalation, arm.recovery_rate, arm.verdict) == ("late", 1, "helps")


def test_too_few_trials_conclude_nothing_about_the_fixes():
    found = chaos.rescue(obedient, charge_once, failure(obedient), [CHECK], trials=1)

    assert found.arms[0].recovery_rate == 1
    assert repr(found) == "<Rescue: With 1 trial an arm, no verdict can be reached. Run more.>"
