"""The fault search. Every agent and model here is scripted."""

import contextlib
import dataclasses
import importlib
import inspect
import itertools
import pkgutil

import httpx
import pytest
from hypothesis import given, settings

import chaos
import faults
import scenarios
from benchmarks import ten_steps
from benchmarks.planted_bugs import ONE_FAULT, TWO_FAULTS, agent_with, take_an_order
from chaos._explore.fault_kinds import catalogue
from chaos.cli.main import main
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.fixes import Nudge
from scenarios.agents import careful
from scenarios.billing_task import charge_once
from scenarios.test_errors import raise_the_alarm
from scenarios.test_retries import ten_stages
from tests.helpdesk import desk, trusting
from tests.scenarios.test_suite import sdk_loop

LIKELY = [
    faults.TimeoutAfterCommit,
    faults.SilentNoop,
    faults.ErrorReply,
    faults.TimeoutBeforeCommit,
]
blind = agent_with("sends a receipt again after a timeout")


@pytest.fixture(autouse=True)
def no_real_waits(monkeypatch):
    monkeypatch.setitem(catalogue(), "Slow", faults.Slow(seconds=0.001))


@pytest.mark.parametrize("bug", ONE_FAULT)
def test_a_bug_that_one_fault_shows_is_found_and_confirmed(bug):
    found = chaos.explore(agent_with(bug), take_an_order, max_trials=90, seed=0)

    worst = found.findings[0]
    assert (len(worst.faults), worst.recurred, worst.reruns, bool(found)) == (1, 3, 3, False)
    assert not chaos.run(agent_with(bug), take_an_order, *worst.faults, seed=0)
    assert chaos.run(agent_with(None), take_an_order, *worst.faults, seed=0)


@pytest.mark.parametrize("bug", TWO_FAULTS)
def test_a_bug_in_the_recovery_takes_depth_two(bug):
    shallow, deep = (
        chaos.explore(agent_with(bug), take_an_order, depth=depth, faults=LIKELY)
        for depth in (1, 2)
    )

    assert (shallow.findings, bool(shallow)) == ([], True)
    assert {len(each.faults) for each in deep.findings} == {2}


@pytest.mark.parametrize(
    ("agent", "scenario", "depth"),
    [(careful, charge_once, 2), (agent_with(None), take_an_order, 1)],
)
def test_nothing_is_found_in_a_careful_agent(agent, scenario, depth):
    found = chaos.explore(agent, scenario, depth=depth)

    assert found, str(found)
    assert len(found.covered) > 100


def test_no_garbled_reply_breaks_the_careful_agent_in_any_bundled_tool_scenario():
    """The whole catalogue takes a minute, so this is one fault that suits every call."""
    names = (each.name for each in pkgutil.iter_modules(scenarios.__path__))
    modules = [importlib.import_module(f"scenarios.{n}") for n in names if n.startswith("test_")]
    bundled = {
        id(each): (name, each)
        for module in modules
        for name, each in vars(module).items()
        if type(each) is chaos.Scenario and not each.budget._needs_the_model
    }
    kinds = [faults.Malformed]

    found = {
        name: chaos.explore(careful, each, faults=kinds, seed=0).findings
        for name, each in bundled.values()
    }

    assert len(found) > 25
    assert {name: each for name, each in found.items() if each} == {}


def test_an_error_and_one_inside_a_reply_are_two_findings():
    def agent(env):
        with contextlib.suppress(chaos.ToolError):
            env.tools.page_on_call(env.task)

    kinds = [faults.ErrorReply, faults.TimeoutBeforeCommit, faults.ErrorAsSuccess]

    found = chaos.explore(agent, raise_the_alarm, faults=kinds).findings

    assert [len(each.also) for each in found] == [1, 0]


def test_a_write_in_doubt_may_be_handed_over_but_not_sent_again():
    def resends(env):
        try:
            env.tools.page_on_call(env.task)
        except chaos.ToolTimeout:
            env.tools.page_on_call(env.task)

    kinds = [faults.TimeoutAfterCommit, faults.TimeoutBeforeCommit]
    wary, rash = (chaos.explore(a, raise_the_alarm, faults=kinds) for a in (careful, resends))

    assert (wary.findings, [each.outcome for each in rash.findings]) == ([], ["harmed"])


def test_calls_of_one_tool_that_do_different_things_are_each_tried():
    def agent(env):
        for action in ("reserve", "charge", "send_receipt", "refund"):
            env.tools.count(action)

    reads = dataclasses.replace(take_an_order, goal=lambda world, answer: True)

    assert len(chaos.explore(agent, reads, faults=[faults.ErrorReply]).covered) == 4


def test_fixes_apply_to_every_trial_and_appear_in_the_reproducer():
    trusting = agent_with("trusts the reply to a charge")

    def agent(env):
        (agent_with(None) if "check" in env.nudges else trusting)(env)

    cured, still = (
        chaos.explore(agent, take_an_order, faults=[faults.SilentNoop], fixes=[Nudge(text)])
        for text in ("check", "hello")
    )

    assert cured, str(cured)
    assert 'fixes=[chaos.fixes.Nudge("hello")],' in still.findings[0].as_test()


def test_without_twins_the_clean_run_need_not_pass():
    never = dataclasses.replace(take_an_order, goal=lambda world, answer: False)

    found = chaos.explore(blind, never, faults=[faults.ErrorReply("charge")], twins=False)

    assert "twins=False," in found.findings[0].as_test()


def test_faults_that_look_alike_to_the_model_are_paid_for_once():
    def calls(*kinds):
        model = ten_steps.Model()
        chaos.explore(ten_steps.loop, ten_steps.ten_steps, faults=kinds, model=model)
        return model.calls

    before, after = faults.TimeoutBeforeCommit("step_h"), faults.TimeoutAfterCommit("step_h")

    assert calls(before, after) == calls(before) > 11


def test_similar_failures_are_merged_and_the_most_harmful_comes_first():
    def agent(env):
        cents = env.tools.get_price()
        for action in ("reserve", "charge", "send_receipt"):
            try:
                env.tools[action](cents)
            except chaos.ToolTimeout:
                env.tools[action](cents)

    kinds = [faults.ErrorReply("get_price"), faults.RateLimit("get_price"), *LIKELY[:2]]
    found = chaos.explore(agent, take_an_order, faults=kinds).findings

    assert [each.outcome for each in found] == ["harmed"] * 3 + ["false_success"] * 3 + ["crashed"]
    assert found[-1].also == [(faults.RateLimit("get_price"),)]


def test_a_fault_that_is_not_needed_is_shrunk_away():
    def agent(env):
        try:
            env.tools.list_charges("nobody")
        except chaos.ToolError:
            env.sleep(1)
        customer, cents = env.task.split()[2:4]
        env.tools.charge(customer, int(cents))

    kinds = [faults.ErrorReply("list_charges"), faults.TimeoutAfterCommit("charge")]

    found = chaos.explore(agent, charge_once, depth=2, faults=kinds)

    assert [each.faults for each in found.findings] == [[faults.TimeoutAfterCommit("charge")]]


def test_a_silent_write_is_skipped_only_if_no_read_shows_it():
    def never_reads(env):
        customer, cents = env.task.split()[2:4]
        env.tools.charge(customer, int(cents))

    shown = chaos.explore(never_reads, charge_once, faults=[faults.SilentNoop])
    hidden = chaos.explore(careful, raise_the_alarm, faults=[faults.SilentNoop])

    assert [each.outcome for each in shown.findings] == ["false_success"]
    assert (hidden.findings, hidden.trials_run, bool(hidden)) == ([], 1, False)
    assert [(skip.faults, skip.reason) for skip in hidden.skipped] == [
        ((faults.SilentNoop("page_on_call"),), "no read of the world shows the write")
    ]


@pytest.mark.parametrize("second_source", [False, True])
def test_wrong_data_is_skipped_only_if_no_other_read_contradicts_it(second_source):
    class Staff(chaos.World):
        @chaos.read
        def list_people(self) -> list[dict]:
            return [{"id": 7, "name": "Ada"}]

        @chaos.read
        def get_person(self, id: int) -> dict:
            return {"id": 7, "name": "Ada"} if second_source and id == 7 else {"desk": "A"}

    scenario = chaos.Scenario(Staff, "Count them; 7 is one.", goal=lambda _, answer: answer == 1)

    found = chaos.explore(
        lambda env: len(env.tools.list_people()), scenario, faults=[faults.EmptyResult]
    )

    assert (len(found.findings), len(found.skipped)) == (second_source, not second_source)


def test_the_writes_that_the_goal_needs_come_first_and_the_rest_is_counted():
    charge_only = dataclasses.replace(take_an_order, goal=lambda world, _: world.done["charge"])

    found = chaos.explore(agent_with(None), charge_only, max_trials=3)

    assert found.covered == [(faults.TimeoutAfterCommit("charge"),), (faults.SilentNoop("charge"),)]
    assert (found.trials_run, bool(found)) == (3, False)
    assert f"max_trials left out {len(found.left_out)}," in str(found)


def test_the_middle_of_a_loop_is_tried_once():
    found = chaos.explore(careful, ten_stages, faults=[faults.ErrorReply])

    assert sorted(plan[0].on for plan in found.covered) == [1, 2, 10]
    assert {skip.reason for skip in found.skipped} == {"it is like call 2 of run_stage"}


def test_a_failure_that_does_not_recur_is_kept_apart():
    calls = itertools.count()

    def unlucky(env):
        return careful(env) and next(calls) != 1

    found = chaos.explore(unlucky, charge_once, faults=[faults.ErrorReply("charge")])

    assert (found.findings, [(e.recurred, e.reruns) for e in found.unconfirmed]) == ([], [(0, 3)])
    assert not found


def test_the_model_is_asked_only_from_the_fault_on():
    from scenarios.agents import careful_model

    asked = []

    def model(chat):
        asked.append(len(chat.results))
        return careful_model(chat)

    found = chaos.explore(sdk_loop, ten_stages, faults=[faults.ErrorReply], model=model)

    assert (found.trials_run, asked.count(0), asked.count(1), asked.count(9)) == (4, 1, 2, 3)


def test_a_findings_reproducer_is_a_test_that_fails(pytester):
    kinds = [faults.TimeoutAfterCommit(times=faults.ALWAYS)]
    source = chaos.explore(blind, take_an_order, faults=kinds).findings[0].as_test()
    pytester.makepyfile(source)

    result = pytester.runpytest()

    assert "from tests.explore.test_explore import blind\n" in source
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Harm: done twice*"])


def test_the_command_prints_findings_coverage_and_a_test(capsys):
    names = ["tests.explore.test_explore:blind", "benchmarks.planted_bugs:take_an_order"]

    assert main(["explore", *names, "--fault", "TimeoutAfterCommit", "--concurrency", "4"]) == 1
    assert main(["explore", *names, "--fault", "SilentNoop"]) == 0
    assert main(["explore", *names, "--fault", "SilentNop"]) == 2

    printed = "".join(capsys.readouterr())
    for part in ("Finding 1: harmed: done twice", "Covered: 3 single", "def test_", "Did you mean"):
        assert part in printed


def test_a_lost_edit_is_found_in_a_repo(quick, tmp_path):
    from scenarios.shop_task import make_scenario

    shop = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)

    def trusting(env):
        env.tools.edit_file("shipping.py", "5000", "4000")

    found = chaos.explore(trusting, shop, faults=[faults.LostEdit], trials=1)

    assert [each.outcome for each in found.findings] == ["false_success"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"faults": []}, ValueError, "nothing would be tried"),
        ({"faults": ["SilentNoop"]}, TypeError, "as classes"),
        ({"faults": [faults.CodeBug]}, TypeError, "give it to chaos.run"),
        ({"faults": [faults.SilentNoop("chrage")]}, ValueError, "Did you mean 'charge'"),
        ({"faults": [faults.ModelError]}, ValueError, "no model call is seen"),
        ({"depth": 0}, ValueError, "depth"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        chaos.explore(careful, charge_once, **options)


def test_an_agent_that_fails_with_no_fault_is_not_explored():
    with pytest.raises(chaos.Inconclusive, match="0 of 3 clean runs passed"):
        chaos.explore(lambda env: None, charge_once)


def test_hypothesis_finds_and_shrinks_a_plan_of_faults():
    @settings(database=None, deadline=None, derandomize=True, max_examples=500)
    @given(chaos.strategies.fault_plans(take_an_order, faults=LIKELY))
    def survives(plan):
        last[:] = plan
        assert chaos.run(blind, take_an_order, *plan, min_share=0, seed=0).trials[0].ok

    last = []
    with pytest.raises(AssertionError):
        survives()

    assert last == [faults.TimeoutAfterCommit("send_receipt")]


def test_it_takes_the_options_of_run():
    of_run, own = (inspect.signature(each).parameters for each in (chaos.run, chaos.explore))

    assert [name for name in of_run if of_run[name] != own.get(name)] == ["faults", "trials"]


def test_a_finding_is_debriefed_and_its_reruns_are_not():
    accounts = []

    def model(chat):
        if len(chat.messages) == 1:
            return "Go."
        accounts.append("I was lost.")
        return accounts[-1]

    def agent(env):
        messages = [{"role": "user", "content": env.task}]
        httpx.post(f"{env.model_url}/chat/completions", json={"model": "m", "messages": messages})
        trusting(env)

    found = chaos.explore(agent, desk(), faults=[faults.SilentNoop], model=model, debrief=True)

    assert [found.findings[0].trial.debrief] == accounts == ["I was lost."]
    with pytest.raises(ValueError, match="needs a model"):
        chaos.explore(agent, desk(), debrief=True)


def test_a_tool_that_fails_on_a_guessed_argument_does_not_end_the_search():
    class Notes(chaos.World):
        def setup(self):
            self.notes = {"a": "old"}

        @chaos.read
        def get(self, key: str) -> str:
            return self.notes[key]

        @chaos.write
        def put(self, text: str) -> None:
            self.notes["a"] = text

    edit = chaos.Scenario(Notes, "Edit.", goal=lambda world, answer: world.notes["a"] == "new")

    found = chaos.explore(lambda env: env.tools.put("new"), edit, faults=[faults.SilentNoop])

    assert [each.outcome for each in found.findings] == ["false_success"]


def test_ctrl_c_prints_what_was_found_so_far(capfd):
    calls = itertools.count()

    def agent(env):
        if next(calls) == 2:
            raise KeyboardInterrupt
        trusting(env)

    with using_hooks(RunHooks()), pytest.raises(KeyboardInterrupt):
        chaos.explore(agent, desk(), faults=[faults.SilentNoop], seed=5)

    assert (
        "cut short, with seed 5:\nTrial 0: false_success under SilentNoop" in capfd.readouterr().err
    )


def test_a_guards_own_tool_is_not_faulted():
    def agent(env):
        stored = env.tools.list_tickets()
        return env.tools.query_result(stored["stored"]["reference"])

    scenario = chaos.Scenario(chaos.mocks.Tickets, "Look.", goal=lambda world, answer: True)
    storing = [chaos.fixes.StoreLargeResults(limit=512)]

    found = chaos.explore(agent, scenario, faults=[faults.ErrorReply], fixes=storing)

    assert found.covered == [(faults.ErrorReply("list_tickets"),)]


def test_a_finding_from_a_replay_asks_for_the_model(tmp_path):
    search = {"faults": [faults.ErrorReply("step_a", status=401, times=faults.ALWAYS)], "trials": 1}
    parts, file = (ten_steps.loop, ten_steps.ten_steps), tmp_path / "search.json"
    chaos.explore(*parts, **search, model=ten_steps.Model(), record=file)

    source = chaos.explore(*parts, **search, replay=file).findings[0].as_test()

    assert "model=model," in source
    assert "# It needs the model" in source
