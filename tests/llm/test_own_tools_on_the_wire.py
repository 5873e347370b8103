"""Faults on an agent's own tools, as the real SDKs see them. Every model is scripted."""

import json
from types import SimpleNamespace

import openai
import pytest

import chaos
import faults
from tests.llm.cloud_agents import BOTH_WAYS, cloud, cloud_agent
from tests.llm.sdk_agents import APIS, KEY, by_url, provider, sdk_agent


class Notes:
    """Tools that the harness never sees."""

    def __init__(self):
        self.saved = []

    def __iter__(self):
        return (SimpleNamespace(__name__=n, schema={"type": "object"}) for n in ("save", "count"))

    def __getitem__(self, name):
        return {"save": self.save, "count": lambda: {"count": len(self.saved)}}[name]

    def save(self, text):
        self.saved.append(text)
        return {"saved": text}

    def play(self, loop, *given, model, writes=("save",), **options):
        world = chaos.agent_world(
            reads=["count"], writes=writes, reset=self.saved.clear, snapshot=lambda: self.saved
        )

        def agent(env):
            return loop(SimpleNamespace(task=env.task, model_url=env.model_url, tools=self))

        scenario = chaos.Scenario(
            world, "Save the notes.", goal=lambda world, _: "c" in world.state
        )
        return chaos.run(agent, scenario, *given, model=model, twins=False, **options).trials[0]


class Planner:
    """Saves two notes in a row, then one among parallel calls, and keeps what it last saw."""

    def __call__(self, chat):
        results = {message.answers: message.text for message in chat.messages}
        self.saw = [(call.args.get("text"), results[call.id]) for call in chat.calls]
        a, b, c = (chat.call("save", text=text) for text in "abc")
        count = chat.call("count")
        plan = {0: ["First a.", a], 1: b, 2: [c, count], 4: count}
        return plan.get(len(chat.calls), "STATUS: done")


def counted(number):
    return None, json.dumps({"count": number})


def loop_for(api, stream):
    return (sdk_agent if api in APIS else cloud_agent)(api, stream, by_url)


def stateful_loop(way, stream):
    def loop(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY, max_retries=0).responses
        tools = [{"type": "function", "name": tool.__name__} for tool in env.tools]
        sent, link = env.task, {"conversation": "conv_1"} if way == "conversation" else {}
        while sent:
            got = api.create(model="m", input=sent, tools=tools, stream=stream, **link)
            got = list(got)[-1].response if stream else got
            link = link if way == "conversation" else {way: got.id}
            sent = [
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": json.dumps(env.tools[call.name](**json.loads(call.arguments))),
                }
                for call in got.output
                if call.type == "function_call"
            ]
        return got.output_text

    return loop


def each_save(fault, **options):
    return [fault("save", on=number, **options) for number in (1, 2, 3)]


LOOPS = pytest.mark.parametrize(
    "api", [*APIS, "gemini", "converse", "previous_response_id", "conversation"]
)


def any_loop(api, stream):
    is_stateful = api in ("previous_response_id", "conversation")
    return (stateful_loop if is_stateful else loop_for)(api, stream)


@LOOPS
@BOTH_WAYS
def test_held_calls_never_run_and_the_model_keeps_seeing_them(api, stream):
    notes, model = Notes(), Planner()
    given = each_save(faults.SilentNoop, reply="saved")
    trial = notes.play(any_loop(api, stream), *given, model=model)

    assert (notes.saved, [turn.error for turn in trial.turns]) == ([], [None] * 5)
    assert model.saw == [*((text, "saved") for text in "abc"), counted(0), counted(0)]


@LOOPS
@BOTH_WAYS
def test_a_rewritten_result_is_what_the_model_keeps_seeing(api, stream):
    notes, model = Notes(), Planner()
    notes.play(any_loop(api, stream), faults.TimeoutAfterCommit("save", on=3), model=model)

    assert notes.saved == ["a", "b", "c"]
    assert ["timed out" in text for _, text in model.saw] == [False, False, True, False, False]


@pytest.mark.parametrize("api", [*APIS, "gemini", "converse"])
def test_a_providers_stream_is_held_and_the_trial_replays(api, tmp_path):
    notes, model, path = Notes(), Planner(), tmp_path / "recording.json"
    given = each_save(faults.SilentNoop, reply="saved")
    with provider(cloud(model)) as (url, seen):
        notes.play(loop_for(api, True), *given, model=url, record=path)
        asked = len(seen)
        trial = notes.play(loop_for(api, True), *given, model=url, replay=path)

    assert (notes.saved, len(seen), len(trial.turns)) == ([], asked, 5)
    assert model.saw[2:] == [("c", "saved"), counted(0), counted(0)]


PATCH = "*** Begin Patch\n*** End Patch"
KINDS = {
    "custom_tool_call": ({"type": "custom", "name": "apply_patch"}, {"input": PATCH}),
    "local_shell_call": ({"type": "local_shell"}, {"command": ["touch", "a"]}),
    "shell_call": ({"type": "shell"}, {"commands": ["touch a"]}),
    "apply_patch_call": ({"type": "apply_patch"}, {"type": "delete_file", "path": "a"}),
}


@BOTH_WAYS
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_call_in_responses_can_be_made_and_held(kind, stream):
    tool, arguments = KINDS[kind]
    name, notes, got, saw = tool.get("name", tool["type"]), Notes(), [], []

    def model(chat):
        saw[:] = chat.results
        return chat.call(name, **arguments) if len(saw) < 2 else "STATUS: done"

    def loop(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY, _strict_response_validation=True)
        items = [{"role": "user", "content": env.task}]
        while True:
            reply = api.responses.create(model="m", input=items, tools=[tool], stream=stream)
            (item,) = (list(reply)[-1].response if stream else reply).output
            if item.type == "message":
                return item.content[0].text
            got.append(item.model_dump(exclude_none=True))
            notes.save(name)
            ran = {"stdout": "ran", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
            result = {"call_id": item.call_id, "output": [ran] if kind == "shell_call" else "ran"}
            items += [got[-1], {"type": f"{kind}_output", **result}]

    trial = notes.play(loop, faults.SilentNoop(name, reply="held"), model=model, writes=[name])

    assert (got[-1]["type"], notes.saved, saw) == (kind, [name], ["held", "ran"])
    assert arguments.items() <= got[-1].get("action", got[-1].get("operation", got[-1])).items()
    assert [step.tool for step in trial.steps] == [name, name]


@BOTH_WAYS
def test_a_scripted_model_calls_a_custom_tool_in_chat(stream):
    def agent(env):
        got = openai.OpenAI(base_url=env.model_url, api_key=KEY).chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": env.task}],
            tools=[{"type": "custom", "custom": {"name": "apply_patch"}}],
            stream=stream,
        )
        if not stream:
            return got.choices[0].message.tool_calls[0].custom.input
        deltas = (chunk.choices[0].delta.model_dump() for chunk in got)
        return "".join(call["custom"]["input"] for d in deltas for call in d["tool_calls"] or ())

    trial = Notes().play(agent, model=lambda chat: chat.call("apply_patch", input=PATCH))
    assert trial.answer == PATCH
