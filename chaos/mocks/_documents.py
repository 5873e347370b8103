"""A store of shared documents."""

from typing_extensions import TypedDict

from chaos.core.tool import read, write
from chaos.mocks._fake_data import Deleted, history, new_id, prose, timestamp, titles
from chaos.mocks._idempotency import Idempotent
from chaos.mocks._inputs import TEXT, check_text, check_version, find
from chaos.mocks._paging import LIMIT, Page, mentions, page

_DOCUMENTS = 12


class DocumentSummary(TypedDict):
    id: str
    title: str
    version: int
    created_at: str


class Document(DocumentSummary):
    text: str


class Documents(Idempotent):
    """Documents with versions. An update that gives no version overwrites whatever is there.

    Attributes:
        documents: Each document, by id, oldest first.
    """

    def setup(self) -> None:
        self.documents: dict[str, Document] = {}
        for title, at in zip(titles(self, _DOCUMENTS), history(self, _DOCUMENTS), strict=True):
            self._add_document(title, f"{prose(self, 2)}\n{prose(self, 2)}", at)

    def _add_document(self, title: str, text: str, at: str) -> Document:
        document: Document = {
            "id": new_id(self, "doc"),
            "title": title,
            "text": text,
            "version": 1,
            "created_at": at,
        }
        self.documents[document["id"]] = document
        return document

    @read(http="GET /documents")
    def list_documents(
        self, query: str = "", cursor: str | None = None, limit: int = LIMIT
    ) -> Page[DocumentSummary]:
        """List documents, newest first, without their text. total counts all pages.

        Args:
            query: Words that must all be in the title or text. Case does not matter.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Documents on a page, from 1 to 50.
        """
        check_text("query", query, blank=True)
        return page(
            reversed(self.documents.values()),
            _summary,
            cursor,
            limit,
            where=lambda each: mentions(query, each["title"], each["text"]),
            filters=query,
        )

    @read(key="document_id", http="GET /documents/{document_id}")
    def get_document(self, document_id: str) -> Document:
        """Get a document, with its text and version.

        Args:
            document_id: An id from list_documents or create_document.
        """
        return find("document", document_id, self.documents)

    @write(http="POST /documents")
    def create_document(
        self, title: str, text: str = "", idempotency_key: str | None = None
    ) -> Document:
        """Make a new document, and get it with its id.

        Args:
            title: At most 200 characters.
            text: At most 20,000 characters.
            idempotency_key: A request that is sent again with the same key makes only one.
        """
        check_text("title", title)
        check_text("text", text, TEXT, blank=True)
        return self._once_for_key(
            "create_document",
            idempotency_key,
            (title, text),
            lambda: self._add_document(title, text, timestamp(self)),
        )

    @write(key="document_id", http="PUT /documents/{document_id}")
    def update_document(self, document_id: str, text: str, version: int | None = None) -> Document:
        """Replace the whole text of a document, and get the document.

        Args:
            document_id: The document's id.
            text: All of the new text, at most 20,000 characters.
            version: The version that you read. If the document has changed since, this fails with
                409. Without it, whatever is there is overwritten.
        """
        document = find("document", document_id, self.documents)
        check_text("text", text, TEXT, blank=True)
        check_version(version, document["version"])
        if text != document["text"]:
            document["text"] = text
            document["version"] += 1
        return document

    @write(key="document_id", http="DELETE /documents/{document_id}")
    def delete_document(self, document_id: str) -> Deleted:
        """Delete a document. This cannot be undone.

        Args:
            document_id: The document's id.
        """
        find("document", document_id, self.documents)
        del self.documents[document_id]
        return {"id": document_id, "deleted": True}


def _summary(document: Document) -> DocumentSummary:
    return {
        "id": document["id"],
        "title": document["title"],
        "version": document["version"],
        "created_at": document["created_at"],
    }
