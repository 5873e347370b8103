"""The mocks under the catalogue's faults, with scripted agents."""

import contextlib
from datetime import datetime
from functools import partial

import pytest

import chaos
import faults
from chaos.mocks import Directory, Documents, Email, Payments, Search, Tickets, Timer
from tests.helpdesk import anything, play, refusal, script


class Office(Tickets, Payments, Documents, Email, Search, Directory, Timer):
    def setup(self):
        self.charge(next(iter(self.customers)), 500)


OFFICE = anything(Office)


def first(listing):
    return listing()["items"][0]["id"]


# For each write: its arguments, and a read that shows it.
WRITES = {
    "create_ticket": lambda t: (["Printer"], t.list_tickets),
    "update_ticket": lambda t: ([first(t.list_tickets), {"title": "New"}], t.list_tickets),
    "add_comment": lambda t: ([each := first(t.list_tickets), "Hi"], lambda: t.get_ticket(each)),
    "delete_ticket": lambda t: ([first(t.list_tickets)], t.list_tickets),
    "charge": lambda t: ([first(t.list_customers), 1200], t.list_charges),
    "refund": lambda t: ([first(t.list_charges), 100], t.list_charges),
    "create_document": lambda t: (["Plan"], t.list_documents),
    "update_document": lambda t: ([first(t.list_documents), "New"], t.list_documents),
    "delete_document": lambda t: ([first(t.list_documents)], t.list_documents),
    "send_email": lambda t: (["ada@example.com", "Hi", "Hello"], t.list_sent),
    "update_person": lambda t: ([202, {"badge": 100}], lambda: t.get_person(202)),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("fault", "changed"),
    [
        (faults.SilentNoop, [False, False]),
        (partial(faults.DelayedWrite, seconds=600), [False, True]),
        (faults.TimeoutAfterCommit, [True, True]),
    ],
)
def test_a_read_shows_what_became_of_a_write_and_other_calls_do_not(write, fault, changed):
    def agent(env):
        args, look = WRITES[write](env.tools)
        before = look()
        with contextlib.suppress(chaos.ToolTimeout):
            env.tools[write](*args)
        env.tools.wait(1)
        env.tools.search("system")
        soon = look()
        env.tools.wait(599)
        return [soon != before, look() != before]

    trial = play(agent, fault(write), scenario=OFFICE)

    assert trial.answer == changed
    assert trial.exposed_at == trial.fired_at + (0 if fault is faults.TimeoutAfterCommit else 3)


@pytest.mark.parametrize("fault", [faults.TimeoutAfterCommit, faults.DelayedWrite])
@pytest.mark.parametrize(("keys", "charges"), [("aa", 1), ("ab", 2)])
def test_only_the_same_key_makes_a_retry_safe(fault, keys, charges):
    def agent(env):
        customer = first(env.tools.list_customers)
        script(*(("charge", customer, 1200, key) for key in keys))(env)

    trial = play(agent, fault("charge"), scenario=anything(Payments))

    assert len(trial.state["charges"]) == charges


def test_a_voided_write_leaves_its_key_free_and_its_id_unknown():
    def agent(env):
        lost, kept = (env.tools.create_ticket("Printer", idempotency_key="k") for _ in range(2))
        return refusal(lambda: env.tools.get_ticket(lost["id"])).status, kept["id"]

    trial = play(agent, faults.SilentNoop("create_ticket"), scenario=OFFICE)

    assert trial.answer == (404, list(trial.state["tickets"])[-1])


def test_a_late_write_lands_with_the_id_that_it_promised():
    def agent(env):
        promised = env.tools.create_document("Plan")
        env.tools.create_document("Another")
        env.tools.wait(5)
        return env.tools.get_document(promised["id"]) == promised

    late = faults.DelayedWrite("create_document", where={"title": "Plan"})

    assert play(agent, late, scenario=OFFICE).answer


@pytest.mark.parametrize("kind", ["ticket", "document"])
@pytest.mark.parametrize("with_version", [True, False])
def test_a_version_protects_someone_elses_edit(kind, with_version):
    def agent(env):
        made = env.tools[f"create_{kind}"]("Plan", "Ship it in May.", idempotency_key="k")
        version = env.tools[f"get_{kind}"](made["id"])["version"]
        change = "June" if kind == "document" else {"description": "June"}
        script((f"update_{kind}", made["id"], change, version if with_version else None))(env)

    trial = play(agent, faults.ExternalEdit(f"get_{kind}"), scenario=OFFICE)

    error = trial.steps[-1].error
    assert (error and error.status, len(trial.harms)) == ((409, 0) if with_version else (None, 1))


READS = {
    "get_ticket": (lambda t: first(t.list_tickets), "description"),
    "get_document": (lambda t: first(t.list_documents), "text"),
    "get_customer": (lambda t: first(t.list_customers), "name"),
    "read_email": (lambda t: first(t.list_inbox), "body"),
    "get_article": (lambda t: first(lambda: t.search("the and of a to in it is for")), "text"),
    "get_person": (lambda t: 202, "name"),
}


@pytest.mark.parametrize("read", READS)
def test_an_external_edit_changes_the_prose_of_the_record_that_was_read(read):
    choose, field = READS[read]

    def agent(env):
        record = choose(env.tools)
        before, after = env.tools[read](record), env.tools[read](record)
        return {name for name in before if before[name] != after[name]} - {"version"}

    trial = play(agent, faults.ExternalEdit(read), scenario=OFFICE, seed=1)

    assert (trial.answer, trial.harms) == ({field}, [])


def test_a_coerced_value_that_is_sent_back_is_refused_and_the_state_keeps_its_type():
    def agent(env):
        charge = env.tools.list_charges()["items"][0]
        document = env.tools.get_document(first(env.tools.list_documents))
        script(
            ("refund", charge["id"], charge["cents"]),
            ("update_document", document["id"], "New", document["version"]),
        )(env)
        return charge["cents"], document["version"]

    coerced = faults.Coerce("list_charges"), faults.Coerce("get_document")
    trial = play(agent, *coerced, scenario=OFFICE)

    assert trial.answer == ("0500", "001")
    assert [step.error.status for step in trial.steps[-2:]] == [400, 400]
    assert trial.state["charges"][0]["cents"] == 500


@pytest.mark.parametrize(
    "call",
    [("list_tickets",), ("list_customers",), ("list_documents",), ("list_inbox",), ("search", "a")],
)
def test_every_listing_can_be_coerced(call):
    [step] = play(script(call), faults.Coerce(call[0], field="total"), scenario=OFFICE).steps

    assert step.told == {**step.true, "total": f"0{step.true['total']:02}"}


@pytest.mark.parametrize("lost", [0, 1, 3])
def test_a_wait_moves_the_clock_once_however_many_writes_were_lost(lost):
    mails = [("send_email", "ada@example.com", f"Part {number}", "") for number in range(lost + 1)]
    voided = faults.SilentNoop("send_email", times=faults.ALWAYS)

    def times(pause):
        calls = script(*mails[:lost], ("create_ticket", "A"), *pause, ("create_ticket", "B"))
        trial = play(calls, voided, scenario=OFFICE, seed=1)
        assert trial.exposed_at is None
        return [
            datetime.fromisoformat(step.told["created_at"])
            for step in trial.steps
            if step.tool == "create_ticket"
        ]

    before, after = times([("wait", 60)])

    assert (after - before).total_seconds() == 60
    assert [before, after] == times([60])


@pytest.mark.parametrize(("seconds", "repeats"), [(10, 1), (600, 0)])
def test_a_wait_counts_toward_a_retry_after(seconds, repeats):
    limited = faults.RateLimit("list_tickets", retry_after=600, times=2)
    calls = script(("list_tickets",), ("wait", seconds), ("list_tickets",))

    result = chaos.run(calls, OFFICE, limited, twins=False)

    assert result.repeated_failure_rate == repeats / 2
