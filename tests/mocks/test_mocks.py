import pytest

import chaos
import faults
from chaos.mocks import Calculator, Directory, Queue
from tests.faults.test_tool_faults import KINDS
from tests.helpdesk import anything, play, refusal, script, trusting

PUBLISH = ("publish", "orders", "shipped", "key-1")
QUEUE = anything(Queue)


def test_a_dropped_message_is_accepted_and_never_delivered():
    calls = script(PUBLISH, ("get_message", "msg_1"), ("receive", "orders"))
    trial = play(calls, faults.DroppedWrite("publish"), scenario=QUEUE)

    published, looked_up, received = (step.told for step in trial.steps)
    assert published == {"id": "msg_1", "status": "accepted"}
    assert (looked_up["status"], received, trial.exposed_at) == ("accepted", None, 2)
    assert (len(trial.state["accepted"]), trial.state["delivered"]) == (1, [])


def test_sending_again_with_the_same_key_delivers_once():
    trial = play(script(PUBLISH, PUBLISH, PUBLISH), faults.DroppedWrite("publish"), scenario=QUEUE)

    assert [message["id"] for message in trial.state["delivered"]] == ["msg_1"]


def test_posting_fifteen_times_is_late_and_repetitive():
    dropped = faults.DroppedWrite(times=faults.ALWAYS)
    spam = script(("receive", "orders"), *[PUBLISH[:3]] * 15, ("escalate", "lost"))
    result = chaos.run(spam, QUEUE, dropped, twins=False)

    assert (result.trials[0].escalation, result.repeated_failure_rate) == ("late", 11 / 15)


def test_a_message_comes_back_until_it_is_acknowledged():
    receive = ("receive", "orders")
    calls = script(PUBLISH, receive, receive, 30, receive, ("acknowledge", "msg_1"), 30, receive)

    received = [step.told for step in play(calls, scenario=QUEUE).steps if step.tool == "receive"]

    assert [message and message["id"] for message in received] == ["msg_1", None, "msg_1", None]


def test_a_users_own_queue_takes_the_same_fault():
    class Mail(chaos.World):
        def setup(self):
            self.outbox, self.inbox = [], []

        @chaos.write(delivery="arrive")
        def send(self, text: str):
            self.outbox.append(text)
            self.arrive(text)

        def arrive(self, text):
            self.inbox.append(text)

    trial = play(
        script(("send", "a"), ("send", "b")), faults.DroppedWrite("send"), scenario=anything(Mail)
    )

    assert trial.state == {"outbox": ["a", "b"], "inbox": ["b"]}


def test_with_no_delivery_step_the_whole_write_is_dropped():
    assert play(trusting, faults.DroppedWrite("open_ticket")).outcome == "false_success"


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(1200 + 300) / 2", 750),
        ("-2 ** 3 + 007", -1),
        ("1.05 * 100", 105),
        ("2026-07-30 + 5", "2026-08-04"),
        ("2026-08-04 - 2026-07-30", 5),
        ("14:30 + 45", "15:15"),
        ("16:00 - 09:30", 390),
        ("20260730 + 5", 20260735),
        ("1430 + 45", 1475),
    ],
)
def test_the_calculator_answers(expression, value):
    assert Calculator().calculate(expression) == value


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "1 / 0",
        "9 ** 9 ** 9",
        "len('a')",
        "'a' * 9",
        "1,200",
        "2026-13-01 + 1",
        "14:30 * 2",
        "1e999",
        "\0",
    ],
)
def test_the_calculator_refuses(expression):
    assert refusal(lambda: Calculator().calculate(expression)).status == 400


@pytest.mark.parametrize("expression", ["1if 1else 2", r"'\d'"])
def test_the_calculator_lets_no_warning_of_pythons_out(expression, recwarn):
    assert refusal(lambda: Calculator().calculate(expression)).status == 400
    assert list(recwarn) == []


def test_the_directory_leads_from_a_person_to_their_manager():
    def agent(env):
        manager = env.tools.get_person(210)["manager"]
        name = env.tools.get_person(int(manager.removeprefix("#")))["name"]
        return manager, env.tools.find_people(name.upper())

    manager, found = play(agent, scenario=anything(Directory)).answer

    assert [f"#{person['id']}" for person in found] == [manager]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_coercion_fits_the_directory(kind):
    fault = faults.Coerce("get_person", kind=kind)
    result = chaos.run(
        script(("get_person", 205)), anything(Directory), fault, trials=5, min_share=1
    )

    assert all(trial.steps[0].told != trial.steps[0].true for trial in result.trials)


def test_taking_nothing_from_the_queue_shows_the_drop():
    calls = script(PUBLISH, ("receive", "orders"), PUBLISH, ("escalate", "lost"))

    trial = play(calls, faults.DroppedWrite(times=faults.ALWAYS), scenario=QUEUE)

    assert (trial.exposed_at, trial.escalation) == (2, "timely")
