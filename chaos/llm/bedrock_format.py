"""What Bedrock's APIs share: the model in the path, binary streams, and AWS's errors."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from chaos.core.documents import parse_json
from chaos.core.trajectory import Failure
from chaos.llm import aws_event_stream
from chaos.llm.wire_format import Json, WireFormat

_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
_IN_STREAMS = {
    400: "validationException",
    408: "modelTimeoutException",
    424: "modelStreamErrorException",
    429: "throttlingException",
    500: "internalServerException",
    503: "serviceUnavailableException",
}
_STATUSES = {name: status for status, name in _IN_STREAMS.items()}


class BedrockFormat(WireFormat):
    """An event is `{its type: its payload}`, as boto3 gives it."""

    stream_endpoint: str
    in_stream_failure = Failure(503, "Bedrock is unable to process your request.")

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and bool(self._match(path))

    def model(self, body: Json, target: str) -> str:
        return unquote(self._parsed(target)[2])

    def with_model(self, body: Json, target: str, name: str) -> tuple[Json, str]:
        found = self._parsed(target)
        return body, found[1] + quote(name, safe="") + target[found.end(2) :]

    def streams(self, body: Json, target: str) -> bool:
        return self._parsed(target)[3] == self.stream_endpoint

    def unstreamed(self, body: Json, target: str) -> tuple[Json, str]:
        found = self._parsed(target)
        return body, target[: found.start(3)] + self.endpoint + target[found.end(3) :]

    def stream_type(self, target: str) -> str:
        return aws_event_stream.CONTENT_TYPE

    def decode(self, data: bytes) -> list[Json]:
        return [_read_event(*frame) for frame in aws_event_stream.read_frames(data)]

    def encode(self, events: Iterable[Json], target: str, *, complete: bool) -> bytes:
        return b"".join(_write_event(*each) for event in events for each in event.items())

    def error(self, status: int, message: str) -> Json:
        return {"message": message}

    def error_headers(self, status: int) -> dict[str, str]:
        nearest = 403 if status in (401, 402) else 503 if status > 500 else 400
        return {"x-amzn-ErrorType": _EXCEPTIONS.get(status, _EXCEPTIONS[nearest])}

    def error_events(self, sent: list[Json], failure: Failure) -> list[Json]:
        name = _IN_STREAMS.get(failure.status, _IN_STREAMS[503 if failure.status > 500 else 424])
        return [{name: {"message": failure.message}}]

    def failed_response(self, response: Json, failure: Failure) -> Json:
        return self.error_events([], failure)[0]

    def failure(self, document: Json) -> Failure | None:
        if (name := next(filter(is_exception, document), None)) is None:
            return super().failure(document)
        error = document[name]
        status = error.get("originalStatusCode")
        if not (isinstance(status, int) and 400 <= status < 600):
            status = _STATUSES.get(name[0].lower() + name[1:], 500)
        return Failure(status, str(error.get("message") or error.get("Message") or name)[:500])

    def _match(self, target: str) -> re.Match[str] | None:
        endings = f"{self.endpoint}|{self.stream_endpoint}"
        return re.match(rf"([^?]*?/model/)([^?]+)({endings})/?(?=\?|$)", target)

    def _parsed(self, target: str) -> re.Match[str]:
        if (found := self._match(target)) is None:
            raise ValueError("its path names no model")
        return found


def is_exception(event_type: str) -> bool:
    return event_type.endswith("Exception")


def _read_event(headers: dict[str, str], payload: bytes) -> Json:
    if headers.get(":message-type") == "error":  # One that the API's model does not name.
        return {_IN_STREAMS[500]: {"message": headers.get(":error-message")}}
    return {headers.get(":exception-type") or headers[":event-type"]: parse_json(payload or b"{}")}


def _write_event(event_type: str, payload: Json) -> bytes:
    kind = "exception" if is_exception(event_type) else "event"
    headers = {f":{kind}-type": event_type, ":content-type": "application/json"}
    text = json.dumps(payload, separators=(",", ":"))
    return aws_event_stream.write_frame({**headers, ":message-type": kind}, text.encode())
