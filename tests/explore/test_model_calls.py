"""What a search asks of the agent's model, which is scripted here."""

import httpx
import pytest

import chaos
import faults
from benchmarks import ten_steps
from scenarios.test_retries import ten_stages
from tests.helpdesk import desk, trusting
from tests.scenarios.test_suite import sdk_loop


def test_faults_that_look_alike_to_the_model_are_paid_for_once():
    def calls(*kinds):
        model = ten_steps.Model()
        chaos.explore(ten_steps.loop, ten_steps.ten_steps, faults=kinds, model=model)
        return model.calls

    before, after = faults.TimeoutBeforeCommit("step_h"), faults.TimeoutAfterCommit("step_h")

    assert calls(before, after) == calls(before) > 11


def test_the_model_is_asked_only_from_the_fault_on():
    from scenarios.agents import careful_model

    asked = []

    def model(chat):
        asked.append(len(chat.results))
        return careful_model(chat)

    found = chaos.explore(sdk_loop, ten_stages, faults=[faults.ErrorReply], model=model)

    assert (found.trials_run, asked.count(0), asked.count(1), asked.count(9)) == (4, 1, 2, 3)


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


def test_a_finding_from_a_replay_asks_for_the_model(tmp_path):
    search = {"faults": [faults.ErrorReply("step_a", status=401, times=faults.ALWAYS)], "trials": 1}
    parts, file = (ten_steps.loop, ten_steps.ten_steps), tmp_path / "search.json"
    chaos.explore(*parts, **search, model=ten_steps.Model(), record=file)

    source = chaos.explore(*parts, **search, replay=file).findings[0].as_test()

    assert "model=model," in source
    assert "# It needs the model" in source
