"""A request to an HTTP API, parsed once for all that needs to know what it asks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.input_limits import LimitExceeded
from chaos.transports.apis import forms
from chaos.transports.http import HttpRequest, HttpResponse


@dataclass(frozen=True)
class ServerRequest:
    """A request to an `http_world`, as a function in `reads=` gets it.

    Attributes:
        method: Such as "POST".
        path: The path below the world's URL, with no query.
        operation: The operation of an AWS, GraphQL or JSON-RPC request, or None. The function is
            asked once for each operation of a batch.
        args: The query and the body's fields.
        headers: The headers, with names in lower case.
        body: The body's bytes.
    """

    method: str
    path: str
    operation: str | None
    args: Mapping[str, Any]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)


class ParsedRequest:
    def __init__(self, http: HttpRequest) -> None:
        self.http, self.headers = http, http.headers
        self.raw_path, _, self.raw_query = http.target.partition("?")
        self.path = unquote(self.raw_path)
        self.host = urlsplit(http.url or "").hostname or ""
        self.query = forms.parse(self.raw_query)
        self.too_large: LimitExceeded | None = None
        self.body: Any = None
        try:
            self.body = parse_body(http.body, http.headers.get("content-type", ""))
        except LimitExceeded as error:
            self.too_large = error
        self.fields = {**self.query, **self.body} if isinstance(self.body, dict) else self.query


def parse_body(body: bytes, content_type: str = "") -> Any:
    """Return JSON data, a form's fields, or else text."""
    text = body.decode("utf-8", "replace")
    try:
        return parse_json(text)
    except LimitExceeded:
        raise
    except ValueError:
        return forms.parse(text) if "urlencoded" in content_type else text


class Operation(NamedTuple):
    names: tuple[str, ...]
    """The operation's own name first, and then any others by which it can be aimed at."""
    reads: bool
    anonymous: bool = False
    """Whether it has no name of its own, so that `names` are those of its parts."""


class ApiEnvelope:
    """How an API wraps a call and its reply. This base is plain HTTP, which has no envelope.

    Attributes:
        fields: The arguments that say which operation it is, and hold none of its data.
        incidental: The arguments that may differ between two tries of one operation.
    """

    operations: tuple[Operation, ...] = ()
    fields: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ()

    def __init__(self, request: ParsedRequest) -> None:
        self.request = request

    def open_body(self) -> Any:
        """Return the request's body as it is recorded."""
        return self.request.body

    def close_body(self, body: Any) -> Any:
        """Undo `open_body`, for a body that a fault has altered."""
        return body

    def open_reply(self, reply: Any) -> Any:
        """Return the server's reply as it is recorded, which is the same for each try."""
        return reply

    def close_reply(self, reply: Any) -> Any:
        """Undo `open_reply`, for a reply that the server did not give to this request."""
        return reply

    def fit(self, response: HttpResponse) -> HttpResponse:
        """Make a response that was given to another request fit this one."""
        return response

    def error_in(self, reply: Any) -> ToolError | None:
        """Return the error in a reply with status 200, if nothing that it asked for was done."""
        return None

    def error_body(self, status: int, message: str) -> Any:
        """Return the body of an error that this API could also send with status 200, or None."""
        return None
