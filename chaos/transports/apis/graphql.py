"""GraphQL's envelope: which operation a request selects, and the errors in a reply."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from chaos.core.documents import parse_json
from chaos.core.error_replies import failure_from_text
from chaos.core.errors import ToolError
from chaos.transports.apis.request import ApiEnvelope, Operation, ParsedRequest

_TOKEN = re.compile(r'"""(?:\\"""|.)*?"""|"(?:\\.|[^"\\])*"|#[^\n]*|\.\.\.|[@$]?\w+|[^\s,]', re.S)
_NAME = re.compile(r"[_A-Za-z]\w*")
_KINDS = ("query", "mutation", "subscription", "fragment")
_DOCUMENT_IDS = ("documentId", "doc_id", "id")
_KEYS = {"query", "variables", "operationName", "extensions", *_DOCUMENT_IDS}
_CODES = {
    400: "BAD_USER_INPUT",
    401: "UNAUTHENTICATED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    429: "RATE_LIMITED",
    500: "INTERNAL_SERVER_ERROR",
    503: "SERVICE_UNAVAILABLE",
}
_STATUSES = {code: status for status, code in _CODES.items()} | {"THROTTLED": 429}
_MOST_PERSISTED = 1000

_persisted: dict[tuple[str, Any], bool] = {}
"""Whether an operation reads, by its document's hash and its name, once its text has been seen."""


class _Definition(NamedTuple):
    kind: str
    name: str | None
    fields: list[str]


def recognize(request: ParsedRequest) -> ApiEnvelope | None:
    if request.http.method == "GET":
        calls = [{name: _json_or_text(name, value) for name, value in request.query.items()}]
    elif request.headers.get("content-type", "").partition(";")[0] == "application/graphql":
        calls = [{**request.query, "query": request.body}]
    else:
        calls = request.body if isinstance(request.body, list) else [request.body]
    operations = []
    for call in calls:
        if (operation := _operation(call, request)) is None:
            return None
        operations.append(operation)
    return GraphQl(request, tuple(operations)) if operations else None


class GraphQl(ApiEnvelope):
    fields = ("query", "operationName", "extensions", *_DOCUMENT_IDS)

    def __init__(self, request: ParsedRequest, operations: tuple[Operation, ...]) -> None:
        super().__init__(request)
        self.operations = operations
        # A persisted query is sent again with its text if the server does not know its hash.
        self.incidental = ("query",) if _hash(request.fields) else ("extensions",)

    def error_in(self, reply: Any) -> ToolError | None:
        results = reply if isinstance(reply, list) else [reply]
        if not (results and all(map(_has_only_errors, results))):
            return None
        text = json.dumps(reply, ensure_ascii=False)[:2000]
        stated = (status for code, status in _STATUSES.items() if f'"{code}"' in text)
        return ToolError(text, next(stated, None) or failure_from_text(text).status)

    def error_body(self, status: int, message: str) -> Any:
        code = _CODES.get(status) or _CODES[500 if status >= 500 else 400]
        result = {"errors": [{"message": message, "extensions": {"code": code}}]}
        return [result] * len(self.operations) if isinstance(self.request.body, list) else result


def _has_only_errors(result: Any) -> bool:
    if not (isinstance(result, dict) and result.get("errors")):
        return False
    data = result.get("data")
    return not isinstance(data, dict) or all(value is None for value in data.values())


def _operation(call: Any, request: ParsedRequest) -> Operation | None:
    if not (isinstance(call, dict) and call.keys() <= _KEYS):
        return None
    name, text, digest = call.get("operationName") or None, call.get("query"), _hash(call)
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        return None
    definitions = _definitions(text) if isinstance(text, str) else []
    selected = [d for d in definitions if d.kind != "fragment" and name in (None, d.name)]
    reads = bool(selected) and all(each.kind != "mutation" for each in selected)
    has_id = any(key in call for key in _DOCUMENT_IDS) and "graphql" in request.path.lower()
    if digest or (has_id and not text):
        if selected and digest:
            if len(_persisted) >= _MOST_PERSISTED:
                _persisted.clear()
            _persisted[digest, name] = reads
        # The name must not depend on whether the text came along.
        stored_as = digest or next(str(call[key]) for key in _DOCUMENT_IDS if key in call)
        reads = request.http.method == "GET" or _persisted.get((digest, name), False)
        return Operation((name or re.sub(r"\W", "", stored_as)[:12] or "persisted",), reads)
    if not selected:
        return None
    names = filter(None, (selected[0].name, *selected[0].fields))
    return Operation(tuple(names) or (selected[0].kind,), reads, not selected[0].name)


def _hash(call: dict[str, Any]) -> str:
    with suppress(KeyError, TypeError):
        return str(_json_or_text("extensions", call["extensions"])["persistedQuery"]["sha256Hash"])
    return ""


def _json_or_text(name: str, value: Any) -> Any:
    if name == "extensions" and isinstance(value, str):
        with suppress(ValueError):
            return parse_json(value)
    return value


def _definitions(document: str) -> list[_Definition]:
    """Return a document's operations and fragments, or none if the text is not GraphQL."""
    definitions: list[_Definition] = []
    head: list[str] = []
    selection: list[str] = []
    for depth, token in _outline(document):
        if depth == 0 and token == "}":
            kind, *rest = head or ["query"]
            fields = _root_fields(selection)
            if kind not in _KINDS or fields is None or (rest[1:] and kind != "fragment"):
                return []
            definitions.append(_Definition(kind, next(iter(rest), None), fields))
            head, selection = [], []
        elif depth == 0 and token != "{":
            head.append(token)
        elif depth == 1 and token not in "{}":
            selection.append(token)
    return [] if head or selection else definitions


def _outline(document: str) -> Iterator[tuple[int, str]]:
    """Yield each token with its depth in braces, but for arguments, directives and comments."""
    braces = parentheses = 0
    for token in _TOKEN.findall(document):
        parentheses += (token == "(") - (token == ")")
        if not parentheses and token[0] not in ")@#":
            braces -= token == "}"
            yield braces, token
            braces += token == "{"


def _root_fields(tokens: list[str]) -> list[str] | None:
    if not tokens or not all(t in (":", "...") or _NAME.fullmatch(t) for t in tokens):
        return None
    # Leave out aliases, and the names in a fragment's spread.
    return re.sub(r"\w+ : |\.\.\.( on)?( \w+)?", "", " ".join(tokens)).replace(":", "").split()
