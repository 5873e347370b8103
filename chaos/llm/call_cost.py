"""Works out the tokens and the price of one call to a provider."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from chaos.core.documents import parse_json
from chaos.core.model_messages import Reply, Usage
from chaos.llm import prices
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.usage import Json, ReportedUsage, model_named, read_usage
from chaos.transports.http import HttpRequest, HttpResponse

_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/(.+?)(?::[a-z]\w*[A-Z]\w*|:predict|/[^/]+)$")
_MODEL_IN_FORM = re.compile(rb'name="model"\r\n(?:.+\r\n)*\r\n(.+)\r\n')
_EMBEDDING = re.compile(r"embed\w*$", re.IGNORECASE)
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass(frozen=True)
class CallCost:
    usage: Usage
    dollars: float | None
    model: str
    """As the reply names it, or else the request."""


def cost_of_turn(
    request: ModelRequest, answer: ModelResponse, provider: str | None, *, limited: bool = True
) -> CallCost | None:
    """Return a turn's cost, with an estimate for what is not reported.

    An error or a redirect costs nothing.
    Some servers that do not count report zeros, so under a limit those are estimated too.
    """
    if answer.http.status >= 300:
        return None
    response, asked_for = answer.response, request.conversation.model
    used = read_usage(response, provider)
    if used is None and request.stream:  # A gateway may put it where the format has no place.
        used = read_usage(merged_events(answer.http.body), provider)
    used = used or ReportedUsage.of(Usage(0, 0), model_named(response))
    usage, reply = used.tokens, answer.reply
    said = reply is None or bool(reply.text or reply.calls)
    # Anthropic's stream starts with a count of about one, and gives the true one at its end.
    cut = request.stream and used.origin == "anthropic" and not response.get("stop_reason")
    stated = used.has_total and (usage.total or not limited)
    if cut or not (stated or (usage.input and (usage.output or not said))):
        unread = str(response) if response else answer.http.body.decode("utf-8", "replace")
        guess = request.estimate(reply or Reply(unread))
        written = max(usage.output, guess.output) if cut else usage.output or guess.output
        usage = replace(usage, input=usage.input or guess.input, output=written, estimated=True)
        used = used.with_tokens(usage)
    return CallCost(
        usage, prices.price(used, asked_for, provider), model_named(response) or asked_for
    )


def cost_of_other(
    http: HttpRequest, response: HttpResponse, provider: str | None, asked_for: str = ""
) -> CallCost | None:
    """Return the cost of a call in any format, or None if its response does not tell."""
    data, asked_for = merged_events(response.body), asked_for or model_asked_for(http)
    used = read_usage(data, provider) or read_usage(_bedrock_headers(response))
    estimated = used is None or not any(counts for _, counts in used.parts)
    if used is None or estimated:
        if not _EMBEDDING.search(http.target.partition("?")[0]):
            return None
        used = ReportedUsage.of(Usage(len(http.body) // 4 + 1, 0), model_named(data))
    dollars = prices.price(used, asked_for, provider)
    return CallCost(
        replace(used.tokens, estimated=estimated), dollars, model_named(data) or asked_for
    )


def output_limit(request: ModelRequest) -> int:
    """Return the most tokens that a turn lets the model write, or 0 if it does not say."""
    limits = (n for key in _OUTPUT_LIMITS if type(n := request.body.get(key)) is int)
    return min(max(limits, default=0), 10**9)


def tokens_sent(http: HttpRequest) -> int:
    """Estimate a request in any format. Most of a form is a file, whose size says little."""
    return 0 if "multipart" in http.headers.get("content-type", "") else len(http.body) // 4


def model_asked_for(http: HttpRequest) -> str:
    """Return the model that a request in any format names, or an empty string."""
    if found := _MODEL_IN_PATH.search(http.target.partition("?")[0]):
        return unquote(found[1])
    if "multipart" in http.headers.get("content-type", ""):
        field = _MODEL_IN_FORM.search(http.body)
        return field[1].decode("utf-8", "replace") if field else ""
    return model_named(merged_events(http.body))


def merged_events(body: bytes) -> Json:
    """Return a JSON body, or the last value of each field in a stream of JSON events."""
    try:
        whole = parse_json(body)
        events = whole if isinstance(whole, list) else [whole]
    except ValueError:
        events = []
        for line in body.splitlines():
            with suppress(ValueError):
                events += [parse_json(line.removeprefix(b"data:"))] if b"{" in line[:8] else []
    merged: Json = {}
    for event in (event for event in events if isinstance(event, dict)):
        inner = (event.get(key) for key in ("response", "message", "delta", "interaction"))
        for part in (event, *(each for each in inner if isinstance(each, dict))):
            for key, value in part.items():
                if key == "usage" and isinstance(value, dict):
                    merged[key] = _without_nulls(merged.get(key)) | _without_nulls(value)
                elif value is not None and (part is event or key not in event or key == "type"):
                    merged[key] = value
    return merged


def _without_nulls(value: Any) -> Json:
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else {}


def _bedrock_headers(response: HttpResponse) -> Json:
    """Bedrock's InvokeModel gives each maker's own body, and the counts in headers."""
    counts = {
        f"{name}Tokens": int(text)
        for name in ("input", "output")
        if re.fullmatch(
            "[0-9]{1,12}", text := response.header(f"x-amzn-bedrock-{name}-token-count")
        )
    }
    return {"usage": counts}
