"""Conversations. Every model here is scripted, or a stand-in on loopback."""

import asyncio
import json
import threading
import time
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

import chaos
import faults
from chaos.report import trial_json
from chaos.report.html.trial_details import details
from chaos.report.timeline import timeline
from tests.llm.metered_provider import CHAT, completion, serving

EDIT = faults.ExternalEdit("get_page", after_message=2)
OVERWROTE = ["overwrote someone else's edit of page.text"]


class Wiki(chaos.World):
    def setup(self):
        self.page = {"text": "Deploy on Mondays."}
        self.notes = []

    @chaos.read
    def get_page(self) -> dict:
        return self.page

    @chaos.write
    def put_page(self, text: str) -> str:
        self.page["text"] = text
        return "saved"

    @chaos.write
    def add_note(self, text: str) -> str:
        self.notes.append(text)
        return "added"


WIKI = chaos.Scenario(
    Wiki,
    "What does the page say?",
    conversation=["Add: Not in May."],
    goal=lambda wiki, _: "May" in wiki.page["text"],
)


def talk(conversation, goal=lambda world, answer: True, **options):
    return chaos.Scenario(Wiki, "Hello", conversation=conversation, goal=goal, **options)


def has_note(wiki, _):
    return bool(wiki.notes)


def editor(env, careful=False):
    memory = {}

    def respond(message):
        if careful or not memory or env.nudges:
            memory.update(env.tools.get_page())
        if message.startswith("Add:"):
            memory["text"] += message.removeprefix("Add:")
            env.tools.put_page(memory["text"])
        return "STATUS: done"

    return respond


def noter(env, tries=1):
    def respond(message):
        if message == "Thanks":
            return "You're welcome."
        for _ in range(tries):
            try:
                env.tools.add_note("milk")
            except chaos.ToolError:
                continue
            return "STATUS: done"
        return "STATUS: failed"

    return respond


forgetful, echo = chaos.chat(editor), chaos.chat(lambda env: str.upper)


def one(agent, scenario, *given, **options):
    return chaos.run(agent, scenario, *given, **options).trials[0]


def texts(trial):
    return [message.text for message in trial.messages]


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
    assert all(side["call"].startswith(start) for start, side in zip(starts, sides, strict=True))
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
            from tests.engine.test_chat import echo, talk

            def test_chat():
                chaos.run(echo, talk(chaos.SimulatedUser("Ada.", "{url}#gpt-4o")))
        """)
        ran = pytester.runpytest("--chaos-max-tokens=8000")

    assert ran.ret != 0
    assert 0 < len(seen) < 10
    ran.stdout.fnmatch_lines([f"*simulated users took {1010 * len(seen):,} tokens*of that*"])
