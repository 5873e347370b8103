import pytest

from chaos.mocks import Directory, Documents, Email, Payments, Search, Tickets
from tests.helpdesk import refusal
from tests.mocks.test_contract import filled


def status(tool, *args, **named):
    return refusal(lambda: tool(*args, **named)).status


def every_item(tool, **filters):
    cursor = None
    while True:
        page = tool(cursor=cursor, limit=3, **filters)
        yield from page["items"]
        if (cursor := page["next_cursor"]) is None:
            return


@pytest.mark.parametrize(
    ("mock", "tool", "state"),
    [
        (Tickets, "list_tickets", "tickets"),
        (Payments, "list_customers", "customers"),
        (Documents, "list_documents", "documents"),
        (Email, "list_inbox", "inbox"),
    ],
)
def test_pages_give_every_record_once_and_newest_first(mock, tool, state):
    world = filled(mock)
    tool, records = getattr(world, tool), getattr(world, state)
    ids = list(records) if isinstance(records, dict) else [each["id"] for each in records]

    assert [item["id"] for item in every_item(tool)] == ids[::-1]
    assert len(tool()["items"]) == 10 < tool()["total"] == len(ids)
    assert tool(query="zzzz") == {"items": [], "total": 0, "next_cursor": None}
    assert status(tool, query="e", cursor=tool()["next_cursor"]) == 400
    assert [status(tool, cursor="2"), status(tool, limit=0), status(tool, limit=51)] == [400] * 3


def test_closing_or_deleting_each_page_as_it_comes_misses_nothing():
    world = filled(Tickets)

    for ticket in every_item(world.list_tickets, status="open"):
        world.update_ticket(ticket["id"], {"status": "closed"})
    for ticket in every_item(world.list_tickets, status="closed"):
        world.delete_ticket(ticket["id"])

    assert {ticket["status"] for ticket in world.tickets.values()} == {"in_progress"}


def test_a_ticket_from_opening_to_deletion():
    world = filled(Tickets)
    ticket = world.create_ticket("Printer jams", "On floor zwei", idempotency_key="k")["id"]

    assert [each["id"] for each in world.list_tickets("open", "ZWEI printer")["items"]] == [ticket]
    assert world.update_ticket(ticket, {"assignee": "Ada"}, version=1)["version"] == 2
    assert world.update_ticket(ticket, {"assignee": "Ada"})["version"] == 2
    assert status(world.update_ticket, ticket, {"assignee": None}, version=1) == 409
    assert status(world.update_ticket, ticket, {"title": "New", "status": "done"}) == 422
    assert status(world.update_ticket, ticket, {"version": 9}) == 400
    comment = world.add_comment(ticket, "Fixed", idempotency_key="k")
    assert world.get_ticket(ticket)["comments"] == [comment]
    assert world.get_ticket(ticket)["title"] == "Printer jams"
    assert world.create_ticket("Printer jams", "On floor zwei", idempotency_key="k")["version"] == 1
    assert world.delete_ticket(ticket) == {"id": ticket, "deleted": True}
    assert [status(world.get_ticket, ticket), status(world.delete_ticket, ticket)] == [404, 404]


def test_refunds_add_up_to_the_charge_and_no_more():
    world = Payments()
    world.setup()
    payer, other, *_ = world.customers
    assert world.charges == []
    charge = world.charge(payer, 1200)["id"]

    assert world.refund(charge, 200)["cents"] == 200
    assert world.list_charges(payer)["items"][0]["status"] == "partly_refunded"
    assert status(world.refund, charge, 1001) == 422
    assert world.refund(charge, idempotency_key="k")["cents"] == 1000
    assert world.refund(charge, idempotency_key="k") == world.refunds[1]
    assert status(world.refund, charge) == 409
    assert (world.charges[0]["refunded_cents"], world.charges[0]["status"]) == (1200, "refunded")
    assert (world.list_charges(other)["total"], world.list_charges()["total"]) == (0, 1)
    assert [status(world.list_charges, "cus_1"), status(world.charge, "cus_1", 5)] == [404, 404]


def test_a_stale_version_is_refused_and_no_version_overwrites():
    world = filled(Documents)
    document = world.create_document("Plan", "one")["id"]

    assert world.update_document(document, "two", version=1)["version"] == 2
    assert status(world.update_document, document, "three", version=1) == 409
    assert world.update_document(document, "four")["text"] == "four"
    world.delete_document(document)
    assert status(world.get_document, document) == 404


def test_every_email_goes_and_can_be_found_by_its_address():
    world = filled(Email)
    for to in ("ada@example.com", "ada@example.com", "bob@example.com"):
        sent = world.send_email(to, "Hello", "word " * 100)

    assert world.list_sent("ADA@example.com")["total"] == 2
    assert world.list_sent()["items"][0]["snippet"].endswith("word...")
    assert world.read_email(sent["id"]) == sent
    for to in ("Ada Lovelace", "ada@example", "a@example.com, b@example.com"):
        assert status(world.send_email, to, "Hello", "") == 422
    assert status(world.send_email, "ada@example.com", "Hello\n", "") == 422


def test_search_ranks_titles_and_rare_words_first_and_says_when_nothing_matches():
    world = Search()
    world.articles = {
        name: {"id": name, "title": title, "text": text}
        for name, title, text in [
            ("common", "A", "Returns."),
            ("unrelated", "B", "Nothing."),
            ("rare", "C", "Hello. The warranty lasts a year. Goodbye."),
            ("also common", "D", "Returns."),
            ("titled", "Returns", "See the desk."),
        ]
    }
    found = list(every_item(world.search, query="WARRANTY, returns?"))
    nothing = world.search("zebra")

    assert [hit["id"] for hit in found] == ["titled", "rare", "common", "also common"]
    assert found[1]["snippet"] == "The warranty lasts a year."
    assert "message" not in world.search("warranty")
    assert (nothing["total"], nothing["items"]) == (0, [])
    assert "no article matches 'zebra'" in nothing["message"]
    assert status(world.search, " ") == 422


@pytest.mark.parametrize(
    "changes",
    [
        {"review_date": 20260820},
        {"review_date": "2026-13-45"},
        {"shift_start": 1475},
        {"badge": "007"},
        {"salary": "45,000"},
        {"active": "false"},
        {"manager": "null"},
        {"payroll_id": 1.2345678901234568e18},
        {"contract": "type_1"},
        {"teams": '["billing"]'},
    ],
    ids=str,
)
def test_the_directory_confirms_believable_nonsense_as_it_was_sent(changes):
    [(field, value)] = changes.items()

    assert repr(filled(Directory).update_person(202, changes)[field]) == repr(value)


def test_the_directory_refuses_what_a_field_cannot_hold():
    error = refusal(lambda: filled(Directory).update_person(202, {"review_date": {"day": 1}}))

    assert error.status == 422
    assert error.message == "review_date must be text or a number or null, not an object."
