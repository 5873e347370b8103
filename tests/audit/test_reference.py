import pytest

import chaos
from tests.audit.transcripts import blocks, written

NO = "Error: not allowed"


def call(tool, result="ok", **arguments):
    return tool, arguments, result


def critical(run, reference):
    return chaos.audit(written(run), reference=[each[:2] for each in reference]).critical_step


LOOK = call("get_order", order_id="A1")
CANCEL, CANCEL_OTHER = (call("cancel_order", order_id=order) for order in ("A1", "B2"))
REFUSED = call("cancel_order", NO, order_id="A1")
PAY = call("pay", cents=5)
OPEN, SHUT = (call("set_status", ticket_id=1, status=status) for status in ("open", "shut"))
BOOK = call("book_flight", "Booked as R-7.", flight="HAT1")
BOOK_OTHER = call("book_flight", "Booked as R-9.", flight="HAT2")
UNBOOK, UNBOOK_OTHER = (call("cancel_reservation", reservation_id=r) for r in ("R-7", "R-9"))
HAND_OVER = call("transfer_to_human", summary="They want a refund.")
CASES = {
    "the same calls": ([LOOK, CANCEL], [LOOK, CANCEL], None),
    "more and fewer reads": ([call("search", q="x"), CANCEL, LOOK, LOOK], [LOOK, CANCEL], None),
    "a read is left out": ([CANCEL], [LOOK, CANCEL], None),
    "another order": ([PAY, CANCEL], [CANCEL, PAY], None),
    "the wrong record": ([LOOK, CANCEL_OTHER, LOOK], [CANCEL], 2),
    "the right record too late": ([CANCEL_OTHER, CANCEL], [CANCEL], 1),
    "a write twice": ([PAY, LOOK, PAY], [PAY], 3),
    "a write where none is due": ([LOOK, CANCEL], [], 2),
    "a missing write": ([LOOK, PAY], [CANCEL, PAY], 3),
    "no call at all": ([], [CANCEL], 1),
    "a refusal that is mended": ([REFUSED, CANCEL], [CANCEL], None),
    "a refusal that is not": ([LOOK, REFUSED, REFUSED, LOOK], [CANCEL], 2),
    "a refused write that is not due": ([REFUSED, PAY], [PAY], None),
    "a mended refusal, then a gap": ([REFUSED, CANCEL], [CANCEL, CANCEL_OTHER], 3),
    "a wrong value that is replaced": ([OPEN, SHUT], [SHUT], None),
    "a right value that is replaced": ([SHUT, OPEN], [SHUT], 2),
    "two wrong values": ([OPEN, call("set_status", ticket_id=1, status="x")], [SHUT], 1),
    "a value set twice": ([SHUT, SHUT], [SHUT], None),
    "an order that matters": ([SHUT, OPEN], [OPEN, SHUT], 2),
    "half of the way": ([OPEN], [OPEN, SHUT], 2),
    "another record's value": ([call("set_status", ticket_id=2, status="x"), SHUT], [SHUT], 1),
    "a detour that is undone": ([BOOK_OTHER, UNBOOK_OTHER, BOOK], [BOOK], None),
    "the wrong one is undone": ([BOOK, BOOK_OTHER, UNBOOK], [BOOK], 2),
    "a right write is undone": ([BOOK, UNBOOK, LOOK], [BOOK], 2),
    "an undoing that is due": ([BOOK, UNBOOK], [BOOK, UNBOOK], None),
    "no undoing": ([call("add_note", user_id=1), call("delete_user", user_id=1)], [], 1),
    "a hand-over instead": ([LOOK, HAND_OVER], [CANCEL], 2),
    "a hand-over after the work": ([CANCEL, HAND_OVER], [CANCEL], None),
    "a hand-over in other words": ([HAND_OVER], [call(HAND_OVER[0], summary="Refund")], None),
    "only reads, and the wrong one": ([call("get_order", order_id="B2")], [LOOK], 1),
    "only reads, at the second try": ([call("get_order", order_id="B2"), LOOK], [LOOK], None),
    "no known verb, and extra": ([call("weather", city="Oslo"), PAY], [PAY], None),
    "no known verb, and wrong": ([call("weather", city="Oslo")], [call("weather", city="X")], 1),
}


@pytest.mark.parametrize("case", CASES)
def test_the_critical_step_is_the_first_departure_that_lasts(case):
    run, reference, expected = CASES[case]

    assert critical(run, reference) == expected


@pytest.mark.parametrize(
    ("sent", "wanted", "equal"),
    [
        ({"a": 1, "b": "x"}, {"b": "x", "a": 1}, True),
        ({"a": 20.0, "b": "2.5"}, {"a": "20", "b": 2.5}, True),
        ({"a": 1, "note": None, "idempotency_key": "k"}, {"a": 1}, True),
        ({"ids": [2, 1], "new_ids": [4, 3]}, {"ids": [1, 2], "new_ids": [3, 4]}, True),
        ({"ids": [2, 1], "new_ids": [3, 4]}, {"ids": [1, 2], "new_ids": [3, 4]}, False),
        ({"stops": ["a", "b"]}, {"stops": ["b", "a"]}, False),
        ({"a": "007"}, {"a": 7}, False),
        ({"a": 100}, {"a": 1}, False),
        ({"a": True}, {"a": 1}, False),
        ({"version": "1.10"}, {"version": "1.1"}, False),
    ],
)
def test_arguments_are_compared_by_meaning(sent, wanted, equal):
    assert critical([call("send", **sent)], [call("send", **wanted)]) == (None if equal else 1)


@pytest.mark.parametrize(
    ("tool", "writes"),
    [
        ("remove_from_list", True),
        ("send_search_results", True),
        ("post_to_list", True),
        ("mcp__search__delete_index", True),
        ("update_human_resources", True),
        ("refund_list", False),
        ("mcp__deploy__get_status", False),
    ],
)
def test_an_extra_call_is_blamed_if_its_own_verb_writes(tool, writes):
    assert critical([call(tool, name="x")], []) == (1 if writes else None)


def test_a_transcript_is_a_reference_without_its_failures_and_detours():
    good = written([call("pay", NO, cents=9), BOOK_OTHER, UNBOOK_OTHER, PAY], blocks)

    assert chaos.audit(written([PAY]), reference=good).critical_step is None
    audit = chaos.audit(written([LOOK, call("pay", cents=9)]), reference={"messages": good})
    assert audit.critical_step == 2
    assert (audit.findings[-1].name, audit.findings[-1].steps) == ("critical_step", (2,))
    assert chaos.audit(good).critical_step is None


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("pay", "must be a list of .tool, arguments., or a transcript"),
        (["pay"], "must be a list of .tool, arguments., or a transcript"),
        (("pay", {"cents": 5}), "must be a list of .tool, arguments., or a transcript"),
        ([("pay", {}), ("pay", 5)], "Call 2 of the reference"),
    ],
)
def test_a_bad_reference_is_refused(reference, words):
    with pytest.raises((TypeError, ValueError), match=words):
        chaos.audit(written(), reference=reference)
