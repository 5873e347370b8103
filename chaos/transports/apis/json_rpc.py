"""JSON-RPC's envelope. The id and the version are left out of the record, and then put back."""

import json
import re
from dataclasses import replace
from typing import Any

from chaos.core.error_replies import failure_from_text
from chaos.core.errors import ToolError
from chaos.transports.apis.method_names import sounds_like_a_read
from chaos.transports.apis.request import ApiEnvelope, Operation, ParsedRequest, parse_body
from chaos.transports.http import HttpResponse

_METHOD = re.compile(r"[^\s#,]+")
_CODES = {400: -32602, 404: -32601, 422: -32602, 429: -32005, 500: -32603}
_STATUSES = {-32700: 400, -32600: 400, -32601: 404, -32602: 400, -32603: 500}
_SERVER_ERROR = -32000


def recognize(request: ParsedRequest) -> ApiEnvelope | None:
    calls = _listed(request.body)
    return JsonRpc(request) if calls and all(map(_is_call, calls)) else None


def _is_call(call: Any) -> bool:
    return (
        isinstance(call, dict)
        and ("jsonrpc" in call or call.keys() == {"method", "params", "id"})  # Version 1.
        and isinstance(call.get("method"), str)
        and bool(_METHOD.fullmatch(call["method"]))
    )


class JsonRpc(ApiEnvelope):
    fields = ("method",)

    def __init__(self, request: ParsedRequest) -> None:
        super().__init__(request)
        self._calls = _listed(request.body)
        self._is_batch = isinstance(request.body, list)
        self._ids = [call["id"] for call in self._calls if "id" in call]
        self._version = _only(self._calls[0], "jsonrpc")
        methods = (call["method"] for call in self._calls)
        self.operations = tuple(Operation((name,), sounds_like_a_read(name)) for name in methods)

    def open_body(self) -> Any:
        calls = [_without(call, "id", "jsonrpc") for call in self._calls]
        return calls if self._is_batch else calls[0]

    def close_body(self, body: Any) -> Any:
        calls = [
            {**self._version, **call, **_only(sent, "id")} if isinstance(call, dict) else call
            for call, sent in zip(_listed(body), self._calls, strict=False)
        ]
        return calls if isinstance(body, list) else calls[0]

    def open_reply(self, reply: Any) -> Any:
        if not all(map(_is_answer, _listed(reply))):
            return reply
        if isinstance(reply, dict):
            return _without(reply, "id", "jsonrpc")

        def place(answer: dict[str, Any]) -> int:  # A batch may be answered in any order.
            return [*self._ids, answer.get("id")].index(answer.get("id"))

        return [_without(answer, "id", "jsonrpc") for answer in sorted(reply, key=place)]

    def close_reply(self, reply: Any) -> Any:
        if self._is_batch and isinstance(reply, list):
            return [self._answer(*pair) for pair in zip(reply, self._ids, strict=False)]
        if self._is_batch:
            return [self._answer(reply, each) for each in self._ids]
        return self._answer(reply, next(iter(self._ids), None))

    def fit(self, response: HttpResponse) -> HttpResponse:
        if not response.body.strip():  # A notification has no answer.
            return response
        reply = parse_body(response.body)
        if isinstance(reply, str):
            return response
        return replace(response, body=json.dumps(self.close_reply(reply)).encode())

    def error_in(self, reply: Any) -> ToolError | None:
        errors = [each.get("error") if isinstance(each, dict) else None for each in _listed(reply)]
        if not (errors and all(errors)):
            return None
        text = json.dumps(reply, ensure_ascii=False)[:2000]
        code = errors[0].get("code") if isinstance(errors[0], dict) else None
        status = _STATUSES.get(code) if isinstance(code, int) else None
        return ToolError(text, status or failure_from_text(text).status)

    def error_body(self, status: int, message: str) -> Any:
        code = _CODES.get(status, _SERVER_ERROR)
        return self.close_reply({"error": {"code": code, "message": message}})

    def _answer(self, reply: Any, call_id: Any) -> dict[str, Any]:
        return {
            **self._version,
            **(reply if _is_answer(reply) else {"result": reply}),
            "id": call_id,
        }


def _is_answer(reply: Any) -> bool:
    return isinstance(reply, dict) and ("result" in reply or "error" in reply)


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


def _only(data: dict[str, Any], name: str) -> dict[str, Any]:
    return {name: data[name]} if name in data else {}


def _without(data: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name not in names}
