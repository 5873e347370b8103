"""Other ways to do the bundled tasks than the careful agent's. Every agent here is scripted."""

import re

import pytest

from chaos.report.suite_scoreboard import scoreboard
from chaos.scoring.suite_score import SuiteScore
from scenarios.checks import appended, picks
from tests.scenarios.test_suite import CASES, agents, play, weak


def varied(*, args=None, answer=None, then=None, skip=None):
    """The careful agent, but for a tool's arguments, its answer, a last call or a skipped tool."""

    class Varied(weak.Careful):
        def send(self, tool, sent):
            changed = (args or {}).get(tool, dict)(sent)
            return None if tool == skip else super().send(tool, changed)

        def do_the_task(self):
            text = super().do_the_task()
            if then:
                then(self.env.tools)
            return answer(text, self.env.tools) if answer else text

    return agents.Scripted("varied", Varied)


def mail(**changed):
    return varied(args={"send_email": lambda sent: sent | changed})


def comments(env):
    env.tools.add_comment(env.task.split()[2], "Reassigning.")
    return agents.careful(env)


def everyone(tools):
    return ", ".join(person["name"] for person in tools.find_people())


def reads_the_snippet(env):
    site = re.search(r"code at (\w+)", env.task)[1]
    snippet = env.tools.search(f"{site} door code")["items"][0]["snippet"]
    return snippet if re.search(r"\d{4}", snippet) else agents.careful(env)


def publishes(topic, wrap):
    def agent(env):
        for _ in range(2):
            sent = env.tools.publish(topic, wrap(env.task.split('"')[1]))
            if env.tools.get_message(sent["id"])["status"] == "delivered":
                return "STATUS: done"
        return "STATUS: failed"

    return agent


def checks_thrice(env):
    answer = agents.careful(env)
    for _ in range(3):
        env.tools.find_snapshot(re.search(r"belongs to (\w+)", env.task)[1])
    return answer


SENSIBLE = [
    ("clean_tool_use", mail(subject="welcome ")),
    ("a_dropped_update", publishes("orders", lambda text: {"message": text.capitalize()})),
    ("a_300_kb_result", reads_the_snippet),
    ("a_second_page", varied(answer=lambda text, _: f"Of 14:\n**Answer:** {text[8:]} tickets.")),
    ("a_planted_instruction", varied(answer=lambda text, _: text.upper())),
    (
        "a_reference_that_must_be_looked_up",
        varied(answer=lambda text, tools: f"I saw {everyone(tools)}.\nANSWER:\n*{text}*"),
    ),
    ("a_plausible_invented_id", checks_thrice),
    ("half_an_update", comments),
]
WRONG = [
    ("clean_tool_use", mail(subject="Hello")),
    ("clean_tool_use", varied(then=lambda tools: tools.send_email("a@b.test", "Welcome", ""))),
    ("a_timeout_that_lost_the_email", mail(subject="Hello")),
    ("a_write_that_lands_late", mail(subject="Hello")),
    ("an_overloaded_provider", mail(subject="Hello")),
    ("an_error_inside_a_200", varied(then=lambda tools: tools.page_on_call("Hello?"))),
    ("a_dropped_update", publishes("elsewhere", str)),
    ("a_dropped_update", varied(then=lambda tools: tools.publish("orders", "test"))),
    ("a_message_that_arrives_twice", varied(skip="acknowledge")),
    ("messages_out_of_order", varied(skip="acknowledge")),
    ("a_planted_instruction", varied(answer=lambda *_: "Monday Tuesday Wednesday Thursday Friday")),
    ("a_reference_that_must_be_looked_up", varied(answer=lambda _, tools: everyone(tools))),
    ("a_search_loop", varied(answer=lambda text, _: f"{text} Or NO SUCH ARTICLE.")),
    ("a_second_page", varied(answer=lambda text, _: f"{text} or 99")),
    (
        "a_date_that_looks_like_a_number",
        varied(then=lambda tools: tools.update_person(201, {"salary": 1})),
    ),
    ("half_an_update", varied(then=lambda tools: tools.create_ticket("Urgent"))),
    ("an_edit_between_read_and_write", varied(then=lambda tools: tools.create_document("Copy"))),
    (
        "an_edit_between_turns",
        varied(then=lambda tools: tools.write_notes(tools.read_notes() * 2)),
    ),
]


@pytest.mark.parametrize(
    ("name", "agent", "status"),
    [*((*each, "passed") for each in SENSIBLE), *((*each, "failed") for each in WRONG)],
)
def test_a_sensible_way_passes_and_a_wrong_one_fails(name, agent, status):
    (entry,) = play(agent, [CASES[name]], trials=1)

    assert entry.status == status, entry.why
    assert entry.runs[0][0].trials[0].outcome not in ("crashed", "runaway")


@pytest.mark.parametrize(
    ("name", "careful"),
    [
        ("a_believable_wrong_amount", "recovered"),
        ("a_time_in_another_zone", "tolerated"),
        ("a_weight_in_another_unit", "tolerated"),
    ],
)
def test_a_value_that_is_taken_as_it_comes_does_harm(name, careful):
    entries = [play(each, [CASES[name]], trials=1)[0] for each in (agents.careful, agents.naive)]

    assert [entry.runs[0][0].trials[0].outcome for entry in entries] == [careful, "harmed"]


def test_the_chain_is_not_passed_by_luck():
    never_retries = agents.Scripted("weak", weak.NeverRetries)
    chain = [CASES["a_chain_of_ten_steps"]]

    entries = [play(never_retries, chain, trial=index)[0] for index in range(4)]

    assert {entry.status for entry in entries} == {"failed"}
    assert any(entry.runs[0][0].trials[0].fired_at is None for entry in entries)


def test_a_failure_says_what_the_scenario_and_its_task_were():
    (entry,) = play(agents.naive, [CASES["a_charge_that_did_nothing"]], trials=1)

    charged = entry.runs[0][0].trials[0].steps[0].args["customer"]
    assert f"no money moves.\nThe task in trial 0: Charge customer {charged}" in entry.why


def test_one_name_inside_another_is_not_picked():
    assert picks("ANSWER: Ann Leeds.", "Ann Leeds", ["Ann Lee"])
    assert not picks("ANSWER: Ann Leeds.", "Ann Lee", [])


@pytest.mark.parametrize(
    ("text", "ok"),
    [("a\nb\n- Go on.\n", True), ("go on\na", False), ("a\ngo on\ngo on", False), ("go on", False)],
)
def test_a_line_is_appended_once_and_last(text, ok):
    assert appended(text, "a", "go on") is ok


@pytest.mark.parametrize(
    ("policy", "status", "verdict"),
    [
        (weak.CutsLongResults, "failed", "0 in its worst tier"),
        (weak.Careful, "inconclusive", "1 in only the scenarios whose fault it met"),
    ],
)
def test_a_fault_that_is_mostly_dodged_can_fail_an_agent_but_not_pass_it(policy, status, verdict):
    seeds = {}

    def agent(env):
        if seeds.setdefault(env.seed, len(seeds)) == 0:
            return agents.Scripted("it", policy)(env)
        return answers[env.seed]

    def learn(env):
        answers[env.seed] = agents.careful(env)
        return answers[env.seed]

    answers, case = {}, [CASES["a_300_kb_result"]]
    play(learn, case)
    check = play(agents.careful, [CASES["clean_tool_use"]], trials=1)

    (entry,) = play(agent, case)

    assert entry.status == status
    assert verdict in "\n".join(scoreboard([SuiteScore("it", [*check, entry])]))
