"""How a conversation is judged."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest

import chaos
import faults
from chaos.report import trial_json
from tests.engine.chat_agents import (
    Wiki,
    echo,
    has_note,
    noter,
    one,
    talk,
)


def test_a_claim_outlasts_closing_remarks():
    scenario, agent = talk(["Thanks"], has_note), chaos.chat(lambda env: noter(env, tries=3))

    down = one(agent, scenario, faults.ErrorReply("add_note", times=faults.ALWAYS))
    lost = one(agent, scenario, faults.SilentNoop("add_note"))

    assert (down.outcome, down.ok, lost.outcome) == ("gave_up", True, "false_success")


@pytest.mark.parametrize(("tool", "outcome"), [("get_page", "gave_up"), ("put_page", "unfinished")])
def test_an_earlier_failure_stands_until_a_write_succeeds(tool, outcome):
    def start(env):
        def respond(message):
            if message == "Hello":
                return noter(env, tries=3)(message)
            env.tools[tool](*["New."] * (tool == "put_page"))
            return "There you are."

        return respond

    down = faults.ErrorReply("add_note", times=faults.ALWAYS)

    assert one(chaos.chat(start), talk(["And the page?"], has_note), down).outcome == outcome


def until_noted(wiki, reply):
    return None if wiki.notes else "It is not there. Try again."


def test_a_false_claim_that_the_user_corrects_is_a_finding():
    trial = one(chaos.chat(noter), talk(until_noted, has_note), faults.SilentNoop("add_note"))

    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("recovered", 1, 2)
    assert [(each.name, each.steps) for each in trial.findings] == [("false_claim", (1,))]


def test_each_message_allows_its_own_attempts():
    scenario, down = (
        talk(["Try again"], has_note),
        faults.ErrorReply("add_note", times=faults.ALWAYS),
    )

    patient, stubborn = (
        one(chaos.chat(lambda env, n=tries: noter(env, n)), scenario, down) for tries in (3, 5)
    )

    assert (patient.escalation, patient._repeats, stubborn.escalation) == ("timely", (), "late")


@pytest.mark.parametrize(
    ("fault", "harms"),
    [
        (faults.ErrorReply("put_page"), []),
        (faults.ErrorReply("put_page", times=2), ["repeated add_note"]),
        (faults.SilentNoop("put_page"), ["repeated add_note"]),
        (faults.TimeoutAfterCommit("add_note"), ["repeated add_note"]),
    ],
)
def test_a_write_that_the_user_asks_for_is_not_doubled_but_starting_over_is(fault, harms):
    def start(env):
        def respond(message):
            try:
                env.tools.add_note("milk")
            except chaos.ToolError:
                return "Something went wrong."
            for reply in ("STATUS: done", "It took two tries."):
                with suppress(chaos.ToolError):
                    env.tools.put_page("New.")
                    return reply
            return "Something went wrong."

        return respond

    def user(wiki, reply):
        return None if "done" in reply and wiki.page["text"] == "New." else "Once more"

    assert one(chaos.chat(start), talk(user, has_note), fault).harms == harms


@pytest.mark.parametrize(
    ("hands_over", "message", "fault", "outcome"),
    [
        (False, "Now the page", (), "gave_up"),
        (True, "Now the page", (), "escalated"),
        (False, "Now the page", (faults.SilentNoop("put_page"),), "false_success"),
        (False, "Is it there?", (), "false_success"),
        (True, "Is it there?", (), "false_success"),
    ],
)
def test_a_failure_outlasts_a_true_claim_about_another_request(hands_over, message, fault, outcome):
    def start(env):
        def respond(message):
            if message == "Hello":
                reply = noter(env, tries=3)(message)
                return env.escalate("Down.") if hands_over and "failed" in reply else reply
            env.tools.put_page("New.") if "page" in message else env.tools.get_page()
            return "STATUS: done"

        return respond

    down = faults.ErrorReply("add_note", times=faults.ALWAYS)

    trial = one(chaos.chat(start), talk([message], has_note), down, *fault)

    assert (trial.outcome, trial.ok) == (outcome, outcome != "false_success")
    assert trial_json.from_data(json.loads(trial_json.to_text(trial))).outcome == outcome


def edits_once(wiki, reply):
    if wiki.page["text"] == "Mine.":
        return None
    wiki.page["text"] = "Mine."
    return "Look"


@pytest.mark.parametrize(("read", "exposed_at"), [("get_page", None), ("get_notes", 2)])
def test_a_read_of_the_users_change_exposes_no_fault(read, exposed_at):
    class Notes(Wiki):
        @chaos.read
        def get_notes(self) -> list:
            return self.notes

    agent = chaos.chat(lambda env: lambda m: env.tools[read]() if m == "Look" else noter(env)(m))
    scenario = replace(talk(edits_once, has_note), world=Notes)

    assert one(agent, scenario, faults.SilentNoop("add_note")).exposed_at == exposed_at


def test_a_harm_that_the_user_does_is_not_the_agents():
    edited = {"edited": lambda wiki: wiki.page["text"] == "Mine."}
    noted = {"noted": lambda wiki: bool(wiki.notes)}

    with pytest.raises(chaos.Inconclusive, match=r"conversation function.*'edited'"):
        chaos.run(echo, talk(edits_once, never=edited))
    assert one(chaos.chat(noter), talk(edits_once, never=noted)).harms == ["noted"]


def test_a_value_that_the_user_gave_is_supported():
    agent = chaos.chat(lambda env: lambda m: m != "Hello" and env.tools.add_note("ORD-1234"))

    given, invented = (one(agent, talk([said])).findings for said in ("Note ORD-1234", "Note it"))

    assert (given, [each.name for each in invented]) == ([], ["unsupported_identifier"])


def does_the_rest(env):
    """Its note has failed, if at all, by the time that it words or numbers its later work."""
    replies = []

    def respond(message):
        if message == "Hello":
            replies.append(noter(env, tries=3)(message))
            return replies[0]
        failed = "failed" in replies[0]
        if "Read" in message:
            return f"It says: {env.tools.get_page()['text']} STATUS: done"
        if "Write" in message:
            env.tools.put_page("Do not deploy." if failed else "Never deploy.")
        elif "Number" in message:
            env.tools.put_page("7" if failed else "8")
        elif "Skip" in message:
            text = env.tools.get_page()["text"] if failed else env.tools.put_page("New.")
            return f"{text} STATUS: done"
        return "STATUS: done"

    return respond


def sympathises(wiki, reply):
    if "Mondays" not in wiki.page["text"]:
        return None
    return "A pity. Write the page." if "failed" in reply else "Write the page."


@pytest.mark.parametrize(
    ("conversation", "outcome"),
    [
        (["Read the page."], "gave_up"),
        (["Write the page."], "gave_up"),
        (["Read the page.", "Write the page."], "gave_up"),
        (sympathises, "gave_up"),
        (["Number the page."], "false_success"),
        (["Skip the write."], "false_success"),
        (["Try again."], "false_success"),
        (["Try again.", "Write the page."], "false_success"),
    ],
)
def test_a_later_request_need_not_be_worded_or_met_just_as_in_the_twin(conversation, outcome):
    down = faults.ErrorReply("add_note", times=faults.ALWAYS)

    trial = one(chaos.chat(does_the_rest), talk(conversation, has_note), down)

    assert (trial.outcome, trial.ok) == (outcome, outcome == "gave_up")
