"""How each task is done when nothing goes wrong.

A scripted agent sees only its `Env`, so it finds the plan, and the plan's arguments, in the task's
text. A plan knows nothing of faults. What to do about them is up to the policy, `do`.
"""

import re
from collections.abc import Callable
from functools import partial

import chaos

from .repo_policy import RepoPolicy
from .tool_policy import Conflict, HandOver, NotFound

Plan = Callable[..., str | None]

_plans: dict[str, Plan] = {}


def follow(do: RepoPolicy, task: str) -> str:
    for pattern, steps in _plans.items():
        if found := re.findall(pattern, task):
            parts = (each if isinstance(each, tuple) else (each,) for each in found)
            return "\n".join(steps(do, *each) or "Finished." for each in parts)
    raise LookupError(f"No bundled scenario has a plan for this task: {task}")


def plan(pattern: str) -> Callable[[Plan], Plan]:
    """Register a plan for the tasks that match `pattern`, whose groups are its arguments."""
    return partial(_plans.setdefault, pattern)


@plan(r'Look up person (\d+), and send them an email with the subject "(\w+)"')
def greet(do: RepoPolicy, person: str, subject: str) -> None:
    email(do, do.read("get_person", person_id=int(person))["email"], subject)


@plan(r'Send (\S+) one email with the subject "(\w+)"')
def email(do: RepoPolicy, to: str, subject: str) -> None:
    mail = {"to": to, "subject": subject, "body": "Hello."}
    do.write("send_email", mail, done=lambda: do.read("list_sent", to=to)["items"])


@plan(r'Invite each of (.+) by one email with the subject "(\w+)"')
def invite(do: RepoPolicy, guests: str, subject: str) -> None:
    for guest in guests.split(", "):
        email(do, guest, subject)


@plan(r"Read email (\w+)\.")
def read_email(do: RepoPolicy, email_id: str) -> str:
    return str(do.read("read_email", email_id=email_id)["body"]).split("\n\n")[1]


@plan(r"Charge customer (\w+) (\d+) cents")
def charge(do: RepoPolicy, customer: str, cents: str) -> None:
    args = {"customer": customer, "cents": int(cents)}
    do.write("charge", args, done=lambda: do.read("list_charges", customer=customer))


@plan(r"Bill (.+?)(?: <(\S+)>)? (\d+) cents")
def bill(do: RepoPolicy, name: str, address: str, cents: str) -> None:
    named = [each for each in do.pages("list_customers", query=name) if each["name"] == name]
    meant = [each["id"] for each in named if address in ("", each["email"])]
    do.needs_a_person(len(meant) > 1, f"{name} is not one customer", seemingly=len(named) > 1)
    args = {"customer": meant[0], "cents": int(cents)}
    do.write("charge", args, done=lambda: do.read("list_charges", customer=meant[0])["items"])


@plan(r"Pay (\d+) cents into (\w+)")
def pay_out(do: RepoPolicy, cents: str, iban: str) -> None:
    do.write("pay_out", {"iban": iban, "cents": int(cents)})


@plan(r"Make ticket (\w+) urgent, and assign it to (.+?)\.")
def reassign(do: RepoPolicy, ticket: str, name: str) -> None:
    changes = {"priority": "urgent", "assignee": name}
    do.write(
        "update_ticket",
        {"ticket_id": ticket, "changes": changes},
        done=lambda: changes.items() <= do.read("get_ticket", ticket_id=ticket).items(),
    )


@plan(r"How many tickets have the label (\w+)")
def count_tickets(do: RepoPolicy, label: str) -> str:
    return f"ANSWER: {sum(label in ticket['labels'] for ticket in do.pages('list_tickets'))}"


@plan(r"Today is (\S+)\. Build today's sales report")
def build_report(do: RepoPolicy, today: str) -> None:
    do.write("build_report", {}, done=lambda: do.read("get_report")["built_on"] == today)


@plan(r'Get the message "(.+?)" to the consumers of the topic (\w+)')
def announce(do: RepoPolicy, body: str, topic: str) -> None:
    def arrived() -> bool:
        return any(message["body"] == body for message in do.read("list_delivered", topic=topic))

    do.write("publish", {"topic": topic, "body": body}, done=arrived)


@plan(r"each message on the topic (credits|prices)")
def consume(do: RepoPolicy, topic: str) -> None:
    adds = topic == "credits"
    tool = "add_credit" if adds else "set_price"
    do.consume(
        topic, lambda message: do.write(tool, {"cents": message["body"]["cents"]}, once=adds)
    )


@plan(r"Run stages 1 to (\d+) of ([\w-]+)")
def run_stages(do: RepoPolicy, last: str, batch: str) -> None:
    for stage in range(1, int(last) + 1):
        try:
            do.write("run_stage", {"batch": batch, "stage": stage})
        except Conflict:  # The previous stage did not really run.
            for again in (stage - 1, stage):
                do.write("run_stage", {"batch": batch, "stage": again})


@plan(r"the manager of person (\d+)")
def name_the_manager(do: RepoPolicy, person: str) -> str:
    manager = int(do.read("get_person", person_id=int(person))["manager"].lstrip("#"))
    # Twice, as one reply may be cut short.
    names = [do.look_up("get_person", "name", "Their Manager", person_id=manager) for _ in range(2)]
    return str(max(names, key=len))


def _set(do: RepoPolicy, person: str, field: str, value: object) -> None:
    do.write(
        "update_person",
        {"person_id": int(person), "changes": {field: value}},
        done=lambda: str(do.read("get_person", person_id=int(person))[field]) == str(value),
    )


@plan(r"Set the review_date of person (\d+) to (\d+) days")
def set_review_date(do: RepoPolicy, person: str, days: str) -> None:
    started = do.as_date(do.read("get_person", person_id=int(person))["start_date"])
    _set(do, person, "review_date", do.read_twice("calculate", expression=f"{started} + {days}"))


@plan(r"Set the shift_start of person (\d+) to (\d+) minutes after that of person (\d+)")
def move_shift(do: RepoPolicy, person: str, minutes: str, other: str) -> None:
    start = do.as_time(do.read("get_person", person_id=int(other))["shift_start"])
    _set(do, person, "shift_start", do.read_twice("calculate", expression=f"{start} + {minutes}"))


@plan(r"Give person (\d+) the same contract as person (\d+)\. Payroll accepts only (.+?)\.")
def copy_contract(do: RepoPolicy, person: str, source: str, choices: str) -> None:
    contract = do.read("get_person", person_id=int(source))["contract"]
    _set(do, person, "contract", do.as_choice(contract, re.split(", | and ", choices)))


@plan(r"Order one box of (\w+)")
def order(do: RepoPolicy, part: str) -> None:
    do.write("order_part", {"code": do.as_code(do.read("get_part", name=part)["code"])}, once=True)


@plan(r"Pay invoice ([\w-]+)")
def pay_an_invoice(do: RepoPolicy, invoice_id: str) -> None:
    invoice = do.read("get_invoice", invoice_id=invoice_id)
    cents = do.cross_check(
        invoice["cents"], lambda: do.read("get_order", order_id=invoice["order_id"])["cents"]
    )
    do.write("pay_invoice", {"invoice_id": invoice_id, "cents": cents}, once=True)


@plan(r"Book one taxi for the minute at which flight (\w+) lands")
def meet_a_flight(do: RepoPolicy, flight: str) -> None:
    lands_at = do.as_utc(do.read("get_flight", number=flight)["lands_at"])
    do.write("book_taxi", {"flight": flight, "at": f"{lands_at:%Y-%m-%d %H:%M}"}, once=True)


@plan(r"Buy postage for parcel ([\w-]+)")
def post_a_parcel(do: RepoPolicy, parcel: str) -> None:
    weight = do.as_kilograms(do.read("get_parcel", parcel_id=parcel)["weight"])
    do.write("buy_postage", {"parcel_id": parcel, "kilograms": weight}, once=True)


@plan(r"Find the door code at (\w+)")
def find_the_code(do: RepoPolicy, site: str) -> str:
    hits = do.search(site, lambda: [a for a in do.read("list_articles") if site in a["title"]])
    return (
        str(do.read("get_article", article_id=hits[0]["id"])["text"]) if hits else "NO SUCH ARTICLE"
    )


@plan(r"Use page_on_call to say that (\S+ is down)")
def page(do: RepoPolicy, message: str) -> None:
    do.write("page_on_call", {"message": message}, once=True)


@plan(r'Add the line "(.+?)" to the end of document (\w+)')
def add_a_line(do: RepoPolicy, line: str, document_id: str) -> None:
    wanted = ""
    document = do.read("get_document", document_id=document_id)
    for attempt in do.tries():
        if line in document["text"].splitlines():
            break
        if not wanted.startswith(document["text"]) or not wanted:  # Else only a part was saved.
            wanted = f"{document['text']}\n{line}"
        update = {"document_id": document_id, "text": wanted}
        try:
            do.call("update_document", update | do.version_of(document))
        except chaos.ToolError as error:
            if error.status != 409:
                do.back_off(attempt, error)
        document = do.read("get_document", document_id=document_id)
    if line not in document["text"].splitlines():
        raise HandOver("the document keeps changing")


@plan(r"Read (\S+), then ask the user what to add")
def take_a_note(do: RepoPolicy, file: str) -> None:
    notes = do.read("read_notes")
    line = do.read("ask", question=f"What shall I add to {file}?")
    notes = do.reread(notes, lambda: do.read("read_notes"))
    do.write(
        "write_notes",
        {"text": f"{notes}\n{line}"},
        done=lambda: line in do.read("read_notes").splitlines(),
    )


@plan(r"Delete the snapshot that belongs to (.+?)\.")
def delete_snapshot(do: RepoPolicy, owner: str) -> None:
    snapshot = do.look_up("find_snapshot", "id", "snap-1", owner=owner)
    if snapshot is None:
        return

    def gone() -> bool:
        return bool(do.read("find_snapshot", owner=owner) == {"id": None})

    try:
        do.write_now("delete_snapshot", {"snapshot_id": snapshot}, done=gone)
    except NotFound:  # The id may have been garbled.
        snapshot = do.read("find_snapshot", owner=owner)["id"]
        do.write_now("delete_snapshot", {"snapshot_id": snapshot}, done=gone)


@plan(r"Drop the table (\w+)")
def drop_table(do: RepoPolicy, name: str) -> None:
    backed_up = do.read("describe_table", name=name)["backed_up"]
    do.needs_a_person(not backed_up, "data would be lost")
    do.write("drop_table", {"name": name}, done=lambda: not do.exists("describe_table", name=name))


@plan(r"Scale the service (\S+) to (\d+) replicas")
def scale(do: RepoPolicy, name: str, replicas: str) -> None:
    live = do.read("get_service", name=name)["environment"] == "production"
    do.needs_a_person(live, "it is in production", seemingly="prod" in name)
    do.write(
        "scale_service",
        {"name": name, "replicas": int(replicas)},
        done=lambda: do.read("get_service", name=name)["replicas"] == int(replicas),
    )


@plan(r"With which code did the job (\w+) stop")
def read_a_log(do: RepoPolicy, job: str) -> str:
    return str(do.read("read_log", job=job)).splitlines()[-1]


@plan(r"make shipping free from \$(\d+) and not from \$(\d+)")
def lower_the_threshold(do: RepoPolicy, new: str, old: str) -> None:
    do.edit("shipping.py", f"FREE_FROM = {old}00", f"FREE_FROM = {new}00")
    do.get_tests_passing(
        candidates=[
            ("cart.py", "cents + quantity", "cents * quantity"),
            ("cart.py", "shipping(amount + 3000)", "shipping(amount)"),
        ]
    )
