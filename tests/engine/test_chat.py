"""How messages pass between a chat agent and its user."""

import asyncio
import time
from dataclasses import replace

import pytest

import chaos
from chaos.report.timeline import timeline
from tests.engine.chat_agents import (
    EDIT,
    WIKI,
    echo,
    forgetful,
    has_note,
    noter,
    one,
    talk,
    texts,
)


async def shout(message):
    await asyncio.sleep(0)
    return message.upper()


async def starts_sync_replies(env):
    return str.upper


async def starts_async_replies(env):
    return shout


@pytest.mark.parametrize("run", [chaos.run, lambda *args: asyncio.run(chaos.arun(*args))])
@pytest.mark.parametrize(
    "start", [lambda env: str.upper, lambda env: shout, starts_sync_replies, starts_async_replies]
)
def test_each_message_is_answered_and_the_last_reply_is_the_answer(start, run):
    async def user(world, reply):
        return {"HELLO": "more", "MORE": "bye"}.get(reply)

    for conversation in (["more", "bye"], user):
        (trial,) = run(chaos.chat(start), talk(conversation)).trials

        assert texts(trial) == ["Hello", "HELLO", "more", "MORE", "bye", "BYE"]
        assert (trial.answer, trial.outcome) == ("BYE", "passed")


def test_with_no_conversation_a_chat_agent_gets_the_task():
    trial = one(echo, talk(None))

    assert (trial.answer, trial.messages) == ("HELLO", [])


def gives_up(env):
    raise chaos.GiveUp


@pytest.mark.parametrize(
    ("agent", "conversation", "error", "words"),
    [
        (lambda env: "STATUS: done", ["more"], TypeError, "chaos.chat"),
        (gives_up, ["more"], TypeError, "chaos.chat"),
        (chaos.chat(lambda env: "Hi"), ["more"], TypeError, r"function of \(message\)"),
        (chaos.chat(lambda env: lambda m: (c for c in m)), ["more"], TypeError, "whole reply"),
        (echo, lambda world, reply: 1 / 0, ZeroDivisionError, "scenario's conversation"),
        (chaos.chat(lambda env: shout), lambda *_: 1 / 0, ZeroDivisionError, "conversation"),
        (echo, lambda world, reply: False, TypeError, "as text, or None"),
        (echo, chaos.SimulatedUser("A user."), ValueError, "has no model"),
    ],
)
def test_a_mistake_in_the_test_is_an_error_and_no_verdict(agent, conversation, error, words):
    with pytest.raises(error, match=words):
        chaos.run(agent, talk(conversation))


def test_a_fault_for_a_message_that_never_comes_is_refused():
    with pytest.raises(ValueError, match="last message is number 2"):
        chaos.run(forgetful, WIKI, replace(EDIT, after_message=3))
    with pytest.raises(ValueError, match="from 2"):
        replace(EDIT, after_message=1)


def test_a_conversation_that_never_ends_is_a_runaway():
    trial = one(echo, talk(lambda world, reply: "more", budget=chaos.Budget(messages=3)))

    assert (trial.outcome, len(trial.messages)) == ("runaway", 6)


def test_the_users_time_and_changes_are_not_the_agents():
    def user(wiki, reply):
        if len(wiki.notes) == 1 and "Never" not in wiki.page["text"]:
            time.sleep(0.6)
            wiki.page["text"] = "Never deploy."
            return "Again"
        return None

    trial = one(chaos.chat(noter), talk(user, budget=chaos.Budget(seconds=0.5)))

    assert trial.outcome == "passed"
    assert [[change.name for change in step.changes] for step in trial.steps] == [["notes"]] * 2


def orderly(env):
    def respond(message):
        if message != "Hello":
            env.tools.add_note("ORD-1234")
        return "Noted ORD-1234." if message != "Hello" else "Yes?"

    return respond


def test_a_guard_knows_what_the_user_has_said():
    guard, agent = [chaos.fixes.CiteOrAbstain()], chaos.chat(orderly)

    given = one(agent, talk(["Note ORD-1234"], has_note), fixes=guard)
    invented = one(agent, talk(["Note it"], has_note), fixes=guard)

    assert (given.outcome, invented.steps[0].error.status) == ("passed", 422)


@pytest.mark.parametrize("start", [lambda env: str.upper, lambda env: shout])
def test_a_guard_reviews_each_reply_once_before_the_user_gets_it(start):
    class Signs(chaos.fixes.Guard):
        def review(self, answer, work):
            return f"{answer}!"

    def user(world, reply):
        return {"HELLO!": "bye"}.get(reply)

    trial = one(chaos.chat(start), talk(user), fixes=[Signs()])

    assert (texts(trial), trial.answer) == (["Hello", "HELLO!", "bye", "BYE!"], "BYE!")


def test_a_guard_that_gives_up_keeps_an_earlier_reply_from_the_user():
    agent = chaos.chat(lambda env: {"Hello": "It is ORD-1234.", "Thanks": "Bye."}.get)

    trial = one(agent, talk(["Thanks"]), fixes=[chaos.fixes.CiteOrAbstain()])

    assert (trial.outcome, texts(trial)) == ("gave_up", ["Hello"])
    assert "withheld by CiteOrAbstain" in "".join(timeline(trial))
