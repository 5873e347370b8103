"""An error in the form of each of AWS's protocols, with a code that the SDKs know."""

import json
from html import escape

from chaos.transports.apis.aws import Aws
from chaos.transports.http import HttpResponse

_REQUEST_ID = "4c0f6a52-8d1e-4b7a-9c35-2e6f1d8b7a90"
_JSON_CODES = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "RequestTimeoutException",
    409: "ConflictException",
    429: "ThrottlingException",
    500: "InternalFailure",
    503: "ServiceUnavailable",
}
_QUERY_CODES = _JSON_CODES | {
    400: "ValidationError",
    401: "InvalidClientTokenId",
    403: "AccessDenied",
    404: "NotFound",
    408: "RequestTimeout",
    409: "Conflict",
    429: "Throttling",
}
_SERVICE_CODES = {
    "dynamodb": {
        409: "TransactionConflictException",
        412: "ConditionalCheckFailedException",
        429: "ProvisionedThroughputExceededException",
        500: "InternalServerError",
    },
    "ec2": {401: "AuthFailure", 403: "UnauthorizedOperation", 429: "RequestLimitExceeded"},
    "lambda": {429: "TooManyRequestsException", 500: "ServiceException"},
    "s3": {
        400: "InvalidRequest",
        401: "InvalidAccessKeyId",
        404: "NoSuchKey",
        409: "OperationAborted",
        412: "PreconditionFailed",
        429: "SlowDown",
        500: "InternalError",
    },
    "sqs": {400: "InvalidParameterValue", 404: "QueueDoesNotExist", 429: "RequestThrottled"},
}
# botocore's legacy mode retries a throttling code only together with its own status.
_THROTTLING_STATUS = {"s3": 503, "ec2": 503, "sqs": 403}
_OLD_SQS_CODES = {"QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue"}


def error_response(aws: Aws, status: int, message: str, code: str | None) -> HttpResponse:
    codes = _QUERY_CODES if aws.protocol in ("query", "ec2", "s3") else _JSON_CODES
    codes = codes | _SERVICE_CODES.get(aws.service, {})
    code = code or codes.get(status) or codes[503 if status >= 500 else 400]
    if status == 429 and aws.protocol != "rest-json":
        status = _THROTTLING_STATUS.get(aws.service, 400)
    party = "Receiver" if status >= 500 and code != codes[429] else "Sender"
    headers = {"x-amz-request-id" if aws.protocol == "s3" else "x-amzn-RequestId": _REQUEST_ID}
    old_code = _OLD_SQS_CODES.get(code, code)
    if "x-amzn-query-mode" in aws.request.headers:
        headers["x-amzn-query-error"] = f"{old_code};{party}"
    fields = {"__type": code, "message": message}
    if aws.protocol == "cbor":
        headers |= {"Content-Type": "application/cbor", "smithy-protocol": "rpc-v2-cbor"}
        return HttpResponse(status, headers, _cbor(fields))
    if aws.protocol in ("json", "rest-json"):
        sent = aws.request.headers.get("content-type", "")
        kind = sent if "x-amz-json" in sent else "application/json"
        headers |= {"Content-Type": kind, "x-amzn-ErrorType": code}
        return HttpResponse(status, headers, json.dumps(fields).encode())
    error = f"<Code>{escape(old_code)}</Code><Message>{escape(message)}</Message>"
    if aws.protocol == "s3":
        xml = f"<Error>{error}<RequestId>{_REQUEST_ID}</RequestId></Error>"
    elif aws.protocol == "ec2":
        xml = (
            f"<Response><Errors><Error>{error}</Error></Errors>"
            f"<RequestID>{_REQUEST_ID}</RequestID></Response>"
        )
    else:
        xml = (
            f"<ErrorResponse><Error><Type>{party}</Type>{error}</Error>"
            f"<RequestId>{_REQUEST_ID}</RequestId></ErrorResponse>"
        )
    headers["Content-Type"] = "application/xml" if aws.protocol == "s3" else "text/xml"
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}'
    return HttpResponse(status, headers, body.encode("utf-8", "replace"))


def _cbor(fields: dict[str, str]) -> bytes:
    """A small map of texts, each with a four-byte length."""
    texts = (text.encode("utf-8", "replace") for pair in fields.items() for text in pair)
    return bytes([0xA0 + len(fields)]) + b"".join(b"\x7a" + len(t).to_bytes(4) + t for t in texts)
