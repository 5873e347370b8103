"""Corrects the checksums in a reply that AWS gave to another request, since SDKs verify them."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos.transports.apis.request import ParsedRequest, parse_body
from chaos.transports.http import HttpResponse

_SENDS = ("SendMessage", "SendMessageBatch")
_XML_ENTRY = re.compile(r"<(SendMessageBatchResultEntry)>.*?</\1>", re.DOTALL)


def fit_response(
    operation: str | None, request: ParsedRequest, response: HttpResponse
) -> HttpResponse:
    headers = {**response.headers}
    if operation in _SENDS:
        reply = fit_reply(operation, request.fields, parse_body(response.body))
        text = reply if isinstance(reply, str) else json.dumps(reply)
        response = replace(response, body=text.encode())
    elif request.http.method == "PUT" and "etag" in headers and not response.body:
        headers["etag"] = f'"{_md5(request.http.body)}"'
        for name in [name for name in headers if name.startswith("x-amz-checksum-")]:
            headers[name] = request.headers.get(name, headers[name])
    headers.pop("x-amz-crc32", None)  # DynamoDB's is of the body's exact bytes.
    return replace(response, headers=headers)


def fit_reply(operation: str | None, sent: Mapping[str, Any], reply: Any) -> Any:
    """Return SQS's reply to a send, with the digests and batch ids of the messages in `sent`."""
    if operation in _SENDS:
        # A reply or a request of another shape is left as it is.
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            return _fit_xml(sent, reply) if isinstance(reply, str) else _fit_json(sent, reply)
    return reply


def _fit_json(sent: Mapping[str, Any], reply: dict[str, Any]) -> dict[str, Any]:
    if "Entries" not in sent:
        kept = {name: value for name, value in reply.items() if name != "MD5OfMessageAttributes"}
        has_digest = "MD5OfMessageBody" in reply
        return kept | _digests(sent) if has_digest else reply
    results = reply["Successful"]
    if reply.get("Failed"):
        return reply
    fitted = [
        _fit_json(entry, results[min(place, len(results) - 1)]) | {"Id": entry["Id"]}
        for place, entry in enumerate(sent["Entries"])
    ]
    return reply | {"Successful": fitted}


def _fit_xml(sent: Mapping[str, Any], reply: str) -> str:
    if "MessageBody" in sent:
        return _with_text(reply, "MD5OfMessageBody", _md5(sent["MessageBody"].encode()))
    places = iter(range(1, len(sent)))

    def fit(result: re.Match[str]) -> str:
        prefix = f"SendMessageBatchRequestEntry.{next(places)}."
        if f"{prefix}Id" not in sent:
            return ""
        entry = _fit_xml({"MessageBody": sent[f"{prefix}MessageBody"]}, result[0])
        return _with_text(entry, "Id", sent[f"{prefix}Id"])

    return _XML_ENTRY.sub(fit, reply)


def _with_text(xml: str, tag: str, text: str) -> str:
    return re.sub(rf"(?<=<{tag}>)[^<]*", lambda _: text, xml)


def _digests(message: Mapping[str, Any]) -> dict[str, str]:
    digests = {"MD5OfMessageBody": _md5(message["MessageBody"].encode())}
    encoded = b""
    for name, each in sorted((message.get("MessageAttributes") or {}).items()):
        is_text = "StringValue" in each
        value = each["StringValue"].encode() if is_text else base64.b64decode(each["BinaryValue"])
        encoded += _sized(name.encode()) + _sized(each["DataType"].encode())
        encoded += (b"\1" if is_text else b"\2") + _sized(value)
    return digests | ({"MD5OfMessageAttributes": _md5(encoded)} if encoded else {})


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
