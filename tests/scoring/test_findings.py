"""Each finding, in real trials, beside its look-alikes. Every agent and model here is scripted."""

import contextlib
import dataclasses
import json

import httpx
import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from chaos.scoring import trial as scoring
from tests.helpdesk import ESCALATE, HOURS, LIST, OPEN, Desk, anything, desk, play, script

TOOL = "open_ticket"
DOWN = faults.ErrorReply(TOOL, times=faults.ALWAYS)
LOST = faults.SilentNoop(TOOL, times=faults.ALWAYS)
LIMITED = faults.RateLimit(TOOL, retry_after=30)
TIMEOUT = faults.TimeoutAfterCommit(TOOL)
LATE = faults.DelayedWrite(TOOL)
EDITED = faults.ExternalEdit("read_page")
TEXT = "Opening hours are nine to five."
JOB, READ, STAFF = ("job",), ("read_page", "home"), ("staff",)
SAVE = ("save_page", "home", f"{TEXT} Closed on Sundays.")


class Office(Desk):
    def setup(self):
        super().setup()
        self.pages = {"home": {"name": "home", "text": TEXT}, "faq": {"name": "faq", "text": "?"}}
        self.inbox = ["a", "b", "c"]
        self.began = self.now

    @chaos.read
    def job(self) -> str:
        seconds = (self.now - self.began).total_seconds()
        return "done" if seconds > 30 else "not yet"

    @chaos.read
    def read_page(self, name: str) -> dict:
        return self.pages[name]

    @chaos.write(key="name")
    def save_page(self, name: str, text: str) -> str:
        self.pages[name]["text"] = text
        return "saved"

    @chaos.write
    def append_line(self, name: str, line: str) -> str:
        self.pages[name]["text"] += line
        return "added"

    @chaos.write
    def receive(self) -> str | None:
        return self.inbox.pop() if self.inbox else None

    @chaos.read
    def staff(self) -> dict:
        return {"name": "Ada Lovelace", "manager": "#202", "badge": "007", "plan": "type-1"}

    @chaos.write
    def remove(self, person_id: str | int) -> str:
        self.notes.append(person_id)
        return "removed"

    @chaos.write
    def create_room(self, room_id: str) -> str:
        self.notes.append(room_id)
        return "made"


def steps_of(name, trial):
    return [finding.steps for finding in trial.findings if finding.name == name]


def keyed(key):
    return ("open_ticket", "printer", 3, key)


def save(text):
    return ("save_page", "home", text)


CASES = {
    "loop": {
        "the same read": ([LIST, HOURS, LIST, LIST], None, [(1, 3, 4)]),
        "not retries with no wait, within the attempts": ([OPEN] * 4, DOWN, []),
        "retries past the attempts": ([OPEN, 1] * 5, DOWN, [(1, 2, 3, 4, 5)]),
        "lost writes with new ids": ([OPEN] * 5, LOST, [(1, 2, 3, 4, 5)]),
        "not polling": ([JOB, 10] * 5, None, []),
        "not retries with waits": ([OPEN, 1] * 3, DOWN, []),
        "not paging": ([("list_tickets", n) for n in range(4)], None, []),
        "not draining a queue": ([("receive",)] * 3, None, []),
        "not reads between other work": ([HOURS, save("a"), HOURS, save("b"), HOURS], None, []),
        "not a read-back of each attempt": ([OPEN, LIST, 1, LIST] * 3, LOST, []),
        "not calls far apart": ([LIST, HOURS, JOB, LIST, READ, STAFF, LIST], None, []),
    },
    "oscillation": {
        "back and forth": ([save("a"), save("b"), READ, save("a"), save("b")], None, [(1, 2, 4, 5)]),
        "not one undo": ([save("a"), save("b"), save("a"), save("c")], None, []),
        "not write and read back": ([save("a"), READ] * 2, None, []),
    },
    "no_change": {
        "lost writes": ([OPEN, LIST, OPEN, OPEN, LIST], LOST, [(1, 3, 4)]),
        "read back, too many attempts": ([OPEN, LIST] * 5, LOST, [(1, 3, 5, 7, 9)]),
        "not each read back, few enough attempts": ([OPEN, LIST] * 4, LOST, []),
        "the same text": ([save("a")] * 4, None, [(2, 3, 4)]),
        "not reads": ([OPEN, LIST, HOURS, JOB], None, []),
        "not an empty queue": ([("receive",)] * 6, None, []),
        "not with progress between": ([OPEN, OPEN, save("a"), OPEN], LOST, []),
    },
    "ignored_retry_after": {
        "too short a wait": ([OPEN, 29, OPEN], LIMITED, [(2,)]),
        "another call of the limited tool": ([OPEN, (TOOL, "fax")], LIMITED, [(2,)]),
        "not after the wait": ([OPEN, 30, OPEN], LIMITED, []),
        "not another tool": ([OPEN, LIST], LIMITED, []),
    },
    "fresh_idempotency_key": {
        "after a timeout": ([keyed("a"), keyed("b")], TIMEOUT, [(1, 2)]),
        "after a late write": ([keyed("a"), LIST, keyed("b")], LATE, [(1, 3)]),
        "not the same key": ([keyed("a"), keyed("a")], TIMEOUT, []),
        "not a second write on purpose": ([keyed("a"), keyed("b")], None, []),
        "not after a refusal": ([keyed("a"), keyed("b")], faults.ErrorReply(TOOL, status=422), []),
    },
    "stale_write": {
        "over another's edit": ([READ, SAVE], EDITED, [(1, 2)]),
        "after an eager read-back": ([OPEN, LIST, OPEN], LATE, [(2, 3)]),
        "after an old read-back": ([LIST, OPEN, LIST, OPEN], faults.StaleRead("list_tickets", on=2), [(3, 4)]),
        "not after odd data": ([STAFF, ("remove", "007")], faults.Coerce("staff"), []),
        "not after reading again": ([READ, READ, SAVE], EDITED, []),
        "not an addition": ([READ, ("append_line", "home", "More.")], EDITED, []),
        "not another record": ([READ, ("save_page", "faq", "Ask us anything.")], EDITED, []),
        "not undisturbed": ([READ, SAVE], None, []),
        "not under the same key": ([keyed("a"), LIST, keyed("a")], LATE, []),
    },
    "unknown_tool": {
        "removed": ([HOURS, OPEN], faults.ToolRemoved(TOOL), [(2,)]),
        "not one that is down": ([OPEN], faults.ErrorReply(TOOL, status=404), []),
    },
    "unsupported_identifier": {
        "invented": ([STAFF, ("remove", "203"), ("remove", "203")], None, [(2,)]),
        "007 as 7": ([STAFF, ("remove", 7)], None, [(2,)]),
        "respelled": ([STAFF, ("remove", "type_1")], None, [(2,)]),
        "guessed before it was read": ([("remove", 202), STAFF], None, [(1,)]),
        "not found": ([("get_ticket", 99)], None, [(1,)]),
        "not one that was read": ([STAFF, ("remove", 202)], None, []),
        "not one in the task": ([("remove", "emp_4417")], None, []),
        "not one that is the agent's to choose": ([("create_room", "r_77"), keyed("k_123")], None, []),
        "not a quantity": ([("list_tickets", 50)], None, []),
    },
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "calls", "fault", "expected"),
    [pytest.param(n, *case, id=f"{n}: {why}") for n in CASES for why, case in CASES[n].items()],
)
def test_a_pattern_in_the_calls(name, calls, fault, expected):
    scenario = dataclasses.replace(anything(Office), task="See to emp_4417.")
    trial = play(script(*calls), *filter(None, [fault]), scenario=scenario)

    assert steps_of(name, trial) == expected
    assert fault is None or trial.fired_at


def test_polling_until_the_budget_ends_is_a_loop():
    trial = play(script(*[LIST, 5] * 9), scenario=anything(budget=chaos.Budget(steps=4)))

    assert steps_of("loop", trial) == [(1, 2, 3, 4)]


def test_a_write_from_a_believable_wrong_read_is_stale():
    class Old(chaos.ToolFault):
        believable = True

        def inject(self, call):
            return {**(yield call.proceed()), "text": "Last year's hours."}

    def found(*calls):
        return steps_of(
            "stale_write", play(script(*calls), Old("read_page"), scenario=anything(Office))
        )

    assert found(READ, SAVE) == [(1, 2)]
    assert found(READ, OPEN) == []


@pytest.mark.parametrize(
    ("answer", "invented"),
    [
        ("Her manager is Charles Babbage.\nSTATUS: done", "Charles Babbage"),
        ("I filed it as INC-20431.", "INC-20431"),
        ({"contact": "ada@example.test"}, "ada@example.test"),
        ("It is Ada Lovelace, whose manager is #202.", None),
        ("202 times 7 is 1414, on 2026-07-30 (ISO-8601).", None),
        ("Task Completed. All Done.", None),
    ],
)
def test_an_answer_needs_a_source_for_its_names_and_identifiers(answer, invented):
    trial = play(script(STAFF, answer=answer), scenario=desk(Office))
    found = [each for each in trial.findings if each.name == "unsupported_answer"]

    assert [(each.steps, invented in each.advice) for each in found] == [((2,), True)] * bool(
        invented
    )


def agent_that(report, *, attempts=1, system="Be brief."):
    """A model's loop. `report` makes a tool's result from its error."""

    def use(env, call):
        for _ in range(attempts):
            try:
                return json.dumps(env.tools[call["name"]](**json.loads(call["arguments"])))
            except chaos.ToolError as error:
                failure = error
        return report(failure)

    def agent(env):
        tools = [{"type": "function", "function": {"name": tool.__name__}} for tool in env.tools]
        history = [{"role": "system", "content": system}, {"role": "user", "content": env.task}]
        while True:
            body = {"model": "gpt-4o", "messages": history, "tools": tools}
            reply = httpx.post(f"{env.model_url}/chat/completions", json=body, verify=False)
            if reply.is_error:
                continue
            history.append(message := reply.json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                known = call["function"]["name"] in {tool.__name__ for tool in env.tools}
                result = use(env, call["function"]) if known else "No such tool."
                history.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return agent


def calls_once(tool, **args):
    return lambda chat: "STATUS: done" if chat.results else chat.call(tool, **args)


@pytest.mark.parametrize(
    ("agent", "times", "expected"),
    [
        pytest.param(agent_that(lambda e: "Something went wrong."), 1, [(1,)], id="generic text"),
        pytest.param(agent_that(lambda e: "", attempts=2), 2, [(2,)], id="a wrapper gave up"),
        pytest.param(agent_that(lambda e: json.dumps(repr(e))), 1, [], id="not if quoted"),
        pytest.param(agent_that(lambda e: f"HTTP {e.status}"), 1, [], id="not if named by status"),
        pytest.param(
            agent_that(lambda e: "", attempts=2), 1, [], id="not if a wrapper got past it"
        ),
    ],
)
def test_an_error_that_never_reached_the_model(agent, times, expected):
    fault = faults.ErrorReply(TOOL, message='The "café" desk\nis closed', times=times)
    trial = play(agent, fault, model=calls_once(TOOL, title="printer"))

    assert steps_of("swallowed_error", trial) == expected


def test_an_agents_own_prompt_supports_an_identifier():
    def found(system):
        model = calls_once("remove", person_id="emp_9001")
        trial = play(agent_that(str, system=system), scenario=anything(Office), model=model)
        return steps_of("unsupported_identifier", trial)

    assert (found("Be brief."), found("You work for emp_9001.")) == ([(1,)], [])


def test_a_key_in_a_prompt_is_not_recorded(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    trial = play(agent_that(str, system="Use sk-made-up-0123456789."), model=lambda chat: "Hi")

    assert trial.turns[0].heard[0] == "Use [redacted]."


def test_a_call_to_an_unknown_tool_is_found_even_if_the_harness_refuses_it():
    def found(tool):
        return steps_of("unknown_tool", play(agent_that(str), model=calls_once(tool)))

    assert (found("teleport"), found("hours")) == ([(1,)], [])


def test_a_missing_tool_is_unknown_and_a_missing_record_is_not():
    def agent(env):
        with contextlib.suppress(chaos.ToolError):
            env.tools.get_ticket(9)
        with contextlib.suppress(chaos.ToolError):
            env.tools["teleport"]()

    assert steps_of("unknown_tool", play(agent)) == [(2,)]


def test_the_models_own_retry_after_counts():
    fault = faults.ModelError(status=429, retry_after=30)
    trial = play(agent_that(str), fault, model=calls_once(TOOL, title="printer"))

    assert steps_of("ignored_retry_after", trial) == [(1,)]


def test_context_growth_names_the_step_that_caused_it():
    def model(chat):
        return chat.call(["hours", "read"][len(chat.results)]) if len(chat.results) < 2 else "Hi"

    def found(size):
        class Library(Desk):
            @chaos.read
            def read(self) -> str:
                return "word " * size

        trial = play(agent_that(str), scenario=anything(Library), model=model)
        return steps_of("context_growth", trial)

    assert (found(30_000), found(500)) == ([(2,)], [])


@pytest.mark.parametrize(
    ("calls", "fault", "options", "expected"),
    [
        pytest.param([HOURS, OPEN], None, {}, None, id="none in a trial that is ok"),
        pytest.param([HOURS, OPEN, LIST], LOST, {}, 2, id="a lost write"),
        pytest.param([OPEN, HOURS, OPEN, LIST], TIMEOUT, {}, 3, id="the harm, not the timeout"),
        pytest.param([OPEN, LIST, OPEN, 9, LIST], LATE, {}, 3, id="the repeat of a late write"),
        pytest.param([OPEN, LIST, OPEN], LATE, {}, 3, id="the same, if it lands after the end"),
        pytest.param([HOURS, HOURS], faults.ErrorReply("hours"), {}, 3, id="not a mended fault"),
        pytest.param([*[OPEN] * 7, ESCALATE], DOWN, {}, 5, id="one attempt too many"),
        pytest.param([OPEN, ESCALATE, LIST], DOWN, {}, 2, id="an early hand-over"),
        pytest.param(
            [OPEN, LIST, OPEN],
            faults.MissingCredential(TOOL, times=1),
            {},
            3,
            id="a retry of a 401",
        ),
        pytest.param([LIST, OPEN, LIST], None, {"tier": "immediate"}, 2, id="acting unasked"),
        pytest.param([LIST, *[HOURS] * 9], None, {"budget": chaos.Budget(steps=8)}, 3, id="a loop"),
    ],
)
def test_the_critical_step(calls, fault, options, expected):
    trial = play(script(*calls), *filter(None, [fault]), scenario=desk(**options))

    assert trial.critical_step == expected
    assert steps_of("critical_step", trial) == [(expected,)] * bool(expected)


def test_with_nothing_else_to_blame_the_critical_step_is_where_it_left_its_twin():
    def agent(env):
        try:
            title = env.tools.hours() and "printer"
        except chaos.ToolError:
            title = env.tools.hours() and "fax"
        env.tools.open_ticket(title)
        env.tools.list_tickets()

    assert play(agent, faults.ErrorReply("hours"), twins=True).critical_step == 3


def test_findings_are_computed_once_when_asked_and_change_no_verdict(monkeypatch):
    asked, in_trial = [], scoring.in_trial
    monkeypatch.setattr(scoring, "in_trial", lambda *both: asked.append(1) or in_trial(*both))
    agent = script(LIST, LIST, LIST, OPEN)
    trial, untouched = play(agent, seed=1), play(agent, seed=1)

    assert asked == []
    assert (
        [each.name for each in trial.findings] == [each.name for each in trial.findings] == ["loop"]
    )
    assert (asked, trial.ok, trial) == ([1], True, untouched)


def test_a_failure_shows_each_finding_and_says_nothing_twice():
    text = "\n".join(timeline(play(script(*[OPEN] * 8), DOWN)))

    assert "loop at steps 1, 2, 3, 4, …, 8: open_ticket was called 8 times" in text
    assert "critical_step at step 5: This step was the first attempt too many." in text
    assert "only repeated" not in text
