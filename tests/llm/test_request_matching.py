"""Which requests a replay takes for the same, and what a miss says. Every model is scripted."""

import json
import uuid
from datetime import UTC, datetime

import httpx
import pytest
from freezegun import freeze_time

import chaos
import faults
from chaos.transports.http import HttpResponse
from tests.helpdesk import anything, desk, play
from tests.llm.sdk_agents import provider

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/v1/messages"
MONDAY, TUESDAY = "2031-03-03 10:15:42", "2031-03-04 17:48:09"


def says_hi(chat):
    return "Hi"


def posting(body, path=CHAT):
    def agent(env):
        sent = {"model": "m", "max_tokens": 9} | (body(env) if callable(body) else body)
        return httpx.post(env.model_url + path, json=sent).text

    return agent


def user(text):
    return {"role": "user", "content": text}


def prompt(text):
    return {"messages": [{"role": "system", "content": text}, user("Go")]}


def calling(name, arguments="{}"):
    call = {"id": name, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def result(name, text):
    return {"role": "tool", "tool_call_id": name, "content": text}


@pytest.fixture
def miss(tmp_path):
    """Record one request and replay another. Gives the error's text, or "" if they match."""

    def miss(first, second=None, path=CHAT, days=(MONDAY, MONDAY), task=lambda: "Go"):
        def run(body, day, **options):
            with freeze_time(day, tick=True):
                scenario = chaos.Scenario(chaos.mocks.Calculator, task(), goal=lambda _, a: bool(a))
                chaos.run(posting(body, path), scenario, **options)

        run(first, days[0], model=says_hi, record=tmp_path / "run.json")
        try:
            run(second or first, days[1], replay=tmp_path / "run.json")
        except LookupError as error:
            return str(error)
        return ""

    return miss


def fresh():
    return uuid.uuid4().hex


def chat_with_random_ids(env):
    name = fresh()
    messages = [user("Go"), calling(name), result(name, "1")]
    unread = {"user": fresh(), "prompt_cache_key": fresh(), "metadata": {"session": fresh()}}
    return {"messages": messages, "stream": True, "stream_options": {"x": fresh()}, **unread}


def codex(env):
    name, output = fresh(), f"Chunk ID: {fresh()[:6]}\nWall time: 0.{ord(fresh()[0])} seconds\nOk"
    context = f"<environment_context>\n  <current_date>{datetime.now():%F}</current_date>"
    call = {"type": "function_call", "id": fresh(), "call_id": name, "name": "f", "arguments": "{}"}
    items = [
        {"type": "message", "id": fresh(), **user(context)},
        call,
        {"type": "function_call_output", "call_id": name, "output": output},
    ]
    return {"input": items, "client_metadata": {"turn": fresh()}, "prompt_cache_key": fresh()}


def claude_code(env):
    name, now = fresh(), datetime.now()
    system = [f"x-anthropic-billing-header: cch={fresh()};", f"<env>\nToday's date: {now:%F}\n"]
    marker = {"cache_control": {"type": "ephemeral"}}
    said = [{"type": "text", "text": "Go", **marker}] if now.day == 3 else "Go"
    call = {"type": "tool_use", "id": name, "name": "f", "input": {}}
    return {
        "system": [{"type": "text", "text": text} for text in system],
        "tools": [{"name": "f", "description": f"The current month is {now:%B %Y}."}],
        "metadata": {"user_id": fresh()},
        "messages": [
            user(said),
            {"role": "assistant", "content": [call]},
            user([{"type": "tool_result", "tool_use_id": name, "content": "1"}]),
        ],
    }


def any_duration():
    return f"0.{int(fresh()[:6], 16)}"


def codex_running_a_script(env):
    name, took = fresh(), any_duration()
    ran = (
        f'"chunk_id":"{fresh()[:6]}","wall_time_seconds":{took},"output":"F\\n4 passed in {took}s"'
    )
    texts = [f"Script completed\nWall time {took} seconds\nOutput:\n", f"{{{ran}}}"]
    output = [{"type": "input_text", "text": text} for text in texts]
    items = [
        {**user("Go"), "internal_chat_message_metadata_passthrough": {"turn_id": fresh()}},
        {"type": "custom_tool_call", "call_id": name, "name": "exec", "input": "text(1)"},
        {"type": "custom_tool_call_output", "call_id": name, "output": output},
    ]
    return {"input": items}


def kernel_and_test_run_in_prompts(env):
    kernel = f"<system_information>\nLinux 6.{any_duration()} x86_64\n</system_information>"
    return {"messages": [user(kernel), user(f"Output:\n1 failed, 3 passed in {any_duration()}s")]}


@pytest.mark.parametrize(
    ("body", "path"),
    [
        (chat_with_random_ids, CHAT),
        (codex, RESPONSES),
        (codex_running_a_script, RESPONSES),
        (claude_code, MESSAGES),
        (kernel_and_test_run_in_prompts, CHAT),
    ],
)
def test_what_a_client_makes_up_on_each_run_is_not_matched(miss, body, path):
    assert miss(body, path=path, days=(MONDAY, "2031-04-09")) == ""


@pytest.mark.parametrize(
    "text",
    [
        "Today's date is {:%Y-%m-%d}.",
        "Today is {:%A, %B %d, %Y}. Be brief.",
        "Today is {:%A}.",
        "The current date and time is {} UTC.",
        "**Current time:** {:%I:%M %p}",
        "Current date (UTC): {:%d/%m/%Y}",
        "It is now {:%a %b %d %H:%M:%S %Y}",
        '{{"now": "{:%Y-%m-%dT%H:%M:%S.%fZ}"}}',
        "You help.\nDate: {:%d %b %Y}\n",
        "[{:%Y-%m-%d %H:%M}] A user writes",
        "Session opened {:%Y-%m-%d %H:%M:%S}",
    ],
)
def test_the_present_in_a_prompt_is_not_matched(miss, text):
    assert miss(lambda env: prompt(text.format(datetime.now(UTC))), days=(MONDAY, TUESDAY)) == ""


@pytest.mark.parametrize(
    "body",
    [
        lambda now: prompt(f"Pay what is due {now:%F}."),
        lambda now: prompt(f"Today is {now:%F}. The deadline is {now:%F %T}."),
        lambda now: prompt(f"Due today: {now:%F}"),
        lambda now: {"messages": [calling("a"), result("a", f"Today is {now:%F}")]},
        lambda now: {"messages": [calling("a", f'{{"today": "{now:%F}"}}'), result("a", "1")]},
    ],
)
def test_a_date_that_is_data_is_matched_even_if_it_is_the_day_of_each_run(miss, body):
    assert "+ " in miss(lambda env: body(datetime.now()), days=(MONDAY, TUESDAY))


@pytest.mark.parametrize("days", [(MONDAY, "2031-06-01"), ("2031-06-01", MONDAY)])
@pytest.mark.parametrize("task", ["Due 2031-06-01.", "Today is 2031-06-01.", "Date: 2031-06-01"])
def test_a_task_replays_on_the_day_that_it_names_and_on_others(miss, days, task):
    def body(env):
        return {"messages": [user(f"Today's date: {datetime.now():%F}"), user(env.task)]}

    assert miss(body, days=days, task=lambda: task) == ""


def test_a_day_that_the_task_pretends_it_is_tells_two_tasks_apart(miss):
    tasks = iter(["Today is 2020-01-01. What is late?", "Today is 2020-02-01. What is late?"])

    assert "+ content: Today is 2020-02-01" in miss(
        lambda env: {"messages": [user(env.task)]}, task=lambda: next(tasks)
    )


def test_a_task_may_hold_the_real_date(miss):
    def task():
        return f"Today is {datetime.now():%F}."

    assert not miss(lambda env: {"messages": [user(env.task)]}, days=(MONDAY, TUESDAY), task=task)


def tool(**properties):
    schema = {"type": "object", "properties": properties}
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}


TWO_CALLS = {"role": "assistant", "tool_calls": [calling(n)["tool_calls"][0] for n in "ab"]}


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        ({"temperature": 0}, {"temperature": 1}, "the setting temperature differs:\n    - 0\n"),
        ({}, {"model": "n"}, "the setting model differs"),
        ({}, {"stream": True}, "the setting stream differs"),
        ({}, tool(), "the tool f is new"),
        (tool(cache_control={}), tool(), "the tool f differs"),
        (prompt("a " * 300 + "b"), prompt("a " * 300 + "c"), "message 1 (system) differs"),
        (prompt("a"), {}, "message 1 (system) is gone"),
        (
            prompt(f"http://127.0.0.1:8000/{'a' * 32}"),
            prompt(f"http://127.0.0.1:8000/{'b' * 32}"),
            "b" * 32,
        ),
        (
            {"messages": [TWO_CALLS, result("a", "1"), result("b", "2")]},
            {"messages": [TWO_CALLS, result("b", "1"), result("a", "2")]},
            "message 2 (tool) differs:\n    - tool_call_id: <id 1>\n    + tool_call_id: <id 2>",
        ),
    ],
)
def test_a_miss_names_what_differs(miss, first, second, shown):
    plain = {"messages": [user("Go")]}
    error = miss(plain | first, plain | second)

    assert shown in error
    assert len(error) < 700


def test_an_id_in_the_providers_store_is_matched(miss):
    def body(name):
        return {"input": [{"type": "item_reference", "id": name}]}

    assert "+ id: fc_2" in miss(body("fc_1"), body("fc_2"), path=RESPONSES)


def test_a_reply_that_repeats_the_trials_url_gets_that_of_the_trial_being_run(tmp_path):
    def agent(env):
        body = {"model": "m", "messages": [user(f"{env.http_url}/tools/list_tickets")]}
        reply = httpx.post(env.model_url + CHAT, json=body).json()
        return httpx.post(reply["choices"][0]["message"]["content"]).status_code

    run = {"agent": agent, "scenario": anything(desk().world), "seed": 1}
    recorded = chaos.run(**run, model=lambda chat: chat.messages[0].text, record=tmp_path / "r")
    replayed = chaos.run(**run, replay=tmp_path / "r")

    assert [each.trials[0].answer for each in (recorded, replayed)] == [200, 200]
    assert "127.0.0.1" not in (tmp_path / "r").read_text()


def test_a_secret_comes_back_though_unread_fields_have_moved_it(tmp_path):
    def agent(session):
        said = prompt("Authorization: Bearer invented-tk-4471")
        return posting({"client_metadata": session, **said})

    play(agent("a"), model=lambda chat: chat.messages[0].text, record=tmp_path / "r")

    assert "invented-tk-4471" not in (tmp_path / "r").read_text()
    assert "Bearer invented-tk-4471" in play(agent("longer"), replay=tmp_path / "r").answer


def test_a_password_in_the_prompt_is_redacted_once_a_later_call_shows_what_it_is(tmp_path):
    def agent(env):
        posting(prompt("Log in with invented-pw-4471"))(env)
        posting(prompt("Log in with invented-pw-4471, now"))(env)

    def model(chat):
        return (
            chat.call("f", password="invented-pw-4471") if "now" in chat.messages[0].text else "?"
        )

    play(agent, model=model, record=tmp_path / "r")

    assert "Log in with [redacted]" in (tmp_path / "r").read_text()
    assert "invented-pw-4471" not in (tmp_path / "r").read_text()


def test_a_trial_reuses_its_twins_answers_despite_a_session_id():
    def agent(env):
        posting(chat_with_random_ids)(env)
        return env.tools.open_ticket(title="printer")

    (trial,) = chaos.run(agent, desk(), faults.SilentNoop("open_ticket"), model=says_hi).trials

    assert [turn.paid for turn in trial.turns] == [False]


@pytest.mark.parametrize("shape", ["messages", "one text", "two agents"])
def test_a_recording_grows_in_step_with_the_conversation(tmp_path, shape):
    def size(turns):
        def agent(env):
            with httpx.Client() as client:
                for turn in range(1, turns + 1):
                    own = range(turn % 2, turn, 2) if shape == "two agents" else range(turn)
                    texts = [f"Step {n} " + f"word{n:03} " * 150 for n in own]
                    texts = [f"Turn {turn}", *([" ".join(texts)] if shape == "one text" else texts)]
                    body = {"model": "m", "messages": [*map(user, texts)]}
                    client.post(env.model_url + CHAT, json=body)

        play(agent, model=says_hi, record=tmp_path / "r")
        return (tmp_path / "r").stat().st_size

    assert size(40) < 2.2 * size(20)


def test_a_binary_reply_replays_byte_for_byte_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "invented-tk-4471")
    sent = bytes(range(256)) + b"invented-tk-4471"

    def agent(env):
        return httpx.post(f"{env.model_url}/images/edits", json={"model": "m"}).content == sent

    def draws(http):
        return HttpResponse(200, {"Content-Type": "image/png"}, sent)

    with provider(draws) as (url, _):
        play(agent, model=url, record=tmp_path / "r")

    assert play(agent, replay=tmp_path / "r").answer is True
    (call,) = json.loads((tmp_path / "r").read_text())["trials"]["trial 0"]
    assert "invented" not in call["body"]
    assert (call["host"], call["turn"]) == ("127.0.0.1", False)


def test_a_date_that_a_tool_gave_tells_a_trial_from_its_twin_though_it_is_called_today():
    def agent(env):
        try:
            env.tools.hours()
            day = "2020-01-01"
        except chaos.ToolError:
            day = "2020-01-02"
        return posting(prompt(f"Today is {day}."))(env)

    result = chaos.run(agent, anything(desk().world), faults.ErrorReply("hours"), model=says_hi)

    assert [turn.paid for turn in result.trials[0].turns] == [True]
