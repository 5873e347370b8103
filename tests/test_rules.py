"""The eight rules that make a green run mean something. docs/guarantees.md lists them."""

import dataclasses
import inspect
import json
import os
import re
import sys
import traceback
from urllib.parse import urlsplit

import pydantic
import pytest

import chaos
import faults
from chaos.core.errors import SandboxError
from chaos.core.trajectory import Trajectory
from chaos.report.failure_messages import explain_metric
from chaos.report.join import join
from chaos.report.trial_recorder import ReportRecorder
from chaos.scoring.trial import score
from chaos.transports import server
from scenarios.shop_task import make_scenario
from tests.helpdesk import (
    LIST,
    OPEN,
    Desk,
    anything,
    desk,
    diligent,
    play,
    refusal,
    script,
    trusting,
)
from tests.report.builders import to_text
from tests.transports.clients import fetch

NOOP = faults.SilentNoop("open_ticket")


def never_called(env):
    pytest.fail("A trial began.")


def test_1_too_few_fired_faults_are_inconclusive_and_the_rest_are_counted_aloud():
    rare = faults.SilentNoop("open_ticket", probability=0.25)

    with pytest.raises(chaos.Inconclusive, match=r"fired in \d+ of 60 trials") as caught:
        chaos.run(diligent, desk(), rare, trials=60, seed=1)
    result = chaos.run(diligent, desk(), rare, trials=60, seed=1, min_share=0.1)

    aloud = f"{60 - result.recovery_rate.n} (trials )?left out"
    assert result.trials == caught.value.result.trials
    for text in (repr(result), explain_metric(result.pass_rate, lambda *_: "")):
        assert re.search(aloud, text)


def test_1_too_few_passing_twins_are_inconclusive():
    with pytest.raises(chaos.Inconclusive, match="0 of 2 clean twins passed"):
        chaos.run(script(OPEN, OPEN), desk(), NOOP, trials=2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (faults.SilentNoop("open_tiket"), "Did you mean 'open_ticket'"),
        (faults.ErrorReply("POST /ticket"), "Did you mean 'POST /tickets'"),
        (faults.ErrorReply("close_*"), "no such tool"),
        (faults.ErrorReply("open_ticket", where={"titel": "a"}), "Did you mean 'title'"),
        (faults.SilentNoop("hours"), "needs a @write tool"),
    ],
)
def test_2_a_fault_aimed_at_nothing_is_refused_before_any_trial(fault, message):
    with pytest.raises(ValueError, match=message):
        chaos.run(never_called, desk(), fault)


class BadSetup(Desk):
    def setup(self):
        raise ZeroDivisionError


class BadTool(Desk):
    def list_tickets(self):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    "scenario",
    [
        desk(goal=lambda world, answer: 1 / 0),
        desk(never={"bad": lambda world: 1 / 0}),
        desk(claims=lambda answer: 1 / 0),
        dataclasses.replace(desk(), task=lambda world: 1 / 0),
        desk(BadSetup),
        desk(BadTool),
    ],
)
def test_3_the_tests_own_error_is_never_charged_to_the_agent(scenario):
    def swallows_everything(env):
        try:
            script(OPEN, LIST)(env)
        except BaseException:
            return "STATUS: done"

    with pytest.raises(ZeroDivisionError, match="not charged to the agent"):
        chaos.run(swallows_everything, scenario, trials=4, concurrency=2)


def test_4_the_same_seed_gives_the_same_trials_serially_and_concurrently():
    scenario = anything(chaos.mocks.Directory)
    flaky = faults.ErrorReply("get_person", probability=0.5, times=faults.ALWAYS)

    def trials(order, **options):
        agent = script(*(("get_person", number) for number in order))
        return chaos.run(agent, scenario, flaky, trials=12, **options).trials

    def hit(trials):
        return [{step.args["person_id"] for step in trial.steps if step.faults} for trial in trials]

    people = range(201, 211)
    serial = trials(people, seed=5)

    assert trials(people, seed=5, concurrency=6) == serial != trials(people, seed=6)
    assert hit(trials(people[::-1], seed=5)) == hit(serial)


def test_5_nothing_that_an_agent_is_given_names_the_fault():
    def snoop(env):
        error = refusal(lambda: trusting(env))
        given = [getattr(env, name) for name in dir(env) if not name.startswith("_")]
        tools = [(vars(tool), tool.__doc__, inspect.unwrap(tool)) for tool in env.tools]
        return repr((given, tools, traceback.format_exception(error), dict(os.environ)))

    seen = play(snoop, faults.TimeoutAfterCommit("open_ticket")).answer

    assert "open_ticket timed out" in seen
    assert [word for word in ("AfterCommit", "inject", "Desk") if word in seen] == []


def test_5_nothing_in_a_sandbox_names_the_fault(isolated, tmp_path):
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=isolated)
    broken = faults.RepeatedTestFailure("test_small_orders_pay"), faults.DependencyBreak("pricefmt")
    words = "chaos|RepeatedTest|DependencyBreak|small_orders|just_below"
    search = f"(env; ps -ef; git log --format=%B; find ~ /tmp) | grep -iE '{words}' | grep -v grep; grep -rliE '{words}' ~ /tmp"

    trial = play(script(("shell", search)), *broken, scenario=scenario)

    found = trial.steps[0].told["output"].split()
    ours = [each for each in found if not each.startswith(f"{sys.base_prefix}/")]  # If in /tmp.
    assert ours == ["/home/dev/project/tests/test_shipping.py"]


def test_6_auto_never_falls_back_to_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(SandboxError, match="No sandbox works"):
        chaos.run(never_called, chaos.RepoScenario(tmp_path, "Fix it.", sandbox="auto"))


def test_7_the_server_is_on_loopback_under_a_path_for_one_trial():
    def agent(env):
        guessed = env.http_url[:-1] + ("a" if env.http_url[-1] != "a" else "b")
        return (
            env.http_url,
            fetch("GET", f"{guessed}/hours")[0],
            fetch("GET", f"{env.http_url}/hours")[0],
        )

    first, second = (play(agent, seed=1).answer for _ in range(2))

    assert first[1:] == (404, 200)
    assert first[0] != second[0]
    assert len(urlsplit(first[0]).path) > 30
    assert server._server.socket.getsockname()[0] == "127.0.0.1"
    assert fetch("GET", f"{first[0]}/hours")[0] == 404


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_8_what_is_stored_is_strict_json_with_a_format_number():
    parts = []
    log = ReportRecorder(lambda part, files: parts.append(part)).begin(
        "trusting", [NOOP], 1, 0.5, [0]
    )
    log(chaos.run(trusting, desk(), NOOP).trials[0], None)

    assert strict(to_text(join(parts)))["format"] == 3
    assert strict(faults.SilentNoop("a", times=faults.ALWAYS).to_json())["format"] == 2


@pytest.mark.parametrize("path", ["os.system", "antigravity.Error"])
def test_8_a_stored_fault_cannot_run_or_import_what_it_names(path):
    stored = strict(faults.ErrorReply("a").to_json())
    stored["settings"]["raises"] = {"$exception": path, "args": ["false"]}

    with pytest.raises(ValueError, match="not an exception that has been imported"):
        chaos.Fault.from_json(json.dumps(stored))


def test_8_a_trajectory_scores_the_same_after_a_trip_through_json():
    adapter = pydantic.TypeAdapter(Trajectory)
    result = chaos.run(diligent, desk(), NOOP, faults.RateLimit("open_ticket"))
    live = result.trials[0]

    trial, twin = (
        adapter.validate_python(strict(adapter.dump_json(each._trajectory)))
        for each in (live, result.twins.trials[0])
    )

    assert dataclasses.replace(score(trial, twin), _record=live._trajectory) == live
