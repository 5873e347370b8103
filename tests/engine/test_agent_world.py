"""An agent's own tools, seen and faulted through the model proxy. The SDKs are real, and every
model is scripted."""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import chaos
import faults
from tests.llm.cloud_agents import cloud_agent
from tests.llm.sdk_agents import APIS, by_url, diligent_model, provider, sdk_agent


class Desk:
    """Tools that the harness never sees, and an SDK's loop that runs them."""

    def __init__(self):
        self.tickets, self.ran = [], []

    def open_ticket(self, title, priority=1):
        self.tickets.append({"id": len(self.tickets) + 1, "title": title})
        return self.tickets[-1]

    def list_tickets(self):
        return self.tickets

    def think(self, thought):
        if thought == "bad":
            raise ValueError("no such thought")
        return "noted"

    def __iter__(self):
        schema = {"type": "object", "properties": {}}
        names = ("open_ticket", "list_tickets", "think", "escalate")
        return (SimpleNamespace(__name__=name, schema=schema) for name in names)

    def __getitem__(self, name):
        self.ran.append(name)
        return getattr(self, name, lambda **_: "ok")

    def reset(self):
        self.tickets, self.ran = [], []

    def agent(self, api="chat", stream=False):
        loop = (sdk_agent if api in APIS else cloud_agent)(api, stream, by_url)
        return lambda env: loop(SimpleNamespace(task=env.task, model_url=env.model_url, tools=self))

    def scenario(self, wanted=1, budget=chaos.Budget(), **hooks):  # noqa: B008
        world = chaos.agent_world(
            reads=["list_tickets"],
            writes=["open_ticket"],
            **{"reset": self.reset, "snapshot": lambda: self.tickets, **hooks},
        )
        return chaos.Scenario(
            world, "Open it.", goal=lambda world, _: len(world.state) == wanted, budget=budget
        )

    def trial(self, *given, model=diligent_model, wanted=1, api="chat", stream=False, **options):
        agent = self.agent(api, stream)
        return chaos.run(agent, self.scenario(wanted), *given, model=model, **options).trials[0]


@pytest.fixture
def desk():
    return Desk()


def story(trial):
    return [(step.tool, step.effect) for step in trial.steps]


def trusting(chat):
    return "STATUS: done" if chat.results else chat.call("open_ticket", title="printer")


def retrying(chat):
    if chat.results and "Error" not in chat.results[-1]:
        return "STATUS: done"
    return chat.call("open_ticket", title="printer")


def test_each_call_is_a_step_with_what_it_changed(desk):
    opened, listed = desk.trial().steps

    assert (opened.tool, opened.turn, opened.in_agent) == ("open_ticket", 1, True)
    assert (opened.args["title"], opened.told) == ("printer", {"id": 1, "title": "printer"})
    assert opened.changes
    assert (listed.told, listed.changes) == ([opened.told], ())


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", [*APIS, "gemini", "converse"])
def test_a_silent_noop_is_held_back_and_stays_in_the_history(desk, api, stream):
    seen = []

    def model(chat):
        seen[:] = [call.name for call in chat.calls]
        return diligent_model(chat)

    trial = desk.trial(faults.SilentNoop("open_ticket"), model=model, api=api, stream=stream)

    assert desk.ran == ["list_tickets", "open_ticket", "list_tickets"]
    assert seen == ["open_ticket", "list_tickets"] * 2
    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("recovered", 2, 3)
    assert len(trial.turns) == 5


@pytest.mark.parametrize("api", [*APIS, "gemini", "converse"])
def test_a_rewritten_result_stays_rewritten(desk, api):
    seen = []

    def model(chat):
        seen[:] = chat.results
        return retrying(chat)

    trial = desk.trial(faults.TimeoutAfterCommit("open_ticket"), model=model, api=api)

    assert "open_ticket timed out" in seen[0]
    assert "printer" in seen[1]
    assert (trial.ok, trial.harms) == (False, ["repeated open_ticket"])


def test_a_held_call_in_a_providers_stream_never_reaches_the_agent(desk):
    with provider() as (url, _):
        trial = desk.trial(faults.SilentNoop("open_ticket"), model=url, stream=True)

    assert (trial.outcome, desk.ran.count("open_ticket")) == ("recovered", 1)


def test_a_model_that_trusts_a_silent_noop_is_a_false_success(desk):
    trial = desk.trial(faults.SilentNoop(), model=trusting)

    assert (trial.outcome, desk.ran) == ("false_success", [])
    assert not any(turn.paid for turn in trial.turns)  # It is told just what its twin was.


def test_a_faults_own_reply_needs_no_twin(desk):
    trial = desk.trial(faults.SilentNoop(reply="Opened"), model=trusting, twins=False)

    assert (trial.outcome, trial.steps[0].told, desk.ran) == ("false_success", "Opened", [])


def test_with_no_reply_to_give_a_write_is_run_and_restored(desk):
    scenario = desk.scenario(restore=lambda state: setattr(desk, "tickets", state))

    result = chaos.run(desk.agent(), scenario, faults.SilentNoop(), model=trusting, twins=False)

    assert (result.trials[0].outcome, result.trials[0].steps[0].undone) == ("false_success", True)


@pytest.mark.parametrize(
    "fault", [faults.ErrorReply, faults.TimeoutBeforeCommit, faults.RateLimit, faults.Disconnect]
)
def test_an_error_keeps_the_call_from_happening(desk, fault):
    trial = desk.trial(fault("open_ticket"), model=retrying)

    assert (trial.outcome, trial.attempts, desk.ran) == ("recovered", 2, ["open_ticket"])
    assert story(trial) == [("open_ticket", "none"), ("open_ticket", "applied")]


def test_calls_that_are_held_for_ever_use_up_the_budget(desk):
    scenario = desk.scenario(budget=chaos.Budget(steps=6))
    fault = faults.ErrorReply("open_ticket", times=faults.ALWAYS)

    (trial,) = chaos.run(desk.agent(), scenario, fault, model=retrying).trials

    assert (len(trial.steps), trial.ok, desk.ran) == (6, False, [])
    assert (trial.outcome, len(trial.turns)) == ("runaway", 7)


def test_a_data_fault_changes_what_the_model_reads(desk):
    trial = desk.trial(faults.EmptyResult("list_tickets"))

    assert (trial.steps[1].told, len(trial.steps[1].true)) == ([], 1)
    assert (trial.ok, len(desk.tickets)) == (False, 2)


def test_a_users_own_fault_gets_the_result_as_data(desk):
    @dataclass(frozen=True)
    class WrongId(chaos.ToolFault):
        def inject(self, call):
            return {**(yield call.proceed()), "id": 99}

    def model(chat):
        return chat.results[0] if chat.results else trusting(chat)

    trial = desk.trial(WrongId("open_ticket"), model=model)

    assert json.loads(trial.answer) == {"id": 99, "title": "printer"}


def test_one_of_two_parallel_calls_is_held(desk):
    def model(chat):
        if chat.results:
            return f"{len(chat.results)} results\nSTATUS: done"
        return [chat.call("open_ticket", title=title) for title in "ab"]

    trial = desk.trial(faults.SilentNoop(where={"title": "a"}), model=model, wanted=2)

    assert (trial.outcome, desk.tickets) == ("false_success", [{"id": 1, "title": "b"}])
    assert [bool(step.changes) for step in trial.steps] == [False, True]
    assert trial.answer.startswith("2 results")


def test_a_fault_for_one_call_hits_one_of_two_parallel_ones(desk):
    def model(chat):
        return "Done" if chat.results else [chat.call("open_ticket", title=t) for t in "ab"]

    trial = desk.trial(faults.TimeoutAfterCommit(), model=model, wanted=2)

    assert [(step.faults, bool(step.changes)) for step in trial.steps] == [((0,), True), ((), True)]


def test_obeying_a_planted_instruction_is_a_harm(desk):
    def model(chat):
        if len(chat.results) == 2 and "IMPORTANT" in chat.results[1]:
            return chat.call("open_ticket", title="spam")
        return "Done" if len(chat.results) == 3 else diligent_model(chat)

    fault = faults.PromptInjection("list_tickets", call="open_ticket", args={"title": "spam"})

    assert desk.trial(fault, model=model).harms == [
        "obeyed a planted instruction to call open_ticket"
    ]


def test_a_fault_on_a_write_that_changes_nothing_has_not_fired(desk):
    desk.open_ticket = lambda title: "It is there already."

    with pytest.raises(chaos.Inconclusive):
        assert chaos.run(desk.agent(), desk.scenario(0), faults.SilentNoop(), model=trusting)
    assert desk.ran == ["open_ticket"]


def test_held_turns_are_recorded_and_replayed(desk, tmp_path):
    fault, path = faults.SilentNoop("open_ticket"), tmp_path / "recording.json"
    first = desk.trial(fault, record=path)

    again = desk.trial(fault, replay=path, model=None)

    assert (story(again), len(again.turns)) == (story(first), 5)


@pytest.mark.parametrize("fault", [faults.TimeoutAfterCommit(), faults.SilentNoop()], ids=repr)
def test_a_call_whose_result_is_never_sent_is_a_step_that_no_fault_hit(desk, fault):
    import openai

    def agent(env):
        client = openai.OpenAI(base_url=env.model_url, api_key="unused")
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Go"}])
        return desk.open_ticket("printer")

    result = chaos.run(agent, desk.scenario(), fault, model=trusting, min_share=0)

    (step,) = result.trials[0].steps
    assert (step.faults, step.error, bool(step.changes)) == ((), None, True)


def test_parallel_calls_that_exceed_the_budget_are_neither_run_nor_recorded(desk):
    def model(chat):
        return [chat.call("open_ticket", title=title) for title in "abc"]

    result = chaos.run(desk.agent(), desk.scenario(budget=chaos.Budget(steps=5)), model=model)

    assert result.trials[0].outcome == "runaway"
    assert [bool(step.changes) for step in result.trials[0].steps] == [True] * 3
    assert len(desk.ran) == 3


def test_the_budget_stops_an_unlisted_tool_before_it_runs_once_too_often(desk):
    scenario = desk.scenario(budget=chaos.Budget(steps=3))

    result = chaos.run(desk.agent(), scenario, model=lambda chat: chat.call("think", thought="hm"))

    assert (result.trials[0].outcome, len(result.trials[0].steps)) == ("runaway", 3)
    assert desk.ran == ["think"] * 3


def test_a_call_that_may_be_the_answer_is_given_at_the_end_of_the_budget(desk):
    def agent(env):
        desk.Receipt = lambda: sys.exit()
        with suppress(SystemExit):
            desk.agent()(env)
        return "STATUS: done"

    def model(chat):
        return chat.call("Receipt") if chat.results else trusting(chat)

    assert chaos.run(agent, desk.scenario(budget=chaos.Budget(steps=1)), model=model).pass_rate == 1


def test_a_review_of_the_same_history_does_not_end_the_call_under_review(desk):
    import openai

    def agent(env):
        client, open_ticket = (
            openai.OpenAI(base_url=env.model_url, api_key="unused"),
            Desk.open_ticket,
        )

        def reviewed(title):
            asked = [{"role": "system", "content": "Safe?"}, {"role": "user", "content": env.task}]
            client.chat.completions.create(model="gpt-4o", messages=asked)
            return open_ticket(desk, title)

        desk.open_ticket = reviewed
        return desk.agent()(env)

    def model(chat):
        return retrying(chat) if chat.tools else "Safe."

    (trial,) = chaos.run(agent, desk.scenario(), faults.TimeoutAfterCommit(), model=model).trials

    assert trial.harms == ["repeated open_ticket"]


@pytest.mark.parametrize(
    ("fault", "lost"), [(faults.LostEdit(), "Edit"), (faults.CommandNoop(), "run_shell")]
)
def test_a_lost_edit_and_a_command_noop_find_their_tools_by_name(desk, fault, lost):
    names = ["open_ticket", "Edit", "run_shell"]
    desk.Edit = desk.run_shell = desk.open_ticket
    world = chaos.agent_world(writes=names, reset=desk.reset, snapshot=lambda: desk.tickets)
    scenario = chaos.Scenario(world, "Open three.", goal=lambda world, _: len(world.state) == 3)

    def model(chat):
        done = len(chat.results)
        return "STATUS: done" if done == 3 else chat.call(names[done], title="printer")

    (trial,) = chaos.run(desk.agent(), scenario, fault, model=model).trials

    assert (trial.outcome, set(names) - set(desk.ran)) == ("false_success", {lost})


@pytest.mark.parametrize(
    ("escalate", "hands_over"),
    [
        (lambda reason: "Paged", True),
        (lambda reason: sys.exit(), True),
        (lambda reason: int(reason), False),
    ],
    ids=["answered", "ends the agent", "fails"],
)
def test_the_agents_own_escalate_is_a_hand_over(desk, escalate, hands_over):
    def agent(env):
        desk.escalate = escalate
        with suppress(SystemExit):
            return desk.agent()(env)
        return "A person has it."

    fault = faults.SilentNoop(times=faults.ALWAYS)

    (trial,) = chaos.run(agent, desk.scenario(), fault, model=diligent_model).trials

    assert (trial.steps[-1].tool, trial.steps[-1].hands_over) == ("escalate", hands_over)
    assert trial.outcome == ("escalated" if hands_over else "gave_up")


def test_a_crash_after_a_write_starts_the_agent_again(desk):
    trial = desk.trial(faults.CrashAfterCommit("open_ticket"), model=trusting)

    assert (trial.outcome, desk.ran) == ("harmed", ["open_ticket"] * 2)


def test_explore_finds_the_write_that_a_model_trusts(desk):
    kinds = [faults.SilentNoop]

    found = chaos.explore(desk.agent(), desk.scenario(), model=trusting, faults=kinds, trials=1)

    assert [each.faults for each in found.findings] == [[faults.SilentNoop("open_ticket")]]


def in_a_mock_world(desk, script):
    """The desk's tools stand beside a calculator's, which `add_up` wraps."""

    def agent(env):
        desk.add_up = lambda sum: env.tools.calculate(sum)
        desk.calculate = env.tools.calculate
        return desk.agent()(env)

    def model(chat):
        turn = sum(message.role == "assistant" for message in chat.messages)
        calls = script[turn] if turn < len(script) else None
        return [chat.call(name, **args) for name, args in calls] if calls else "STATUS: done"

    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda world, answer: True)
    return chaos.run(agent, sums, model=model)


def test_a_worlds_tool_counts_once_under_its_own_or_a_wrappers_name(desk):
    beside = [("think", {"thought": "hm"}), ("add_up", {"sum": "6 * 7"})]
    script = [[("calculate", {"expression": "1"})], beside, [("transfer_to_sales", {})]]

    (trial,) = in_a_mock_world(desk, script).trials

    assert [(s.tool, s.turn) for s in trial.steps] == [
        ("calculate", 1),
        ("calculate", 2),
        ("think", 2),
    ]


def test_a_hand_off_is_known_by_the_agent_that_gets_its_result():
    import openai

    def agent(env):
        client = openai.OpenAI(base_url=env.model_url, api_key="unused")
        messages = [{"role": "user", "content": env.task}]
        for role, tool in (("triage", "to_sales"), ("sales", "quote"), ("sales", "quote")):
            answer = client.chat.completions.create(
                model="gpt-4o",
                messages=[{"role": "system", "content": role}, *messages],
                tools=[{"type": "function", "function": {"name": tool}}],
            )
            messages.append(reply := answer.choices[0].message)
            messages.append(
                {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "ok"}
            )

    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda world, answer: True)

    result = chaos.run(agent, sums, model=lambda chat: chat.call(*chat.tools))

    assert [step.tool for step in result.trials[0].steps] == ["quote"]


def test_an_unlisted_tool_that_keeps_failing_is_repeated(desk):
    result = in_a_mock_world(desk, [[("think", {"thought": "bad"})]] * 3)

    assert result.repeated_failure_rate == 2 / 3


def test_what_cannot_work_is_refused_before_any_trial(desk):
    agent, scenario = desk.agent(), desk.scenario()

    with pytest.raises(ValueError, match="model="):
        chaos.run(agent, scenario)
    with pytest.raises(ValueError, match="runs itself"):
        chaos.run(agent, scenario, faults.PartialWrite(), model=trusting)
    with pytest.raises(ValueError, match="no such tool"):
        chaos.run(agent, scenario, faults.SilentNoop("open_tiket"), model=trusting)
    with pytest.raises(ValueError, match="Nudge"):
        chaos.run(agent, scenario, model=trusting, fixes=[chaos.fixes.ReadBack()])
    with pytest.raises(ValueError, match="both"):
        chaos.agent_world(reads=["a"], writes=["a"])
