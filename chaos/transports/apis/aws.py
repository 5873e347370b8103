"""AWS's envelopes: the operation that a request names, and whether that one only reads."""

import re
from typing import Any

from chaos.transports.apis import aws_checksums
from chaos.transports.apis.request import ApiEnvelope, Operation, ParsedRequest
from chaos.transports.http import HttpResponse

_SCOPE = re.compile(r"/\d{8}/(?:[\w-]*/)?([\w-]+)/aws4_request")
_CBOR_PATH = re.compile(r"/service/[\w.]+/operation/(\w+)$")
_ACTION = re.compile(r"[A-Z][A-Za-z0-9]+")
# Not ReceiveMessage, which hides the messages that it returns, nor GetActivityTask, likewise.
_READS = re.compile(
    r"(?!GetActivityTask)(Admin|Batch|Transact)?"
    r"(Get|List|Describe|Query|Scan|Head|Search|Lookup|Filter|Estimate|Validate)(?![a-z])"
)
_SELECT = re.compile(r"\s*select\b", re.IGNORECASE)
_REQUEST_ID = re.compile(r"(?<=<RequestId>)[^<]*", re.IGNORECASE)
_PER_TRY = (
    *("ClientToken", "ClientRequestToken", "IdempotencyToken", "clientToken"),
    *("MessageDeduplicationId", "ReceiveRequestAttemptId"),
    *("X-Amz-Date", "X-Amz-Signature", "X-Amz-Credential", "X-Amz-Security-Token"),
)


def recognize(request: ParsedRequest) -> "Aws | None":
    headers, fields = request.headers, request.fields
    scope = _SCOPE.search(f"{headers.get('authorization')} {fields.get('X-Amz-Credential')}")
    service = scope[1] if scope else ""
    if target := re.search(r"\w+$", headers.get("x-amz-target", "")):
        prefix = re.match(r"(?:Amazon)?([A-Za-z]*)", headers["x-amz-target"])
        return Aws(request, "json", service or (prefix[1].lower() if prefix else ""), target[0])
    if "cbor" in headers.get("smithy-protocol", "") and (found := _CBOR_PATH.search(request.path)):
        return Aws(request, "cbor", service, found[1])
    is_form = "urlencoded" in headers.get("content-type", "")
    action = (fields if is_form else request.query).get("Action")
    # A lone word, such as Action=Save, is as likely to come from any web form.
    if (
        isinstance(action, str)
        and _ACTION.fullmatch(action)
        and (scope or "Version" in fields or not action[1:].islower())
    ):
        return Aws(request, "ec2" if service == "ec2" else "query", service, action)
    if service.startswith("s3") or (not scope and _is_unsigned_s3(request)):
        return Aws(request, "s3", "s3", None)
    if not scope:
        return None
    is_xml = service in ("route53", "cloudfront")
    return Aws(request, "query" if is_xml else "rest-json", service, None)


def _is_unsigned_s3(request: ParsedRequest) -> bool:
    from_sdk = "amz-sdk-invocation-id" in request.headers
    named = re.search(r"(^|\.)s3[.-].*amazonaws\.com$", request.host)
    return bool(named or (from_sdk and "json" not in request.headers.get("content-type", "")))


class Aws(ApiEnvelope):
    fields = ("Action", "Version", "QueueUrl", "TableName")
    incidental: tuple[str, ...] = _PER_TRY

    def __init__(
        self, request: ParsedRequest, protocol: str, service: str, operation: str | None
    ) -> None:
        super().__init__(request)
        self.protocol, self.service, self._operation = protocol, service, operation
        if "SignatureVersion" in request.fields:
            self.incidental = (*_PER_TRY, "Signature", "Timestamp", "Expires")
        if operation:
            selects = _SELECT.match(str(request.fields.get("Statement")))
            reads = _READS.match(operation) or (operation == "ExecuteStatement" and selects)
            self.operations = (Operation((operation,), bool(reads)),)

    def open_reply(self, reply: Any) -> Any:
        is_query = self.protocol in ("query", "ec2") and isinstance(reply, str)
        return _REQUEST_ID.sub("", reply) if is_query else reply

    def close_reply(self, reply: Any) -> Any:
        return aws_checksums.fit_reply(self._operation, self.request.fields, reply)

    def fit(self, response: HttpResponse) -> HttpResponse:
        return aws_checksums.fit_response(self._operation, self.request, response)
