"""One person's mailbox."""

import re

from typing_extensions import TypedDict

from chaos.core.tool import read, write
from chaos.core.world import World
from chaos.mocks._fake_data import history, new_id, people, prose, timestamp, titles
from chaos.mocks._inputs import TEXT, check_text, find, invalid, shown
from chaos.mocks._paging import LIMIT, Page, mentions, page, snippet

_RECEIVED = 12
_OWNER = "me@example.com"
_ADDRESS = re.compile(r"[^\s@,;<>]+@[\w-]+(\.[\w-]+)+")


class Envelope(TypedDict):
    id: str
    sender: str
    to: str
    subject: str
    sent_at: str


class Mail(Envelope):
    body: str


class MailSummary(Envelope):
    snippet: str


class Email(World):
    """Mail has no idempotency key and cannot be recalled: only `list_sent` says whether it went.

    Attributes:
        inbox: Every email received, oldest first.
        sent: Every email sent, oldest first. There is none at the start.
    """

    def setup(self) -> None:
        self.inbox: list[Mail] = [
            {
                "id": new_id(self, "eml"),
                "sender": address,
                "to": _OWNER,
                "subject": subject,
                "body": f"Hello,\n\n{prose(self, 3)}\n\n{name}",
                "sent_at": at,
            }
            for (name, address), subject, at in zip(
                people(self, _RECEIVED),
                titles(self, _RECEIVED),
                history(self, _RECEIVED),
                strict=True,
            )
        ]
        self.sent: list[Mail] = []

    @write(key=("to", "subject"), http="POST /mail/sent")
    def send_email(self, to: str, subject: str, body: str) -> Mail:
        """Send an email. It cannot be recalled, and every call sends another.

        Args:
            to: One address, such as "ada@example.com".
            subject: One line, of at most 200 characters.
            body: Plain text, at most 20,000 characters.
        """
        _check_address(to)
        if check_text("subject", subject).splitlines() != [subject]:
            raise invalid("subject must be one line.")
        check_text("body", body, TEXT, blank=True)
        self.sent.append(
            {
                "id": new_id(self, "eml"),
                "sender": _OWNER,
                "to": to,
                "subject": subject,
                "body": body,
                "sent_at": timestamp(self),
            }
        )
        return self.sent[-1]

    @read(http="GET /mail/sent")
    def list_sent(
        self, to: str | None = None, cursor: str | None = None, limit: int = LIMIT
    ) -> Page[MailSummary]:
        """List the emails that have been sent, newest first. total counts all pages.

        Args:
            to: Only those to this address. Case does not matter.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Emails on a page, from 1 to 50.
        """
        if to:
            _check_address(to)
        return page(
            reversed(self.sent),
            _summary,
            cursor,
            limit,
            where=lambda each: not to or each["to"].casefold() == to.casefold(),
            filters=to or None,
        )

    @read(http="GET /mail/inbox")
    def list_inbox(
        self, query: str = "", cursor: str | None = None, limit: int = LIMIT
    ) -> Page[MailSummary]:
        """List the emails that have been received, newest first. total counts all pages.

        Args:
            query: Words that must all be in the sender, subject or body. Case does not matter.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Emails on a page, from 1 to 50.
        """
        check_text("query", query, blank=True)
        return page(
            reversed(self.inbox),
            _summary,
            cursor,
            limit,
            where=lambda each: mentions(query, each["sender"], each["subject"], each["body"]),
            filters=query,
        )

    @read(key="email_id", http="GET /mail/messages/{email_id}")
    def read_email(self, email_id: str) -> Mail:
        """Get a whole email, received or sent.

        Args:
            email_id: An id from list_inbox, list_sent or send_email.
        """
        return find("email", email_id, {each["id"]: each for each in (*self.inbox, *self.sent)})


def _check_address(to: str) -> None:
    if not _ADDRESS.fullmatch(check_text("to", to)):
        raise invalid(f'to must be one address, such as "ada@example.com", not {shown(to)}.')


def _summary(mail: Mail) -> MailSummary:
    return {
        "id": mail["id"],
        "sender": mail["sender"],
        "to": mail["to"],
        "subject": mail["subject"],
        "snippet": snippet(mail["body"]),
        "sent_at": mail["sent_at"],
    }
