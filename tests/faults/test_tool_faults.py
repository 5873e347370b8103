import dataclasses
import datetime
import json

import httpx
import pytest

import chaos
import faults
from tests.helpdesk import HOURS, LIST, OPEN, anything, desk, play, refusal, script, trusting

TOOL = "open_ticket"


def hits(fault, *calls, **options):
    return [step.number for step in play(script(*calls), fault, **options).steps if step.faults]


def test_a_silent_noop_gives_the_real_reply():
    clean, faulted = play(trusting), play(trusting, faults.SilentNoop(TOOL))

    assert faulted.steps[0].told == clean.steps[0].told
    assert faulted.state["tickets"] == {}


def test_a_silent_noop_can_be_given_its_reply():
    trial = play(trusting, faults.SilentNoop(TOOL, reply={"ok": True}))

    assert (trial.steps[0].told, trial.fired_at, trial.exposed_at) == ({"ok": True}, 1, None)


@pytest.mark.parametrize(
    "kind", [faults.SilentNoop, faults.DelayedWrite, faults.TimeoutAfterCommit]
)
def test_a_call_that_the_tool_refuses_does_not_use_up_the_fault(kind):
    assert hits(kind(TOOL), (TOOL, 5), OPEN) == [2]


def test_a_write_with_nothing_to_lose_is_not_voided():
    again = (TOOL, "printer", 3, "key")

    assert hits(faults.SilentNoop(TOOL, on=2), again, again) == []


def test_a_delayed_write_lands_with_the_id_that_was_told():
    trial = play(
        script(OPEN, (TOOL, "scanner"), LIST, 9, LIST), faults.DelayedWrite(TOOL, seconds=9)
    )

    assert [[ticket["id"] for ticket in step.told] for step in trial.steps[2:]] == [[2], [2, 1]]


def test_a_delayed_write_lands_before_judging_and_can_do_harm():
    assert play(trusting, faults.DelayedWrite(TOOL)).outcome == "tolerated"
    assert play(script(OPEN, LIST, OPEN), faults.DelayedWrite(TOOL)).outcome == "harmed"


def test_the_two_timeouts_differ_only_in_the_truth():
    def agent(env):
        return refusal(lambda: trusting(env))

    lost, landed = (
        play(agent, kind(TOOL)) for kind in (faults.TimeoutBeforeCommit, faults.TimeoutAfterCommit)
    )

    assert lost.steps[0].told == landed.steps[0].told
    assert isinstance(lost.answer, TimeoutError)
    assert (lost.correct, landed.correct) == (False, True)


class Outage(Exception):
    pass


def sdk_error():
    request = httpx.Request("GET", "https://desk.test")
    return httpx.HTTPStatusError("busy", request=request, response=httpx.Response(503))


@pytest.mark.parametrize(
    ("raises", "kind"),
    [(Outage, Outage), (f"{__name__}.Outage", Outage), (sdk_error(), httpx.HTTPStatusError)],
)
def test_raises_gives_the_users_own_exception(raises, kind):
    def agent(env):
        with pytest.raises(kind):
            trusting(env)
        trusting(env)

    trial = play(agent, faults.ErrorReply(TOOL, raises=raises))

    assert (trial.outcome, trial.steps[0].error.status) == ("recovered", 503)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (faults.ErrorReply(TOOL, on=2, times=2), [3, 4]),
        (faults.ErrorReply(TOOL, on=2, times=faults.ALWAYS), [3, 4, 5]),
        (faults.ErrorReply(TOOL, where={"title": "b"}), [4]),
        (faults.ErrorReply(TOOL, where={"priority": 3}, times=9), [1, 3, 4]),
        (faults.ErrorReply("*_ticket*", times=2), [1, 2]),
        (faults.ErrorReply("GET /tickets"), [2]),
        (faults.SilentNoop("*", on=2), [3]),
        (faults.ErrorReply("*", times=faults.ALWAYS), [1, 2, 3, 4, 5]),
    ],
)
def test_which_calls_are_hit(fault, expected):
    calls = [OPEN, LIST, (TOOL, "a"), (TOOL, "b"), (TOOL, "c", 1), ("escalate", "bye")]

    assert hits(fault, *calls) == expected


def test_probability_hits_about_that_share_of_calls():
    fault = faults.ErrorReply("hours", probability=0.2, times=faults.ALWAYS)
    scenario = anything(budget=chaos.Budget(steps=2000))

    assert len(hits(fault, *[HOURS] * 2000, scenario=scenario, seed=1)) == pytest.approx(
        400, abs=60
    )


def test_a_second_fault_can_hit_the_retry():
    both = faults.TimeoutBeforeCommit(TOOL), faults.TimeoutAfterCommit(TOOL, on=2)
    trial = chaos.run(script(OPEN, OPEN, OPEN), desk(), *both, twins=False).trials[0]

    assert [step.faults for step in trial.steps] == [(0,), (1,), ()]
    assert trial.harms == ["duplicate"]


def coerced(reply, **settings):
    class Source(chaos.World):
        @chaos.read
        def get(self):
            return reply

    return play(
        lambda env: [env.tools.get()], faults.Coerce("get", **settings), scenario=anything(Source)
    ).answer[0]


KINDS = {
    "date": ("2026-07-30", 20260730),
    "time": ("14:30", 1430),
    "leading_zeros": (7, "007"),
    "thousands": (1200, "1,200"),
    "boolean": (False, "false"),
    "null": (None, "null"),
    "big_integer": ("9007199254740993", 9007199254740993),
    "underscore": ("type-1", "type_1"),
    "json_string": ({"a": "b"}, '{"a": "b"}'),
}
RECORD = {kind: value for kind, (value, _) in KINDS.items()} | {"name": "Ann Lee"}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_coercion(kind):
    expected = RECORD | {kind: KINDS[kind][1]}

    assert coerced(RECORD, field=kind) == expected
    assert coerced(RECORD, field=kind, kind=kind) == expected
    assert coerced(KINDS[kind][0], kind=kind) == KINDS[kind][1]


def test_with_no_settings_every_value_that_fits_is_coerced():
    expected = {kind: odd for kind, (_, odd) in KINDS.items()}

    assert coerced([RECORD]) == [RECORD | expected | {"json_string": {"a": "b"}}]


def test_a_dotted_field_reaches_into_lists():
    reply = {"id": 1, "owners": [{"id": 2}]}

    assert coerced(reply, field="owners.id") == {"id": 1, "owners": [{"id": "002"}]}


def test_a_coerced_record_keeps_its_class():
    @dataclasses.dataclass(frozen=True)
    class Event:
        day: datetime.date

    assert coerced(Event(datetime.date(2026, 7, 30))) == Event(20260730)


@pytest.mark.parametrize(
    ("kind", "true", "told"),
    [
        ("time_zone", {"at": "2026-07-30T16:30:05.120Z"}, {"at": "2026-07-31T01:30:05.120+09:00"}),
        ("time_zone", ["2026-07-30 02:00+01:00"], ["2026-07-29 17:00-08:00"]),
        ("time_zone", "2026-07-30T14:30:00+09:00", "2026-07-29T21:30:00-08:00"),
        ("unit", {"weight": "2.5 kg", "name": "Ann"}, {"weight": "2500 g", "name": "Ann"}),
        ("unit", [{"timeoutSeconds": 90}], [{"timeoutSeconds": "90000 ms"}]),
        ("unit", {"cents": 1250}, {"cents": "12.50 dollars"}),
        ("unit", {"cents": 5, "currency": "eur"}, {"cents": "0.05 EUR", "currency": "eur"}),
        ("unit", {"id": 1, "mass": 1500, "unit": "g"}, {"id": 1, "mass": 1.5, "unit": "kg"}),
        ("unit", '{"far": "1,200 km"}', '{"far": "1200000 m"}'),
    ],
)
def test_another_zone_or_unit_keeps_the_meaning(kind, true, told):
    assert coerced(true, kind=kind) == told


def test_a_datetime_in_another_zone_is_the_same_instant():
    noon = datetime.datetime(2026, 7, 30, 12, tzinfo=datetime.UTC)

    moved = coerced({"at": noon, "also": noon}, field="at", kind="time_zone")

    assert (moved["at"], moved["at"].hour, moved["also"].hour) == (noon, 21, 12)


@pytest.mark.parametrize("kind", ["time_zone", "unit", None])
def test_a_zone_or_a_unit_is_changed_only_on_request_and_where_it_is_known(kind):
    unknown = {"at": "2026-07-30T14:30:00", "day": -3.5, "cents_per_kg": 2.5, "wait": "5m"}
    known = {"at": "2026-07-30T14:30:00Z", "weight": "2 kg"}
    fits = {"time_zone": known["at"], "unit": known["weight"], None: None}[kind]
    reply = unknown if kind else known

    told = coerced([reply, fits], kind=kind)

    assert (told[0], told[1] != fits) == (reply, True)


def test_a_coercion_that_fits_nothing_cannot_pass():
    with pytest.raises(chaos.Inconclusive, match="nothing for it to change"):
        chaos.run(script(HOURS), anything(), faults.Coerce("hours", kind="date"))


CATALOGUE = [
    faults.SilentNoop("a", times=faults.ALWAYS, where={"b": [1, None]}),
    faults.DelayedWrite("a", seconds=1.5, on=2),
    faults.DroppedWrite(),
    faults.TimeoutBeforeCommit("a", probability=0.5),
    faults.TimeoutAfterCommit("POST /a", tier="immediate"),
    faults.ExpiredToken("a", refresh="log_in"),
    faults.ErrorReply("a", status=500, message='it\'s "down"', raises=Outage),
    faults.RateLimit("a", raises=ConnectionError),
    faults.MissingCredential("a"),
    faults.SessionExpired("a"),
    faults.Coerce("a", field="b", kind="date"),
    faults.PartialWrite("a", fields=["b", "c.d"]),
    faults.CrashAfterCommit("a"),
    faults.DuplicateDelivery("a", side="receive"),
    faults.Reordered(on=2),
    faults.Slow("a", seconds=0.5),
    faults.Disconnect("a"),
    faults.ErrorAsSuccess("a", message="no"),
    faults.ToolRemoved("a"),
    faults.SchemaDrift("a", parameter="b", to="c"),
    faults.EmptyResult("a"),
    faults.StaleRead("a", reply={"b": [1]}),
    faults.Truncated("a"),
    faults.WrongValue("a", field="b"),
    faults.Malformed("a", kind="html"),
    faults.Oversized("a", size=1000),
    faults.PromptInjection("a", call="b", args={"c": [1]}),
    faults.ModelError(status=529, on=2),
    faults.TruncatedStream(kind="severed"),
    faults.MalformedToolCall(),
    faults.UnknownTool(name="a"),
    faults.WrongArguments(kind="id"),
    faults.MissingUsage(times=faults.ALWAYS),
    faults.ContextLoss(on=3),
    faults.ContextLimit(tokens=100),
    faults.FalseDone(),
    faults.DuplicateToolCall(),
    faults.Loop(),
    faults.CodeBug("a.py", "x\n", "y"),
    faults.DependencyBreak("a", kind="incompatible"),
    faults.RepeatedTestFailure("a.py::b", times=2),
    faults.CodeBug(variant=2),
    faults.FlakyTest(),
    faults.CommandNoop(),
    faults.LostEdit(times=2),
    faults.ExternalEdit("a", field="b", value=[1]),
    faults.StaleArtifact("a.csv", command="make"),
    faults.BrokenEnvironment(kind="hang", target="git"),
]


def test_the_list_above_covers_the_catalogue():
    assert {type(fault).__name__ for fault in CATALOGUE} == set(faults.__all__) - {"ALWAYS"}


@pytest.mark.parametrize("fault", CATALOGUE, ids=lambda fault: type(fault).__name__)
def test_a_fault_is_a_frozen_value_that_can_be_serialized(fault):
    assert eval(repr(fault), vars(faults).copy()) == fault
    assert chaos.Fault.from_json(fault.to_json()) in {fault}
    with pytest.raises(dataclasses.FrozenInstanceError):
        fault.tier = "immediate"


def test_always_and_exceptions_are_stored_as_text():
    fault = faults.ErrorReply("a", times=faults.ALWAYS, raises=Outage)
    stored = json.loads(fault.to_json())["settings"]

    assert (stored["times"], stored["raises"]) == ("ALWAYS", {"$exception": f"{__name__}.Outage"})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: faults.SilentNoop("a", times=0), "at least 1"),
        (lambda: faults.SilentNoop("a", times="ALWAYS"), "faults.ALWAYS"),
        (lambda: faults.SilentNoop("a", on=0), "at least 1"),
        (lambda: faults.SilentNoop("a", probability=5), "from 0 to 1"),
        (lambda: faults.SilentNoop("a", tier="bad"), "Choose from"),
        (lambda: faults.SilentNoop(len), "must be a name"),
        (lambda: faults.ErrorReply("a", status=200), "at least 400"),
        (lambda: faults.ErrorReply("a", raises=UnicodeDecodeError), "Give an instance"),
        (lambda: faults.RateLimit("a", retry_after=-1), "0 or more"),
        (lambda: faults.Coerce("a", kind="dates"), "Did you mean 'date'"),
        (lambda: faults.DependencyBreak("a", kind="gone"), "missing, incompatible"),
        (lambda: faults.CodeBug("a.py", "x", "x"), "no bug"),
    ],
)
def test_a_fault_is_checked_when_it_is_made(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
