"""An issue tracker."""

from typing import Any, Literal, get_args

from typing_extensions import TypedDict

from chaos.core.errors import ToolError
from chaos.core.tool import read, write
from chaos.mocks._fake_data import Deleted, history, new_id, people, prose, timestamp, titles
from chaos.mocks._idempotency import Idempotent
from chaos.mocks._inputs import (
    TEXT,
    check_choice,
    check_fields,
    check_text,
    check_texts,
    check_version,
    find,
)
from chaos.mocks._paging import LIMIT, Page, mentions, page

Status = Literal["open", "in_progress", "closed"]
Priority = Literal["low", "normal", "high", "urgent"]

_TICKETS = 14
_LABELS = ("billing", "bug", "docs", "feature", "security")
_EDITABLE = ("title", "description", "status", "priority", "assignee", "labels")
_MOST_COMMENTS = 25
_LONGEST_COMMENT = 2000


class Comment(TypedDict):
    id: str
    text: str
    created_at: str


class TicketSummary(TypedDict):
    id: str
    title: str
    status: Status
    priority: Priority
    assignee: str | None
    labels: list[str]
    version: int


class Ticket(TicketSummary):
    description: str
    comments: list[Comment]
    created_at: str


class Tickets(Idempotent):
    """Tickets with versions and comments. Nothing stops two from having the same title.

    Attributes:
        tickets: Each ticket, by id, oldest first.
    """

    def setup(self) -> None:
        self.tickets: dict[str, Ticket] = {}
        draw = self.fake.random
        staff = [None, *(name for name, _ in people(self, 3))]
        statuses = ("open", *get_args(Status))
        for place, (title, at) in enumerate(
            zip(titles(self, _TICKETS), history(self, _TICKETS), strict=True)
        ):
            fields = {
                "title": title,
                "description": prose(self, 3),
                "status": statuses[place % len(statuses)],
                "priority": draw.choice(get_args(Priority)),
                "assignee": draw.choice(staff),
                "labels": draw.sample(_LABELS, draw.randint(0, 2)),
            }
            self._add_ticket(fields, at)

    def _add_ticket(self, fields: dict[str, Any], at: str) -> Ticket:
        ticket_id = new_id(self, "tkt")
        ticket: Any = {"id": ticket_id, **fields, "comments": [], "version": 1, "created_at": at}
        self.tickets[ticket_id] = ticket
        return self.tickets[ticket_id]

    @write(http="POST /tickets")
    def create_ticket(
        self,
        title: str,
        description: str = "",
        priority: Priority = "normal",
        assignee: str | None = None,
        labels: list[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Ticket:
        """Open a new ticket, and get it with its id.

        Args:
            title: At most 200 characters.
            description: The details.
            priority: low, normal, high or urgent.
            assignee: The name of the person who is to work on it.
            labels: At most 10, such as ["billing", "bug"].
            idempotency_key: A request that is sent again with the same key opens only one ticket.
        """
        fields = _checked(
            {
                "title": title,
                "description": description,
                "status": "open",
                "priority": priority,
                "assignee": assignee,
                "labels": labels or [],
            }
        )
        return self._once_for_key(
            "create_ticket",
            idempotency_key,
            fields,
            lambda: self._add_ticket(fields, timestamp(self)),
        )

    @read(key="ticket_id", http="GET /tickets/{ticket_id}")
    def get_ticket(self, ticket_id: str) -> Ticket:
        """Get a whole ticket, with its description, comments and version.

        Args:
            ticket_id: An id from list_tickets or create_ticket.
        """
        return find("ticket", ticket_id, self.tickets)

    @read(http="GET /tickets")
    def list_tickets(
        self,
        status: Status | None = None,
        query: str = "",
        cursor: str | None = None,
        limit: int = LIMIT,
    ) -> Page[TicketSummary]:
        """List tickets, newest first, without descriptions or comments. total counts all pages.

        Args:
            status: Only tickets that are open, in_progress or closed.
            query: Words that must all be in the title or description. Case does not matter.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Tickets on a page, from 1 to 50.
        """
        check_text("query", query, blank=True)
        return page(
            reversed(self.tickets.values()),
            _summary,
            cursor,
            limit,
            where=lambda each: (
                status in (None, each["status"])
                and mentions(query, each["title"], each["description"])
            ),
            filters=(status, query),
        )

    @write(key="ticket_id", http="PATCH /tickets/{ticket_id}")
    def update_ticket(
        self, ticket_id: str, changes: dict[str, Any], version: int | None = None
    ) -> Ticket:
        """Replace some fields of a ticket, and get the ticket.

        Args:
            ticket_id: The ticket's id.
            changes: New values by field, such as {"status": "closed"}. The fields are title,
                description, status (open, in_progress or closed), priority (low, normal, high or
                urgent), assignee and labels.
            version: The version that you read. If the ticket has changed since, this fails with
                409. Without it, whatever is there is overwritten.
        """
        ticket: Any = find("ticket", ticket_id, self.tickets)
        if not changes:
            raise ToolError(f"changes is empty. Give some of: {', '.join(_EDITABLE)}.")
        check_fields(changes, _EDITABLE)
        _checked(changes)
        check_version(version, ticket["version"])
        if any(ticket[field] != value for field, value in changes.items()):
            ticket.update(changes, version=ticket["version"] + 1)
        return self.tickets[ticket_id]

    @write(http="POST /tickets/{ticket_id}/comments")
    def add_comment(self, ticket_id: str, text: str, idempotency_key: str | None = None) -> Comment:
        """Add a comment to a ticket. get_ticket shows the comments.

        Args:
            ticket_id: The ticket's id.
            text: At most 2,000 characters.
            idempotency_key: A request that is sent again with the same key adds only one comment.
        """
        check_text("text", text, _LONGEST_COMMENT)

        def add() -> Comment:
            comments = find("ticket", ticket_id, self.tickets)["comments"]
            if len(comments) >= _MOST_COMMENTS:
                raise ToolError(f"The ticket has {_MOST_COMMENTS} comments, and is full.", 409)
            comments.append(
                {"id": new_id(self, "cmt"), "text": text, "created_at": timestamp(self)}
            )
            return comments[-1]

        return self._once_for_key("add_comment", idempotency_key, (ticket_id, text), add)

    @write(key="ticket_id", http="DELETE /tickets/{ticket_id}")
    def delete_ticket(self, ticket_id: str) -> Deleted:
        """Delete a ticket and its comments. This cannot be undone.

        Args:
            ticket_id: The ticket's id.
        """
        find("ticket", ticket_id, self.tickets)
        del self.tickets[ticket_id]
        return {"id": ticket_id, "deleted": True}


def _summary(ticket: Ticket) -> TicketSummary:
    return {
        "id": ticket["id"],
        "title": ticket["title"],
        "status": ticket["status"],
        "priority": ticket["priority"],
        "assignee": ticket["assignee"],
        "labels": ticket["labels"],
        "version": ticket["version"],
    }


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    for field, value in fields.items():
        match field:
            case "description":
                check_text(field, value, TEXT, blank=True)
            case "status" | "priority":
                check_choice(field, value, get_args(Status if field == "status" else Priority))
            case "labels":
                check_texts(field, value)
            case _ if field == "title" or value is not None:
                check_text(field, value)
    return fields
