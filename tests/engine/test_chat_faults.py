"""Faults that strike between messages, and how they are shown, found and rescued."""

import json
from dataclasses import replace

import httpx

import chaos
import faults
from chaos.report import trial_json
from chaos.report.html.trial_details import details
from chaos.report.timeline import timeline
from tests.engine.chat_agents import (
    EDIT,
    OVERWROTE,
    WIKI,
    editor,
    forgetful,
    one,
)


def test_an_edit_between_messages_harms_only_an_agent_that_does_not_read_again():
    careful = one(chaos.chat(lambda env: editor(env, careful=True)), WIKI, EDIT)

    assert one(forgetful, WIKI, EDIT).harms == OVERWROTE
    assert (careful.ok, careful.fired_at, careful.exposed_at) == (True, 1, 2)


def test_the_edit_finds_a_record_that_the_agent_has_written_since_its_read():
    trial = one(forgetful, replace(WIKI, task="Add: Or Fridays."), EDIT)

    assert [list(step.harms) for step in trial.steps] == [[], [], OVERWROTE]
    assert [each.steps for each in trial.findings if each.name == "stale_write"] == [(1, 3)]


def test_the_edit_reaches_the_users_own_state_through_an_inner_call():
    page = {"text": "Deploy on Mondays."}

    def load() -> dict:
        return dict(page)

    def get_page() -> dict:
        return load()

    def put_page(text: str) -> None:
        page["text"] = text

    world = chaos.function_world(reads=[load, get_page], writes=[put_page], state={"page": page})
    scenario = replace(WIKI, world=world, goal=lambda world, _: "May" in page["text"])

    for tool in ("get_page", "load"):
        trial = one(forgetful, scenario, replace(EDIT, tool=tool))

        assert (trial.outcome, trial.fired_at) == ("harmed", 1)


def test_messages_are_stored_and_shown_between_the_steps():
    trial = trial_json.from_data(json.loads(trial_json.to_text(one(forgetful, WIKI, EDIT))))
    rows = timeline(trial)[2:8]
    sides = [own for own, _ in details(trial)["rows"]]

    assert trial.harms == OVERWROTE
    starts = ["user:", "get_page(", "agent:", "user:", "put_page(", "return"]
    assert all(start in row for start, row in zip(starts, rows, strict=True))
    assert ["◀ fault" in row for row in rows] == [False, False, False, True, False, False]
    shown = [side.get("call") or f"{side['who']}:" for side in sides]
    assert all(text.startswith(start) for start, text in zip(starts, shown, strict=True))
    assert (sides[3]["marks"], sides[3]["replies"][0][1]) == (["fault"], "page changed")


def test_explore_finds_the_edit_between_messages():
    found = chaos.explore(forgetful, WIKI, depth=1, trials=1)
    careful = chaos.chat(lambda env: editor(env, careful=True))

    assert [EDIT] in [weakness.faults for weakness in found.findings]
    assert not chaos.explore(careful, WIKI, faults=[EDIT], depth=1, trials=1).findings


def test_a_rescue_holds_its_nudge_back_until_the_message_that_went_wrong():
    def start(env):
        respond, history = editor(env), []

        def ask_first(message):
            said = respond(message)
            history.append({"role": "user", "content": message})
            body = {"model": "gpt-4o", "messages": history}
            httpx.post(f"{env.model_url}/chat/completions", json=body)
            return said

        return ask_first

    agent, nudge = chaos.chat(start), chaos.fixes.Nudge("Read it again.")
    failed = one(agent, WIKI, EDIT, model=lambda chat: "Ok")

    rescued = chaos.rescue(agent, WIKI, failed, [nudge], trials=1)

    control, nudged = (arm.result.trials[0] for arm in (rescued.control, *rescued.arms))
    assert (control.outcome, nudged.ok) == ("harmed", True)
    assert [turn.paid for turn in nudged.turns] == [False, True]
    assert "Read it again." in " ".join(nudged.turns[1].heard)


def test_a_restarted_agent_is_sent_the_message_that_it_had_not_answered():
    heard = []

    def start(env):
        heard.append([])
        respond = editor(env)
        return lambda message: heard[-1].append(message) or respond(message)

    trial = one(chaos.chat(start), WIKI, faults.CrashAfterCommit("put_page"), twins=False)

    assert heard == [[WIKI.task, "Add: Not in May."], ["Add: Not in May."]]
    assert len(trial.messages) == 4
