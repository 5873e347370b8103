"""Encodes a response or its events with a reply's defect: bad usage, a cut, or an error."""

from dataclasses import replace
from itertools import takewhile

from chaos.core.model_messages import Usage
from chaos.llm.wire_format import Json, UsageChange, WireFormat
from chaos.transports.http import DROPPED, TIMED_OUT, HttpResponse

_GATEWAY_PAGE = b"<!DOCTYPE html><html><head><title>Just a moment...</title></head></html>"

CUTS_A_STREAM = ("ended_early", "severed", "in_stream")


def response_in_place_of(defect: str | None) -> HttpResponse | None:
    """Return the response for a defect that leaves nothing of the reply, or else None."""
    if defect == "html":
        return HttpResponse(200, {"Content-Type": "text/html"}, _GATEWAY_PAGE)
    # The proxy holds a stalled call until the client gives up, and only then sends this.
    lost = {"disconnect": DROPPED, "stall": TIMED_OUT}.get(defect or "")
    return lost and replace(lost, headers={})


def damage_response(wire: WireFormat, response: Json, defect: str | None, usage: Usage) -> Json:
    if defect == "in_stream":
        return wire.failed_response(response, wire.in_stream_failure)
    change = _usage_change(wire, defect, usage)
    return (wire.with_usage(response, change) or {}) if change else response


def damage_stream(
    wire: WireFormat, events: list[Json], defect: str | None, usage: Usage
) -> list[Json]:
    if change := _usage_change(wire, defect, usage):
        return [each for event in events if (each := wire.with_usage(event, change)) is not None]
    if defect not in CUTS_A_STREAM:
        return events
    outputs = [index for index, event in enumerate(events) if wire.has_output(event)]
    half = events[: outputs[(len(outputs) - 1) // 2] + 1 if outputs else 1]
    sent = list(takewhile(lambda event: not wire.is_closing(event), half))
    return sent + wire.error_events(sent, wire.in_stream_failure) if defect == "in_stream" else sent


def _usage_change(wire: WireFormat, defect: str | None, usage: Usage) -> UsageChange | None:
    renamed = (
        {"input_tokens": usage.input, "output_tokens": usage.output}
        if wire.name == "chat"
        else {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
        }
    )
    changes: dict[str | None, UsageChange] = {
        "usage_absent": lambda counts: None,
        "usage_null": dict.fromkeys,
        "usage_renamed": lambda counts: renamed,
        "usage_null_details": lambda counts: counts | dict.fromkeys(wire.usage_details),
    }
    return changes.get(defect)
