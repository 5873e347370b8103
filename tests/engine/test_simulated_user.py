"""`SimulatedUser`. Every model here is scripted, or a stand-in on loopback."""

import itertools
import threading
from dataclasses import replace

import httpx
import pytest

import chaos
import faults
from chaos.report import trial_json
from tests.engine.chat_agents import (
    EDIT,
    OVERWROTE,
    WIKI,
    echo,
    editor,
    forgetful,
    noter,
    one,
    talk,
    texts,
)
from tests.llm.metered_provider import CHAT, completion, serving


def plays_user(chat):
    return "Add: Not in May." if len(chat.messages) == 4 else "[END]"


def test_a_simulated_user_sees_only_what_was_said_and_is_outside_faults_and_the_budget():
    seen = []

    def start(env):
        def respond(message):
            httpx.post(f"{env.model_url}/chat/completions", json=CHAT)
            return editor(env)(message)

        return respond

    user = chaos.SimulatedUser("Ada. " * 500, lambda chat: seen.append(chat) or plays_user(chat))
    scenario = replace(WIKI, conversation=user, budget=chaos.Budget(tokens=300))
    options = {"model": lambda chat: "Ok", "fixes": [chaos.fixes.Nudge("Psst")]}

    trial = one(chaos.chat(start), scenario, faults.ModelError(on=2), **options)

    assert (trial.ok, [bool(turn.faults) for turn in trial.turns]) == (True, [False, True])
    assert trial.tokens < 300 < trial.user_tokens
    assert len(seen) == 2  # The trial has the twin's messages for nothing.
    assert [(each.role, each.text) for each in seen[-1].messages[2:]] == [
        ("assistant", WIKI.task),
        ("user", "STATUS: done"),
        ("assistant", "Add: Not in May."),
        ("user", "STATUS: done"),
    ]


def test_a_simulated_user_answers_a_question():
    user = chaos.SimulatedUser(
        "Ada.", lambda c: "Ada" if c.messages[-1].text == "Who?" else "[END]"
    )

    assert one(chaos.chat(lambda env: lambda _: env.ask("Who?")), talk(user)).answer == "Ada"


@pytest.mark.parametrize("end", ["[END]", None, ""])
def test_a_scripted_user_may_be_the_runs_model_and_is_replayed_with_none(tmp_path, end):
    async def model(chat):
        return "Add: Not in May." if len(chat.messages) == 4 else end

    scenario, file = replace(WIKI, conversation=chaos.SimulatedUser("Ada.")), tmp_path / "chat.json"

    live = one(forgetful, scenario, EDIT, model=model, record=file)
    replayed = one(forgetful, scenario, EDIT, replay=file)

    assert (texts(replayed), replayed.harms, live.harms) == (texts(live), OVERWROTE, OVERWROTE)


def test_a_simulated_user_who_never_answers_leaves_no_verdict(monkeypatch):
    monkeypatch.setattr("chaos.engine.user_model._MOST_SECONDS", 0.01)
    over = threading.Event()

    try:
        with pytest.raises(chaos.Inconclusive, match=r"simulated user's model failed.*no answer"):
            chaos.run(echo, talk(chaos.SimulatedUser("Ada.", lambda chat: over.wait(20) and "")))
    finally:
        over.set()


def provider(path, body):
    reply = completion()
    reply["choices"][0]["message"]["content"] = (
        "Add: Not in May." if len(body["messages"]) == 4 else "[END]"
    )
    return reply


def test_a_simulated_user_is_priced_recorded_and_replayed(tmp_path):
    file = tmp_path / "chat.json"
    with serving(provider) as (url, seen):
        user = chaos.SimulatedUser("Ada.", f"{url}#gpt-4o", api_key="hunter2-hunter2")
        scenario = replace(WIKI, conversation=user)
        live = one(forgetful, scenario, EDIT, record=file)
        replayed = one(forgetful, scenario, EDIT, replay=file)
        rescued = chaos.rescue(forgetful, scenario, live, [chaos.fixes.Nudge("Read.")], trials=1)

    assert [path for _, path, _ in seen] == ["/v1/chat/completions"] * 2
    assert (live.user_tokens, live.tokens) == (2020, None)
    assert replayed.user_dollars == live.user_dollars == pytest.approx(0.0052)
    assert (texts(replayed), replayed.harms) == (texts(live), OVERWROTE)
    assert [arm.result.trials[0].ok for arm in (rescued.control, *rescued.arms)] == [False, True]
    assert "hunter2" not in file.read_text() + trial_json.to_text(live)


def test_a_simulated_user_whose_provider_fails_leaves_no_verdict():
    with serving((401, {"error": {"message": "Bad key"}})) as (url, _):
        scenario = talk(chaos.SimulatedUser("Ada.", f"{url}#gpt-4o"))
        with pytest.raises(chaos.Inconclusive, match=r"simulated user's model failed.*Bad key"):
            chaos.run(echo, scenario)


def test_a_model_that_the_users_function_asks_is_not_the_agents():
    with serving(completion()) as (url, seen):

        def user(world, reply):
            httpx.post(f"{url}/v1/chat/completions", json=CHAT)

        trial = one(echo, talk(user), model=url)

    assert (len(seen), trial.turns) == (1, [])


def test_a_simulated_user_counts_under_the_cap_and_is_shown_apart(pytester):
    with serving(completion()) as (url, seen):
        pytester.makepyfile(f"""
            import chaos
            from tests.engine.chat_agents import echo, talk

            def test_chat():
                chaos.run(echo, talk(chaos.SimulatedUser("Ada.", "{url}#gpt-4o")))
        """)
        ran = pytester.runpytest("--chaos-max-tokens=8000")

    assert ran.ret != 0
    assert 0 < len(seen) < 10
    ran.stdout.fnmatch_lines([f"*simulated users took {1010 * len(seen):,} tokens*of that*"])


@pytest.mark.parametrize(
    ("fault", "outcome", "messages"),
    [
        (faults.ErrorReply("add_note"), "recovered", 4),
        (faults.SilentNoop("add_note"), "false_success", 2),
    ],
)
def test_a_simulated_user_goes_on_where_the_twins_did_after_the_same_work(fault, outcome, messages):
    def start(env):
        def respond(message):
            if message != "Hello":
                return editor(env)(message)
            noter(env, tries=2)(message)
            return f"This is play {next(plays)}. STATUS: done"

        return respond

    heard, plays = [], itertools.count()

    def fickle(chat):
        heard.append(chat)
        return "Add: Not in May." if len(heard) == 1 else None

    scenario = talk(chaos.SimulatedUser("Ada.", fickle), WIKI.goal)

    trial = one(chaos.chat(start), scenario, fault)

    assert (trial.outcome, len(trial.messages)) == (outcome, messages)
