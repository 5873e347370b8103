"""Forwards an agent's HTTP request to a real server or model provider."""

import functools
import os
from contextlib import closing
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from chaos.core import input_limits
from chaos.core.redaction import redact
from chaos.core.secrets import remember_request
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.http_bodies import BodyReader

if TYPE_CHECKING:
    import httpx

_HOP_BY_HOP = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "upgrade"}
_HOP_BY_HOP |= {"te", "trailer", "expect", "proxy-authorization", "accept-encoding"}


def forward(url: str, http: HttpRequest) -> HttpResponse:
    __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
    import httpx

    remember_request(url, http.headers)
    parts = urlsplit(url)
    headers = {name: value for name, value in http.headers.items() if name not in _HOP_BY_HOP}
    timeout = httpx.Timeout(None, connect=30).as_dict()
    # Built apart from the client, whose cookie jar would carry one trial's session into the next.
    request = httpx.Request(
        http.method,
        url,
        headers=headers,
        content=http.body,
        extensions={"timeout": timeout},
    )
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    client = _client(parts.hostname in ("127.0.0.1", "localhost", "::1"))
    try:
        with closing(client.send(request, stream=True)) as response:
            # These responses have no body, whatever their headers say.
            bodiless = http.method == "HEAD" or response.status_code in (204, 304)
            body_headers: Any = {} if bodiless else response.headers
            reader = BodyReader(body_headers, input_limits.REPLY_BYTES, f"The reply from {origin}")
            chunks: Any = response.stream
            body = reader.whole(chunks)
    except httpx.HTTPError as error:
        reason = (
            redact(str(error))
            if not isinstance(error, httpx.LocalProtocolError)
            else "a header is not valid"
        )
        raise ConnectionError(
            f"{origin} could not be reached ({reason}). "
            "This is the test's error, so it is not charged to the agent."
        ) from None
    response.headers.encoding = "latin-1"  # Any bytes then reach the agent unchanged.
    dropped = _HOP_BY_HOP.union(reader.stale_headers)
    kept = {name: value for name, value in response.headers.items() if name not in dropped}
    if "set-cookie" in kept:
        kept["set-cookie"] = "\n".join(response.headers.get_list("set-cookie"))
    return HttpResponse(response.status_code, kept, body)


@functools.cache
def _client(loopback: bool) -> "httpx.Client":
    import httpx

    return httpx.Client(trust_env=not loopback, limits=httpx.Limits(max_connections=None))


if hasattr(os, "register_at_fork"):  # Two processes on one connection would mix up their replies.
    os.register_at_fork(after_in_child=_client.cache_clear)
