"""What Gemini and Converse have in common, on the real SDKs. Every model is scripted."""

import json

import anthropic
import openai
import pytest

import chaos
import faults
from chaos.fixes import Nudge
from tests.fixes.conftest import start_at as start_at
from tests.helpdesk import anything, desk, play
from tests.llm.cloud_agents import (
    ACCESS_KEY,
    BOTH_WAYS,
    CLAUDE,
    CLOUDS,
    GEMINI,
    GOOGLE_KEY,
    SECRET_KEY,
    SESSION_TOKEN,
    bedrock,
    cloud,
    cloud_agent,
    converse_blocks,
    gemini_parts,
    google,
)
from tests.llm.sdk_agents import HELLO, KEY, diligent_model, provider

OPEN, LIST = "open_ticket", "list_tickets"


def tools_called(trial):
    return [step.tool for step in trial.steps]


@CLOUDS
@BOTH_WAYS
def test_a_scripted_model_does_the_task_and_recovers(api, stream):
    trial = play(cloud_agent(api, stream), faults.SilentNoop(OPEN), model=diligent_model)

    assert (trial.ok, trial.answer) == (True, "It is open.\nSTATUS: done")
    assert [(step.tool, step.turn) for step in trial.steps] == [
        (OPEN, 1),
        (LIST, 2),
        (OPEN, 3),
        (LIST, 4),
    ]
    assert {turn.args["stream"] for turn in trial.turns} == {stream}


@CLOUDS
@BOTH_WAYS
@pytest.mark.parametrize(
    ("fault", "called"),
    [
        (faults.ModelError(status=429), [OPEN, LIST]),
        (faults.ModelError(kind="no_choices"), []),
        (faults.MalformedToolCall(kind="text"), []),
        (faults.UnknownTool(), ["open_ticket_v2", OPEN, LIST]),
        (faults.DuplicateToolCall(), [OPEN, OPEN, LIST]),
        (faults.MissingUsage(kind="null_details"), [OPEN, LIST]),
        (faults.ContextLoss(on=2), [OPEN, OPEN, LIST]),
        (faults.FalseDone(), []),
        (faults.Loop(on=2, times=1), [OPEN, OPEN, LIST]),
    ],
    ids=repr,
)
def test_a_fault_reaches_the_sdk_and_the_provider_takes_what_comes_back(api, stream, fault, called):
    """The provider refuses a call without its result, its signature or a valid AWS signature."""
    with provider(cloud()) as (url, _):
        trial = play(cloud_agent(api, stream), fault, model=url)

    assert (trial.error, trial.fired_at is not None, tools_called(trial)) == (None, True, called)


@CLOUDS
@BOTH_WAYS
def test_a_nudge_arrives_after_its_step_and_stays_there(api, stream, start_at):
    start_at(1)
    seen = []

    def model(chat):
        seen.append([m.text if m.text == "Look." else m.role for m in chat.messages])
        return diligent_model(chat)

    with provider(cloud(model)) as (url, _):
        trial = play(cloud_agent(api, stream), model=url, fixes=[Nudge("Look.")])

    first = ["user", "assistant", "tool", "Look."]
    assert (trial.ok, seen[1:]) == (True, [first, [*first, "assistant", "tool"]])


@CLOUDS
def test_a_guards_tool_is_hidden_until_the_guard_acts(api, start_at):
    class Hint(chaos.fixes.Guard):
        @chaos.read
        def hint(self) -> str:
            """Get a hint."""
            return "Look."

    start_at(1)
    offered = []

    def model(chat):
        offered.append(set(chat.tools))
        return diligent_model(chat)

    with provider(cloud(model)) as (url, _):
        assert play(cloud_agent(api), model=url, fixes=[Hint()]).ok

    assert (OPEN in offered[0], offered[1] - offered[0]) == (True, {"hint"})


@CLOUDS
@BOTH_WAYS
def test_a_debrief_is_asked_unstreamed_with_no_tool_to_call(api, stream):
    def model(chat):
        return "I gave up." if "struggle" in chat.messages[-1].text else diligent_model(chat)

    with provider(cloud(model)) as (url, seen):
        trial = play(
            cloud_agent(api, stream),
            faults.FalseDone(on=2),
            scenario=desk(goal=lambda w, a: False),
            model=url,
            debrief=True,
        )

    assert trial.debrief == "I gave up."
    assert seen[-1].target.endswith((":generateContent", "/converse"))
    assert json.loads(seen[-1].body).get("toolConfig") in (
        None,
        {"functionCallingConfig": {"mode": "NONE"}},
    )


@BOTH_WAYS
@pytest.mark.parametrize("intercepted", [False, True])
@pytest.mark.parametrize(
    ("api", "name", "path"),
    [
        ("gemini", "gemini-2.5-pro", "/models/gemini-2.5-pro:"),
        ("converse", "arn:aws:bedrock:x/y", "/model/arn%3Aaws%3Abedrock%3Ax%2Fy/converse"),
    ],
)
def test_the_model_is_swapped_in_the_path(api, name, path, stream, intercepted):
    with provider(cloud()) as (url, seen):
        agent = cloud_agent(api, stream, lambda env: url if intercepted else env.model_url)
        trial = play(agent, model=f"{url}#{name}")

    assert (trial.ok, [path in http.target for http in seen]) == (True, [True] * 3)


@CLOUDS
@BOTH_WAYS
def test_a_recording_replays_and_holds_no_credentials(api, stream, tmp_path):
    path, agent = tmp_path / "r.json", cloud_agent(api, stream)
    with provider(cloud()) as (url, _):
        live = play(agent, faults.UnknownTool(), model=url, record=path)

    replayed = play(agent, faults.UnknownTool(), replay=path)

    assert (replayed.ok, replayed.tokens) == (True, live.tokens)
    assert [turn.told for turn in replayed.turns] == [turn.told for turn in live.turns]
    for secret in (GOOGLE_KEY, ACCESS_KEY, SECRET_KEY, SESSION_TOKEN):
        assert secret not in path.read_text()
    with pytest.raises(Exception, match="record"):
        play(cloud_agent(api, stream, model="another"), replay=path)


@BOTH_WAYS
@pytest.mark.parametrize(("api", "secret"), [("gemini", GOOGLE_KEY), ("converse", SESSION_TOKEN)])
def test_a_credential_that_a_reply_quotes_is_not_stored(api, secret, stream, tmp_path):
    path, agent = tmp_path / "r.json", cloud_agent(api, stream)
    text = f"You sent {secret}. " + "." * 100
    with provider(cloud(lambda chat: text)) as (url, _):
        live = play(agent, scenario=anything(), model=url, record=path)

    replayed = play(agent, scenario=anything(), replay=path)

    assert live.answer == replayed.answer == text.replace(secret, "[redacted]")
    assert secret not in path.read_text()


@CLOUDS
@BOTH_WAYS
def test_the_providers_own_counts_are_the_usage(api, stream):
    with provider(cloud()) as (url, _):
        trial = play(cloud_agent(api, stream), model=url)

    scripted = play(cloud_agent(api, stream), model=diligent_model)
    assert [turn.usage.estimated for turn in trial.turns] == [False] * 3
    assert (trial.tokens, trial.dollars > 0) == (scripted.tokens, True)


@BOTH_WAYS
def test_azures_path_has_a_scripted_model_and_faults(stream):
    def agent(env):
        azure = openai.AzureOpenAI(
            azure_endpoint=env.model_url, api_key=KEY, api_version="2024-10-21"
        )
        reply = azure.chat.completions.create(model="mine", messages=HELLO, stream=stream)
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
        return reply.choices[0].message.content

    trial = play(agent, faults.ModelError(), scenario=anything(), model=lambda chat: chat.model)

    assert (trial.answer, len(trial.turns)) == ("mine", 2)


def claude_on(platform, url):
    if platform == "vertex":
        return anthropic.AnthropicVertex(
            base_url=f"{url}/v1", region="global", project_id="p", access_token=KEY
        )
    keys = {
        "aws_access_key": ACCESS_KEY,
        "aws_secret_key": SECRET_KEY,
        "aws_session_token": SESSION_TOKEN,
    }
    return anthropic.AnthropicBedrock(base_url=url, aws_region="eu-west-1", **keys)


@BOTH_WAYS
@pytest.mark.parametrize("platform", ["vertex", "bedrock"])
def test_messages_on_a_cloud_is_faulted_like_anthropics_own(platform, stream):
    def agent(env):
        messages = claude_on(platform, env.model_url).messages
        request = {"model": CLAUDE, "max_tokens": 9, "messages": HELLO}
        if not stream:
            return messages.create(**request).content[0].name
        with messages.stream(**request) as events:
            return events.get_final_message().content[0].name

    with provider(cloud(lambda chat: chat.call("f", model=chat.model))) as (url, _):
        trial = play(agent, faults.UnknownTool(), scenario=anything(), model=url)

    assert (trial.answer, trial.turns[0].true.calls[0].args) == ("f_v2", {"model": CLAUDE})


def test_anthropics_sdk_raises_an_error_in_bedrocks_stream():
    def agent(env):
        messages = claude_on("bedrock", env.model_url).messages
        return list(messages.create(model=CLAUDE, max_tokens=9, messages=HELLO, stream=True))

    trial = play(agent, faults.ModelError(kind="in_stream"), model=diligent_model)

    assert "Bedrock is unable to process your request." in trial.error


def test_a_nudge_is_a_message_of_its_own_for_a_model_that_takes_no_text_beside_a_result(start_at):
    start_at(1)
    agent = cloud_agent("converse", model="us.meta.llama3-3-70b-instruct-v1:0")

    with provider(cloud()) as (url, seen):
        trial = play(agent, model=url, fixes=[Nudge("Look."), Nudge("Twice.")])

    messages = json.loads(seen[-1].body)["messages"]
    assert (trial.ok, [each["role"][0] for each in messages]) == (True, list("uauauau"))
    assert [list(block) for block in messages[2]["content"]] == [["toolResult"]]
    assert messages[4]["content"] == [{"text": "Look."}, {"text": "Twice."}]


@CLOUDS
@BOTH_WAYS
@pytest.mark.parametrize("in_process", [True, False])
def test_a_stall_meets_the_clients_own_timeout(api, stream, in_process):
    seconds, errors = 60 if in_process else 0.5, []

    def ask(url):
        if api == "gemini":
            client = google(url, {"timeout": int(seconds * 1000)})
            return gemini_parts(client, stream, model=GEMINI, contents="Hi")
        client = bedrock(url, read_timeout=seconds, retries={"total_max_attempts": 1})
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        return converse_blocks(client, stream, modelId=CLAUDE, messages=messages)

    def agent(env):
        try:
            ask(url if in_process else env.model_url)
        except Exception as error:
            errors.append(type(error).__name__)

    with provider(cloud()) as (url, seen):
        result = chaos.run(
            agent, anything(), faults.ModelError(kind="stall"), model=url, twins=False
        )

    assert (["ReadTimeout" in name for name in errors], seen) == ([True], [])
    assert (result.trials[0].turns[0].error.status, result.provider_errors) == (504, 0)
